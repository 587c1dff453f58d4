"""Daemons on one Redis. There are more processes than cores here, so none is pinned."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from .peers import redis_rate
from .rig import (
    BOTH_CORES,
    HOT,
    ROOMY,
    ROUNDS,
    Server,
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


def store() -> None:
    """a stream through one daemon, beside a Lua limiter under redis-benchmark"""
    with redis(BOTH_CORES) as shared:
        sha = load(["redis-cli", "-p", str(shared.port), "SCRIPT", "LOAD", LUA_LIMITER]).strip()
        script = ["EVALSHA", sha, "1", "lua:__rand_int__"]
        for keys, rule, target in ((100_000, ROOMY, 0.7), (1, HOT, 2)):
            flags = f"{rule} --store redis://{shared.address} --store-timeout 1s"
            with limiterd(flags, BOTH_CORES) as daemon:
                ours, theirs = in_turn(
                    "/s",
                    {
                        f"limiterd, {keys:,} keys": partial(
                            through, daemon, f"--mode stream --keys {keys}"
                        ),
                        "Lua": partial(redis_rate, shared, keys, 250_000, script),
                    },
                )
                ratio("ratio", ours / theirs, at_least=target)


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
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        shared = stack.enter_context(redis(BOTH_CORES))
        proxy = f"{sys.executable} {Path(__file__).with_name('delay.py')} PORT {shared.port}"
        far = stack.enter_context(server(proxy, BOTH_CORES))
        daemons = [
            stack.enter_context(limiterd(f"{HOT} --store redis://{way.address}", BOTH_CORES))
            for way in (shared, shared, shared, far)
        ]

        def run(daemon: Server) -> Any:
            return bench(daemon, callers, BOTH_CORES)

        shares, slowdowns, totals = [], [], []
        for _ in range(ROUNDS):
            near_alone, far_alone = (run(daemon)["latency_us"]["p99"] for daemon in daemons[2:])
            reports = list(pool.map(run, daemons))
            rates = [report["decisions_per_sec"] for report in reports]
            p99 = [report["latency_us"]["p99"] for report in reports]
            totals.append(sum(rates))
            shares.append(min(rates) / (sum(rates) / 4))
            slowdowns.append(max(max(p99[:3]) / near_alone, p99[3] / far_alone))
        show("all four", totals, "/s")
        ratio("ratio", show("the least share, of a fair one", shares, ""), at_least=0.5)
        ratio("ratio", show("the worst p99, of its own alone", slowdowns, ""), at_most=10)


BENCHMARKS = (store, long_log, contention)
