"""How costs grow on one Redis. There are more processes than cores here, so none is pinned."""

import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from .rig import (
    BOTH_CORES,
    ROOMY,
    Server,
    bench,
    find,
    free_port,
    in_turn,
    limiterd,
    load,
    policy,
    redis,
    server,
    show,
    stopwatch,
)

# The least that a token bucket in Redis can be: one time for each key, by the store's clock.
LUA_LIMITER = """
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local full_at = math.max(tonumber(redis.call('GET', KEYS[1])) or now, now) + 100000
if full_at - now > 1e14 then return 0 end
redis.call('SET', KEYS[1], string.format('%d', full_at), 'PX', math.ceil((full_at - now) / 1000))
return 1
"""


def through(daemon: Server, flags: str) -> float:
    return float(bench(daemon, flags, BOTH_CORES)["decisions_per_sec"])


def redis_rate(store: Server, keys: int, calls: int, command: list[str]) -> float:
    """redis-benchmark, pipelined 100 deep. It stops at the first error."""
    flags = f"redis-benchmark -p {store.port} -q -c 8 -P 100 -r {keys} -n {calls}"
    return float(find(r"([\d.]+) requests per second", load([*flags.split(), *command])))


def lua_limiter(store: Server, keys: int) -> Callable[[], float]:
    sha = load(["redis-cli", "-p", str(store.port), "SCRIPT", "LOAD", LUA_LIMITER]).strip()
    return partial(redis_rate, store, keys, 250_000, ["EVALSHA", sha, "1", "lua:__rand_int__"])


def further(stack: ExitStack, store: Server, millis: int) -> Server:
    """A way to `store` that takes this much longer."""
    delay = Path(__file__).with_name("delay.py")
    proxy = server(f"{sys.executable} {delay} PORT {store.port} {millis}", BOTH_CORES)
    return stack.enter_context(proxy)


def fleet(stack: ExitStack, flags: str, ways: Sequence[Server]) -> list[Server]:
    """A daemon for each way to the store."""
    each = (limiterd(f"{flags} --store redis://{way.address}", BOTH_CORES) for way in ways)
    return [stack.enter_context(daemon) for daemon in each]


def all_at_once(daemons: Sequence[Server], flags: str, strict: bool = True) -> list[Any]:
    with ThreadPoolExecutor(len(daemons)) as pool:
        return list(pool.map(lambda daemon: bench(daemon, flags, BOTH_CORES, strict), daemons))


def median_call(daemons: Sequence[Server], flags: str) -> float:
    """In milliseconds, with one caller for each daemon."""
    reports = all_at_once(daemons, f"--concurrency 1 {flags}")
    return float(statistics.median(report["latency_us"]["p50"] for report in reports)) / 1000


def shared_keys() -> None:
    """streams over the same 100,000 keys, through one daemon and through two"""

    def total(daemons: Sequence[Server]) -> float:
        reports = all_at_once(daemons, "--mode stream --keys 100000")
        return float(sum(report["decisions_per_sec"] for report in reports))

    for size in (1, 2):
        with ExitStack() as stack:
            daemons = fleet(stack, ROOMY, [stack.enter_context(redis(BOTH_CORES))] * size)
            total(daemons)
            in_turn("/s", {f"{size} daemons": partial(total, daemons)})


