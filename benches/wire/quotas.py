"""What calendar windows, tiers, a request's own options and request ids cost."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from .rig import (
    BOTH_CORES,
    SERVER_CORE,
    Server,
    bench,
    find,
    in_turn,
    limiterd,
    load,
    rate,
    ratio,
    redis,
    show,
    write,
)

# More rounds than usual, since these ratios are near their targets.
TURNS = 15
POLICIES = """
[policies.default]
strategy = "fixed-window"
config = { limit = 1e9, windowSec = "30d" }
tiers.pro.config = { limit = 2e9 }
id_ttl = "1h"

[policies.month]
strategy = "calendar-window"
config = { limit = 1e9, period = "month" }
tiers.pro.config = { limit = 2e9 }
"""


def policies() -> Path:
    return write("quotas.toml", POLICIES)


def quotas() -> None:
    """streams that use each feature, beside a plain fixed window"""
    cases = {
        "a plain fixed window": ("", 0.0),
        "calendar-window": ("--policy month", 0.9),
        "a tier": ("--tier pro", 0.9),
        "a zone in each request": ("--policy month --option timeZone=Asia/Tokyo", 0.7),
        "a request id in each": ("--request-ids", 0.5),
    }
    with ExitStack() as stack:
        contenders = {}
        for name, (flags, _) in cases.items():
            daemon = stack.enter_context(limiterd(f"--config {policies()}"))
            contenders[name] = partial(rate, daemon, f"--mode stream --duration 1s {flags}")
        plain, *others = in_turn("/s", contenders, TURNS)
    for (name, (_, target)), other in zip(list(cases.items())[1:], others, strict=True):
        ratio(name, other / plain, at_least=target)


def add_ids(daemon: Server, count: int, cores: str) -> None:
    """All for one key."""
    flags = f"--mode stream --keys 1 --request-ids --requests {count} --duration 100s"
    bench(daemon, flags, cores)


def id_size() -> None:
    """the memory for a request id of 36 bytes"""
    with limiterd(f"--config {policies()}") as daemon:
        add_ids(daemon, 10_000, BOTH_CORES)
        before = daemon.memory()
        add_ids(daemon, 2_000_000, BOTH_CORES)
        show("resident in the daemon", [(daemon.memory() - before) / 2_000_000], "bytes")
    with (
        redis(BOTH_CORES) as store,
        limiterd(f"--config {policies()} --store redis://{store.address}", BOTH_CORES) as daemon,
    ):

        def used() -> int:
            return int(find(r"used_memory:(\d+)", load(f"redis-cli -p {store.port} INFO memory")))

        before = used()
        add_ids(daemon, 200_000, BOTH_CORES)
        show("in the store, with a key of 16 bytes", [(used() - before) / 200_000], "bytes")


def many_ids() -> None:
    """the median call with a new id, on a key that has 100,000 live ids and on one that has one"""
    for place in ("in memory", "on a store"):

        def median_call(ids: int, on_store: bool = place == "on a store") -> float:
            with ExitStack() as stack:
                flags, cores = f"--config {policies()}", SERVER_CORE
                if on_store:
                    flags += f" --store redis://{stack.enter_context(redis(BOTH_CORES)).address}"
                    cores = BOTH_CORES
                daemon = stack.enter_context(limiterd(flags, cores))
                add_ids(daemon, ids, BOTH_CORES)
                # A daemon that has just been busy is quicker, so both are kept busy alike.
                bench(daemon, "--keys 1 --concurrency 1 --duration 300ms")
                report = bench(daemon, "--keys 1 --concurrency 1 --request-ids --requests 1000")
                return float(report["latency_us"]["p50"])

        sizes = {f"{place}, {ids:,}": partial(median_call, ids) for ids in (1, 100_000)}
        one, many = in_turn("µs", sizes, TURNS)
        ratio("ratio", many / one, at_most=1)


BENCHMARKS = (quotas, id_size, many_ids)
