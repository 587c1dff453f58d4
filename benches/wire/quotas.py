"""What calendar windows, tiers, a request's own options and request ids cost."""

from contextlib import ExitStack
from functools import partial
from zlib import crc32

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
FIXED = 'strategy = "fixed-window"\nconfig = { limit = 1e9, windowSec = "30d" }'
MONTH = 'strategy = "calendar-window"\nconfig = { limit = 1e9, period = "month" }'


def policy(rule: str, name: str = "default") -> str:
    """The flags for a daemon whose one policy has a tier called pro, and keeps ids for an hour."""
    text = f'[policies.{name}]\n{rule}\ntiers.pro.config.limit = 2e9\nid_ttl = "1h"\n'
    return f"--config {write(f'quota-{crc32(text.encode())}.toml', text)}"


def quotas() -> None:
    """streams that use each feature, beside a plain fixed window"""
    cases = (
        ("a plain fixed window", FIXED, "", 0.0),
        ("calendar-window", MONTH, "", 0.9),
        ("a tier", FIXED, "--tier pro", 0.9),
        ("a zone in each request", MONTH, "--option timeZone=Asia/Tokyo", 0.7),
        ("a request id in each", FIXED, "--request-ids", 0.5),
    )
    # A request that names its policy costs more to begin with, so an extra is a smaller share.
    for name, naming in (("default", ""), ("api", "--policy api")):
        print(f"  under the policy {name}")
        with ExitStack() as stack:
            contenders = {}
            for case, rule, flags, _ in cases:
                daemon = stack.enter_context(limiterd(policy(rule, name)))
                asking = f"--mode stream --duration 1s {naming} {flags}"
                contenders[case] = partial(rate, daemon, asking)
            plain, *others = in_turn("/s", contenders, TURNS)
        for (case, _, _, target), other in zip(cases[1:], others, strict=True):
            ratio(case, other / plain, at_least=target)


def add_ids(daemon: Server, count: int, cores: str) -> None:
    """All for one key."""
    flags = f"--mode stream --keys 1 --request-ids --requests {count} --duration 100s"
    bench(daemon, flags, cores)


def id_size() -> None:
    """the memory for a request id of 36 bytes"""
    with limiterd(policy(FIXED)) as daemon:
        add_ids(daemon, 10_000, BOTH_CORES)
        before = daemon.memory()
        add_ids(daemon, 2_000_000, BOTH_CORES)
        show("resident in the daemon", [(daemon.memory() - before) / 2_000_000], "bytes")
    with (
        redis(BOTH_CORES) as store,
        limiterd(f"{policy(FIXED)} --store redis://{store.address}", BOTH_CORES) as daemon,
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
                flags, cores = policy(FIXED), SERVER_CORE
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
