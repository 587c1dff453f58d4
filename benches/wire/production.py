"""What overrides, metrics, the memory cap and sweeping cost."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .rig import (
    ROOMY,
    SCRATCH,
    Server,
    ask,
    fill,
    in_turn,
    limiterd,
    rate,
    ratio,
    redis,
    show,
    steady_p99,
    write,
)

MIB = 1 << 20


def config(policies: int, overrides: int, sizes: int = 10) -> Path:
    """The overrides are for the keys that `limiterd bench` asks about."""
    rule = "config = {{ capacity = {}, refillPerSec = 0.01 }}\n".format
    names = [*(f"p{number}" for number in range(1, policies)), "default"]
    lines = [f"[policies.{name}]\nstrategy = 'token-bucket'\n{rule(10**6)}" for name in names]
    lines += [f"overrides.'key:{key:012}'.{rule(10**6 + key % sizes)}" for key in range(overrides)]
    return write(f"{policies}-{overrides}-{sizes}.toml", "".join(lines))


def millis(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def overrides() -> None:
    """a stream over 100,000 keys, every one of them overridden"""
    with (
        limiterd(f"--config {config(1, 0)}") as none,
        limiterd(f"--config {config(1, 100_000)}") as plans,
        limiterd(f"--config {config(1, 100_000, 100_000)}") as distinct,
    ):
        daemons = {"none": none, "in 10 sizes": plans, "all different": distinct}
        rates = in_turn("/s", {k: partial(rate, v, "--mode stream") for k, v in daemons.items()})
        ratio("10 sizes beside none", rates[1] / rates[0], at_least=0.8)
        ratio("all different beside none", rates[2] / rates[0], at_least=0.8)

        def set_more(daemon: Server) -> float:
            command = "set-override more-{} capacity=5 refillPerSec=1".format
            return millis(lambda: [ask(daemon, command(key)) for key in range(50)]) / 50

        few, many = in_turn(
            "ms",
            {
                "set-override, among none": partial(set_more, none),
                "set-override, among 100,000": partial(set_more, distinct),
            },
        )
        ratio("ratio", many / few, at_most=1.2)


def envoy_children(count: int, parent_key: str) -> str:
    """The flags for this many wildcards under one parent."""
    limit = "rate_limit: { unit: day, requests_per_unit: 1 }"
    children = "".join(f"  - {{ key: k, value: 'v{n}*', {limit} }}\n" for n in range(count))
    rules = f"domain: edge\ndescriptors:\n- key: {parent_key}\n  descriptors:\n{children}"
    return f"--envoy-config {write(f'{count}-{len(parent_key)}.yaml', rules)}"


def loading() -> None:
    """from starting the daemon to its first answer"""

    def start(flags: str) -> None:
        with limiterd(flags):
            pass

    for what, small, large in (
        ("1,000 policies", *(f"--config {config(n, 0)}" for n in (1_000, 10_000))),
        ("50,000 overrides", *(f"--config {config(1, n)}" for n in (50_000, 500_000))),
        ("20,000 Envoy wildcards", *(envoy_children(n, "k") for n in (20_000, 200_000))),
        ("20,000 under a 1 MB key", *(envoy_children(n, "k" * 50 * n) for n in (20_000, 200_000))),
    ):
        starts = {what: small, "ten times as many": large}
        times = in_turn("ms", {k: partial(millis, partial(start, v)) for k, v in starts.items()})
        ratio("ratio", times[1] / times[0], at_most=13)


def loading_peak() -> None:
    """the daemon's peak memory, as a multiple of the size of a file with 1,000,000 overrides"""
    policy = "[policies.default]\nstrategy = 'fixed-window'\nconfig = {limit=1, windowSec=60}\n"
    rule = "config = {{ limit = {0}, windowSec = 60 }}"

    def distinct(start: str, line: str, end: str = "") -> Path:
        lines = "".join(map(f"{line}\n".format, range(1_000_000)))
        return write("distinct.toml", policy + start + lines + end)

    def peak(name: str, path: Path, flags: str = "") -> None:
        with limiterd(f"--config {path} {flags}") as daemon:
            ratio(name, daemon.memory("VmHWM") / path.stat().st_size, at_most=10)

    plans = config(1, 1_000_000)
    peak("in 10 sizes", plans)
    for name in ("with a new state folder", "and at the next start"):
        peak(name, plans, f"--state-dir {SCRATCH / 'loading'}")
    with redis() as shared:
        for name in ("with an empty store", "and at the next start"):
            peak(name, plans, f"--store redis://{shared.address}")
    table = "[policies.default.overrides"
    peak("all different, a table each", distinct("", f"{table}.u{{0}}]\n{rule}"))
    one_table = distinct("overrides = {\n", f"u{{0}} = {{{{ {rule} }}}},", "}")
    peak("all different, in one inline table", one_table)
    dense = distinct(f"{table}]\n", f"{{0}}.{rule}".replace(" ", ""))
    peak("all different, with no spaces", dense)
    peak("and with a new state folder", dense, f"--state-dir {SCRATCH / 'dense'}")


