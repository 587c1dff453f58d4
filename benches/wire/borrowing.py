"""What loans save, and what a store costs without them."""

import os
import signal
import socket
import time
from contextlib import ExitStack
from functools import partial
from threading import Barrier

from .fleet import all_at_once, fleet, further, redis_rate
from .raw import Call, field
from .rig import (
    BOTH_CORES,
    ROOT,
    SERVER_CORE,
    Server,
    ask,
    bench,
    find,
    free_port,
    in_turn,
    limiterd,
    load,
    policy,
    redis,
    show,
    write,
)
from .waiting import Caller, together

BORROW = 'borrow = "2s"'
YEARS = "windowSec = 315360000"
ENVOY_RULES = """
domain: shop
descriptors:
  - { key: route, rate_limit: { unit: hour, requests_per_unit: 4000000000 } }
"""


def commands(store: Server) -> int:
    """All that the store has run, in scripts too."""
    stats = load(f"redis-cli -p {store.port} INFO stats")
    return int(find(r"total_commands_processed:(\d+)", stats))


def processor_seconds(store: Server) -> float:
    stats = load(f"redis-cli -p {store.port} INFO cpu")
    return sum(float(find(rf"used_cpu_{it}:([\d.]+)", stats)) for it in ("sys", "user"))


def regions() -> None:
    """1,000 calls a second on one key in each of two regions, 80 ms apart, for a minute"""
    for strategy, config in (
        ("token-bucket", "capacity = 5000, refillPerSec = 5000"),
        ("fixed-window", "limit = 300000, windowSec = 60"),
    ):
        flags = policy(strategy, config, BORROW)
        with ExitStack() as stack:
            store = stack.enter_context(redis(BOTH_CORES))
            daemons = fleet(stack, flags, [store, further(stack, store, 80)])
            daemons.append(stack.enter_context(limiterd(flags, BOTH_CORES)))
            paced = "--keys 1 --rate 1000 --concurrency 256 --duration 60s"
            _, far, alone = all_at_once(daemons, paced)
        show(f"{strategy}: decided locally", [100 * far["estimated"] / far["allowed"]], "%")
        medians = [it["latency_us"]["p50"] for it in (far, alone)]
        show("its median, beside that with no store", [medians[0] / medians[1]], "")


def race() -> None:
    """16 daemons under a limit of 100,000, each with a caller that goes on until it is denied"""

    def run(start: Barrier, port: int, to_kill: Server | None) -> list[tuple[float, bool]]:
        """Each answer's time and verdict."""
        caller, answers = Caller(port), list[tuple[float, bool]]()
        start.wait()
        while not answers or answers[-1][1]:
            if to_kill and len(answers) == 3000:
                os.kill(to_kill.pid, signal.SIGKILL)
                break
            is_allowed = caller.call("Allow")["allowed"]
            answers.append((time.monotonic(), is_allowed))
        return answers

    flags = policy("fixed-window", f"limit = 100000, {YEARS}", BORROW)
    for killed in (0, 2):
        with ExitStack() as stack:
            store, start, jobs = stack.enter_context(redis(BOTH_CORES)), Barrier(16), []
            for number in range(16):
                port = free_port()
                (daemon,) = fleet(stack, f"{flags} --http-listen 127.0.0.1:{port}", [store])
                jobs.append(partial(run, start, port, daemon if number < killed else None))
            verdicts = [verdict for _, verdict in sorted(sum(together(jobs), []))]
        assert sum(verdicts) <= 100_000, sum(verdicts)
        show(f"{killed} killed: allowed in all", [sum(verdicts)], "")
        show("before the first denial", [verdicts.index(False)], "")