def large_values() -> None:
    """two daemons on one key as its stored value grows, and calls on other keys meanwhile"""
    others = '[policies.others]\nstrategy = "fixed-window"\nconfig = { limit = 1e6, windowSec = 9 }'
    log = policy("sliding-window-log", "limit = 1e6, windowSec = 3600", others)
    leases = policy("concurrency", "limit = 1e6, leaseSec = 3600", others)
    for held, name, rule, mode in (
        (100, "entries of a log", log, "unary"),
        (10_000, "entries of a log", log, "unary"),
        (30_000, "entries of a log", log, "unary"),
        (100, "leases", leases, "leased"),
        (10_000, "leases", leases, "leased"),
    ):
        with ExitStack() as stack, ThreadPoolExecutor() as pool:
            daemons = fleet(stack, rule, [stack.enter_context(redis(BOTH_CORES))] * 2)
            median_call(daemons[:1], f"--keys 1 --requests {held} --duration 100s")
            calls, name = f"--keys 1 --mode {mode}", f"{held:,} {name}"
            show(f"{name}: a call", [median_call(daemons, f"{calls} --requests 50")], "ms")
            other_call = partial(median_call, daemons[:1], "--policy others --rate 200")
            show(f"{name}: other keys, while idle", [other_call()], "ms")
            busy = pool.submit(all_at_once, daemons, f"{calls} --concurrency 4")
            show(f"{name}: other keys, while busy", [other_call()], "ms")
            busy.result()


def write_back() -> None:
    """the time until the store has 1,000,000 keys from an outage, and other calls meanwhile"""
    keys, metrics = 1_000_000, f"127.0.0.1:{free_port()}"
    rule = policy(config="capacity = 1000, refillPerSec = 0.001")

    def metric(name: str) -> float:
        with urlopen(f"http://{metrics}/metrics") as page:
            return float(find(rf"\nlimiterd_{name} (\S+)", page.read().decode()))

    with ExitStack() as stack:
        store = stack.enter_context(redis(BOTH_CORES))
        (daemon,) = fleet(stack, f"{rule} --metrics-listen {metrics}", [store])
        os.kill(store.pid, signal.SIGSTOP)
        flags = f"--mode stream --in-turn --keys {keys} --requests {keys} --duration 200s"
        report = bench(daemon, flags, BOTH_CORES, strict=False)
        assert report["allowed"] == report["degraded"] == metric("store_unsent_keys") == keys
        show("decisions in the outage", [report["decisions_per_sec"]], "/s")
        show("the daemon's memory for each key", [daemon.memory() / keys], "bytes")

        os.kill(store.pid, signal.SIGCONT)
        latencies = []
        with stopwatch() as took:
            while not metric("store_up"):
                time.sleep(0.01)
            while metric("store_unsent_keys"):
                calls = f"--keys {keys} --rate 1000 --duration 0.5s"
                latencies.append(bench(daemon, calls, BOTH_CORES)["latency_us"])
        assert int(load(f"redis-cli -p {store.port} DBSIZE")) > keys
        show("until all are in the store", took, "s")
        for rank in ("p50", "p99"):
            show(f"other calls meanwhile: {rank}", [it[rank] / 1000 for it in latencies], "ms")


def store_memory(store: Server) -> int:
    return int(find(r"used_memory:(\d+)", load(f"redis-cli -p {store.port} INFO memory")))


def id_size_on_a_store() -> None:
    """the store's memory for each of 200,000 request ids, on a key of 16 bytes"""
    with ExitStack() as stack:
        shared = stack.enter_context(redis(BOTH_CORES))
        (daemon,) = fleet(stack, policy(), [shared])
        before = store_memory(shared)
        through(daemon, "--mode stream --keys 1 --request-ids --requests 200000 --duration 100s")
        show("in the store", [(store_memory(shared) - before) / 200_000], "bytes")


def burst() -> None:
    """daemons under more load than the store can take, on 50,000 keys with a limit of 2"""
    rule = "--strategy fixed-window --set limit=2,windowSec=315360000"
    for size in (1, 16, 32):
        with ExitStack() as stack:
            daemons = fleet(stack, rule, [stack.enter_context(redis(BOTH_CORES))] * size)
            callers = "--mode batch --batch 1000 --keys 50000 --duration 10s --timeout 60s"
            reports = all_at_once(daemons, callers, strict=False)
            for sum_of in ("decisions_per_sec", "allowed", "degraded"):
                total = sum(report[sum_of] for report in reports)
                show(f"{size} daemons: {sum_of}", [total], "")


BENCHMARKS = (shared_keys, large_values, write_back, id_size_on_a_store, burst)