def metrics() -> None:
    """the cost of --metrics-listen"""
    with limiterd(ROOMY) as off, limiterd(f"{ROOMY} --metrics-listen 127.0.0.1:0") as on:
        for mode in ("--mode unary --connections 4", "--mode stream"):
            daemons = {f"{mode.split()[1]}, without": off, "with": on}
            rates = in_turn("/s", {k: partial(rate, v, mode) for k, v in daemons.items()})
            ratio("ratio", rates[1] / rates[0], at_least=0.95)


def key_size() -> None:
    """resident bytes for each 16-byte key of a token bucket"""
    for keys in (1_000_000, 10_000_000):
        with limiterd(ROOMY) as daemon:
            idle = daemon.memory()
            fill(daemon, keys)
            time.sleep(2)
            ratio(f"{keys:,} keys", (daemon.memory() - idle) / keys, at_most=80)


def flood() -> None:
    """ten times the keys that --max-memory 256MiB holds"""
    with limiterd("--max-memory 256MiB --set capacity=1,refillPerSec=0.0001") as daemon:
        idle = daemon.memory()
        ask(daemon, "allow abuser")
        report = fill(daemon, 36_000_000, strict=False)
        assert report["degraded"] >= 9 * report["allowed"], report
        assert ask(daemon, "allow abuser")["reason"] == "over_limit"
        show("keys held", [report["allowed"]], "")
        show("decisions during the flood", [report["decisions_per_sec"]], "/s")
        peak = daemon.memory("VmHWM") - idle
        ratio("peak above idle, beside the cap", peak / (256 * MIB), at_most=1.25)
    with limiterd("--set capacity=1,refillPerSec=0.2") as daemon:
        idle = daemon.memory()
        fill(daemon, 3_000_000)
        show("above idle, after 3,000,000 keys", [(daemon.memory() - idle) / MIB], "MiB")
        time.sleep(12)
        show("and 7 s after they expired", [(daemon.memory() - idle) / MIB], "MiB")


def sweeping() -> None:
    """p99 of 5,000 calls a second, with 5,000,000 keys"""

    def p99(flags: str, settle: float = 0) -> float:
        with limiterd(flags) as daemon:
            started = time.monotonic()
            fill(daemon, 5_000_000)
            time.sleep(max(0, started + settle - time.monotonic()))
            return steady_p99(daemon, 5_000_000)

    quiet, swept = in_turn(
        "µs",
        {
            "nothing to sweep": partial(p99, ROOMY),
            "all the keys expire meanwhile": partial(
                p99, "--set capacity=1000000,refillPerSec=0.15", 6
            ),
        },
    )
    ratio("ratio", swept / quiet, at_most=2)


BENCHMARKS = (overrides, loading, loading_peak, metrics, key_size, flood, sweeping)