def flood() -> None:
    """a stream on a key that is used up, for 20 s"""
    with ExitStack() as stack:
        store = stack.enter_context(redis(BOTH_CORES))
        (daemon,) = fleet(stack, policy("fixed-window", f"limit = 9, {YEARS}", BORROW), [store])
        ask(daemon, "charge key:000000000000 --cost 8")
        monitor = stack.enter_context(socket.create_connection(("127.0.0.1", store.port)))
        monitor.sendall(b"MONITOR\r\n")
        report = bench(daemon, "--mode stream --keys 1 --duration 20s", BOTH_CORES, strict=False)
        assert (report["allowed"], report["degraded"]) == (1, 0), report
        monitor.sendall(b"QUIT\r\n")
        calls = [line for line in monitor.makefile("rb") if b" [0 127.0.0.1:" in line]
    beats = sum(b":daemons" in it for it in calls)
    show("denials", [report["decisions_per_sec"]], "/s")
    show("heartbeats, as when it is idle", [beats / 20], "/s")
    show("all other calls to the store", [(len(calls) - beats) / 20], "/s")


def hot_key() -> None:
    """unary calls on one key from 128 callers, with the daemon and the store on one core"""
    envoy = f"--envoy-config {write('shop.yaml', ENVOY_RULES)}"
    descriptor = field(2, field(1, field(1, "route") + field(2, "cart")))
    roomy = partial(policy, config="capacity = 1e9, refillPerSec = 1000")
    with ExitStack() as stack:
        store = f"--store redis://{stack.enter_context(redis()).address}"
        daemons = {
            "in memory": f"{roomy()} {envoy}",
            "borrowing": f"{roomy(more=BORROW)} {envoy} --envoy-borrow 2s {store}",
            "through the store": f"{roomy()} {envoy} {store} --store-prefix exact",
        }
        started = {
            name: stack.enter_context(limiterd(flags, SERVER_CORE))
            for name, flags in daemons.items()
        }
        for path, message in (
            ("/limiter.v1.Limiter/Allow", field(1, "key")),
            (
                "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
                field(1, "shop") + descriptor,
            ),
        ):
            method = path.rpartition("/")[2]
            calls = {f"{method}, {name}": Call(it, path, message) for name, it in started.items()}
            memory, *others = in_turn("/s", {name: it.h2load for name, it in calls.items()})
            for name, rate in zip(list(daemons)[1:], others, strict=True):
                show(f"{name}, as a part of in memory", [rate / memory], "")


def zipf() -> None:
    """the store's commands for each decision, at 20,000 a second over 100,000 keys by Zipf's law"""
    for name, more in (("without borrow", ""), ("with borrow", BORROW)):
        with ExitStack() as stack:
            store = stack.enter_context(redis(BOTH_CORES))
            (daemon,) = fleet(stack, policy(more=more), [store])
            before, flags = commands(store), "--mode pipelined --concurrency 512 --skew 1"
            report = bench(daemon, f"{flags} --rate 20000 --duration 20s", BOTH_CORES)
            show(name, [(commands(store) - before) / report["allowed"]], "commands")
            show("decided locally", [100 * report["estimated"] / report["allowed"]], "%")


def store_time() -> None:
    """the store's processor time for what a large fleet asks of it"""
    with ExitStack() as stack:
        store = stack.enter_context(redis(BOTH_CORES))
        daemons = fleet(stack, policy(), [store] * 4)
        before = processor_seconds(store)
        reports = all_at_once(daemons, "--keys 100 --concurrency 1 --duration 5s")
        each = (processor_seconds(store) - before) / sum(it["allowed"] for it in reports)
        show("a lone call on a key that others change", [1e6 * each], "us")
    with redis() as store:
        folder = ROOT / "crates/store/src/redis"
        script = "".join((folder / it).read_text() for it in ("link/prelude.lua", "heartbeat.lua"))
        sha = load(["redis-cli", "-p", str(store.port), "SCRIPT", "LOAD", script]).strip()
        beat = f"EVALSHA {sha} 4 a b c d abcd__rand_int__ {'f' * 16} {'v' * 1000} 0 1".split()
        redis_rate(store, 1000, 10_000, beat)
        show("a heartbeat among 1,000 daemons", [1e6 / redis_rate(store, 1000, 20_000, beat)], "us")


BENCHMARKS = (regions, race, flood, hot_key, zipf, store_time)
