"""Daemons on one Redis. There are more processes than cores here, so none is pinned."""

import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from .abuse import LEASES
from .peers import redis_rate
from .production import config
from .quotas import MONTH, policy
from .rig import (
    BOTH_CORES,
    HOT,
    ROOMY,
    ROUNDS,
    Server,
    ask,
    bench,
    in_turn,
    limiterd,
    load,
    ratio,
    redis,
    server,
    show,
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


def store() -> None:
    """a stream through one daemon, beside a Lua limiter under redis-benchmark"""
    with redis(BOTH_CORES) as shared:
        for keys, rule, target in ((100_000, ROOMY, 1), (1, HOT, 2)):
            flags = f"{rule} --store redis://{shared.address}"
            with limiterd(flags, BOTH_CORES) as daemon:
                ours, theirs = in_turn(
                    "/s",
                    {
                        f"limiterd, {keys:,} keys": partial(
                            through, daemon, f"--mode stream --keys {keys}"
                        ),
                        "Lua": lua_limiter(shared, keys),
                    },
                )
                ratio("ratio", ours / theirs, at_least=target)


def shared_keys() -> None:
    """streams through two daemons on the same 100,000 keys, beside the same Lua limiter"""
    with ExitStack() as stack:
        shared = stack.enter_context(redis(BOTH_CORES))
        daemons = fleet(stack, ROOMY, [shared, shared])

        def both() -> float:
            reports = all_at_once(daemons, "--mode stream --keys 100000")
            return float(sum(report["decisions_per_sec"] for report in reports))

        both()
        ours, theirs = in_turn("/s", {"limiterd": both, "Lua": lua_limiter(shared, 100_000)})
        show("ratio", [ours / theirs], "")


def long_log() -> None:
    """one call at a time on one sliding log"""
    rule = "--strategy sliding-window-log --set limit=1000000,windowSec=3600"
    with (
        redis(BOTH_CORES) as shared,
        limiterd(f"{rule} --store redis://{shared.address}", BOTH_CORES) as daemon,
    ):
        for entries, calls in ((500, 500), (10_000, 9_000), (10_000, 500)):
            report = bench(daemon, f"--keys 1 --concurrency 1 --requests {calls} --duration 60s")
            if calls == 500:
                show(f"up to {entries:,} entries, p50", [report["latency_us"]["p50"]], "µs")
        name = load(f"redis-cli -p {shared.port} KEYS *key:*").strip()
        show("stored size", [int(load(f"redis-cli -p {shared.port} STRLEN {name}"))], "bytes")


def contention() -> None:
    """four daemons with 32 callers each on one key, one of them a millisecond further away"""
    callers = "--mode pipelined --concurrency 32 --keys 1"
    with ExitStack() as stack:
        shared = stack.enter_context(redis(BOTH_CORES))
        daemons = fleet(stack, HOT, [shared, shared, shared, further(stack, shared, 1)])

        shares, slowdowns, totals, far_rates = [], [], [], []
        for _ in range(ROUNDS):
            alone = [bench(daemon, callers, BOTH_CORES) for daemon in daemons[2:]]
            near_alone, far_alone = (report["latency_us"]["p99"] for report in alone)
            reports = all_at_once(daemons, callers)
            rates = [report["decisions_per_sec"] for report in reports]
            p99 = [report["latency_us"]["p99"] for report in reports]
            totals.append(sum(rates))
            far_rates.append(rates[3] / alone[1]["decisions_per_sec"])
            shares.append(min(rates) / (sum(rates) / 4))
            slowdowns.append(max(max(p99[:3]) / near_alone, p99[3] / far_alone))
        show("all four", totals, "/s")
        show("the far one's rate, of its own alone", far_rates, "")
        ratio("ratio", show("the least share, of a fair one", shares, ""), at_least=0.5)
        ratio("ratio", show("the worst p99, of its own alone", slowdowns, ""), at_most=5)


def busy_key() -> None:
    """the median call with the store 5 ms away, as daemons with one caller each are added"""
    window = "--set limit=1000000000,windowSec"
    cases = (
        ("token-bucket", HOT, "--keys 1", 1.3),
        ("fixed-window", f"--strategy fixed-window {window}=3600", "--keys 1", 1.3),
        (
            "sliding-window-counter",
            f"--strategy sliding-window-counter {window}=1",
            "--keys 1",
            1.3,
        ),
        ("a log of 0.1 s", f"--strategy sliding-window-log {window}=0.1", "--keys 1", 1.3),
        ("a log of 1 s", f"--strategy sliding-window-log {window}=1", "--keys 1", 1.3),
        ("calendar-window", policy(MONTH), "--keys 1", 1.3),
        ("a tier", policy(MONTH), "--keys 1 --tier pro", 1.3),
        ("request ids", policy(MONTH), "--keys 1 --request-ids", 1.3),
        ("lockout", f"--strategy lockout {window}=3600,blockSec=60", "--keys 1", 1.3),
        ("a lease and its release", policy(LEASES), "--keys 1 --mode leased", 1.3),
        ("a global key and a user's", HOT, "--mode paired --keys 1000", 1.5),
    )
    for name, rule, callers, target in cases:
        with ExitStack() as stack:
            far = further(stack, stack.enter_context(redis(BOTH_CORES)), 5)
            daemons = fleet(stack, rule, [far] * 16)
            sizes = {f"{name}, {n}": partial(median_call, daemons[:n], callers) for n in (1, 8, 16)}
            alone, *together = in_turn("ms", sizes)
            for size, time in zip((8, 16), together, strict=True):
                ratio(f"ratio with {size}", time / alone, at_most=target)


def touched_keys() -> None:
    """the median call with the store 5 ms away, on keys that another daemon touched last"""
    each_once = "--in-turn --keys 300 --requests 300 --duration 60s"
    with ExitStack() as stack:
        far = further(stack, stack.enter_context(redis(BOTH_CORES)), 5)
        ours, other = fleet(stack, ROOMY, [far, far])

        def new() -> float:
            ask(ours, "use-strategy token-bucket capacity=1000000 refillPerSec=0.01")
            return median_call([ours], each_once)

        def touched() -> float:
            bench(other, each_once, BOTH_CORES)
            return median_call([ours], each_once)

        fresh, stale = in_turn("ms", {"new keys": new, "touched by another": touched})
        ratio("ratio", stale / fresh, at_most=1.2)


def burst() -> None:
    """daemons under more load than the store can take, on 50,000 keys with a limit of 2"""
    rule = "--strategy fixed-window --set limit=2,windowSec=315360000"
    for size, batch in ((8, 100), (1, 1000), (16, 1000), (32, 1000)):
        with ExitStack() as stack:
            daemons = fleet(stack, rule, [stack.enter_context(redis(BOTH_CORES))] * size)
            callers = f"--mode batch --batch {batch} --keys 50000 --duration 10s --timeout 60s"
            reports = all_at_once(daemons, callers, strict=False)
            for sum_of in ("decisions_per_sec", "allowed", "degraded"):
                total = sum(report[sum_of] for report in reports)
                show(f"{size} with batches of {batch}: {sum_of}", [total], "")


def joining() -> None:
    """the store's longest command while a fleet takes in 1,000,000 overrides, and a daemon joins"""
    path = config(1, 1_000_000)
    with ExitStack() as stack:
        shared = stack.enter_context(redis(BOTH_CORES))
        cli = f"redis-cli -p {shared.port}"
        load(f"{cli} CONFIG SET slowlog-log-slower-than 200 slowlog-max-len 100000")
        for name, flags in (("writing them", f"--config {path}"), ("joining", "")):
            load(f"{cli} SLOWLOG RESET")
            fleet(stack, flags, [shared])
            entries = subprocess.run(
                f"{cli} --json SLOWLOG GET -1".split(), stdout=subprocess.PIPE, check=True
            )
            micros = re.findall(rb"\[\d+,\d+,(\d+),\[", entries.stdout)
            show(name, [max(map(int, micros)) / 1000], "ms")


BENCHMARKS = (store, shared_keys, long_log, contention, busy_key, touched_keys, burst, joining)
