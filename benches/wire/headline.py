"""The five figures that no change may take below their bar. Each is a ratio within one run."""

import time
from contextlib import ExitStack
from functools import partial

from .fleet import fleet, further, lua_limiter, median_call, redis_rate, through
from .raw import CALLS, Call, field
from .rig import (
    BOTH_CORES,
    HOT,
    ROOMY,
    ROUNDS,
    ask,
    fill,
    in_turn,
    limiterd,
    load,
    rate,
    redis,
    server,
)

missed: list[str] = []


def hold(name: str, value: float, at_least: float = 0, at_most: float = float("inf")) -> None:
    is_met = at_least <= value <= at_most
    bar = f"at least {at_least}" if at_least else f"at most {at_most}"
    print(f"  {name:44} {value:12.2f}   {bar}: {'met' if is_met else 'MISSED'}", flush=True)
    if not is_met:
        missed.append(name)


def unary() -> None:
    """one key, by h2load"""
    peer = "throttlecrab-server --grpc --grpc-host 127.0.0.1 --grpc-port PORT"
    with limiterd(HOT) as daemon, server(peer) as crab:
        ours = Call(daemon, "/limiter.v1.Limiter/Allow", field(1, "key"))
        numbers = field(2, 10**9) + field(3, 10) + field(4, 1) + field(5, 1)
        theirs = Call(crab, "/throttlecrab.RateLimiter/Throttle", field(1, "key") + numbers)
        rates = in_turn("/s", {"limiterd": ours.h2load, "throttlecrab": theirs.h2load})
        spent = 10**9 - ask(daemon, "allow key --cost 0")["remaining"]
        assert 0.99 < spent / (ROUNDS * CALLS) <= 1, spent
        hold("unary, beside throttlecrab", rates[0] / rates[1], at_least=2.2)


def stream() -> None:
    """100,000 keys, beside Redis pipelined 100 deep"""
    increx = ["INCREX", "key:__rand_int__", "BYINT", "1", "UBOUND", "1000000", "EX", "600", "ENX"]
    with limiterd(ROOMY) as daemon, redis() as shared:
        ours, theirs = in_turn(
            "/s",
            {
                "limiterd": lambda: rate(daemon, "--mode stream"),
                "Redis INCREX": lambda: redis_rate(shared, 100_000, 1_000_000, increx),
            },
        )
        assert int(load(f"redis-cli -p {shared.port} GET key:000000000007")) > 0
        hold("streamed, beside INCREX", ours / theirs, at_least=2.5)


def store() -> None:
    """a stream over 100,000 keys through one daemon, beside a Lua limiter under redis-benchmark"""
    with (
        redis(BOTH_CORES) as shared,
        limiterd(f"{ROOMY} --store redis://{shared.address}", BOTH_CORES) as daemon,
    ):
        streamed = partial(through, daemon, "--mode stream --keys 100000")
        ours, theirs = in_turn("/s", {"limiterd": streamed, "Lua": lua_limiter(shared, 100_000)})
        hold("through a store, beside Lua", ours / theirs, at_least=1)


def busy_key() -> None:
    """the median call on one key, with the store 5 ms away and one caller for each daemon"""
    with ExitStack() as stack:
        far = further(stack, stack.enter_context(redis(BOTH_CORES)), 5)
        daemons = fleet(stack, HOT, [far] * 16)
        sizes = {f"{n} daemons": partial(median_call, daemons[:n], "--keys 1") for n in (1, 16)}
        alone, together = in_turn("ms", sizes)
        hold("a busy key at 16 daemons, beside one", together / alone, at_most=1.3)


def key_size() -> None:
    """resident bytes for each 16-byte key of a token bucket"""
    for keys in (1_000_000, 10_000_000):
        with limiterd(ROOMY) as daemon:
            idle = daemon.memory()
            fill(daemon, keys)
            time.sleep(2)
            hold(f"bytes for each of {keys:,} keys", (daemon.memory() - idle) / keys, at_most=96)


BENCHMARKS = (unary, stream, store, busy_key, key_size)
