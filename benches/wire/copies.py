"""What `backup`, `restore` and `keys` cost, and what they cost other callers."""

import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from .folder import LASTING
from .production import MIB, millis
from .rig import (
    LIMITERD,
    LOAD_CORE,
    SCRATCH,
    Server,
    fill,
    find,
    in_turn,
    limiterd,
    ratio,
    redis,
    show,
    steady_p99,
)

# In this order, each has what it needs.
COMMANDS = ("backup {}", "keys --csv", "restore --replace {}")


def command_for(daemon: Server, command: str) -> list[str]:
    """It gives way to the load that shares its core, so that only the daemon can delay that."""
    words = command.format(SCRATCH / f"backup-{daemon.port}").split()
    place = ["taskset", "-c", LOAD_CORE, "chrt", "--idle", "0"]
    return [*place, LIMITERD, *words, "--addr", daemon.address]


def run(daemon: Server, command: str) -> None:
    subprocess.run(command_for(daemon, command), stdout=subprocess.DEVNULL, check=True)


def peak_of(daemon: Server, command: str) -> int:
    """The command's own memory, in bytes."""
    timed = ["/usr/bin/time", "-f", "peak %M", *command_for(daemon, command)]
    report = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return int(find(r"peak (\d+)", report.stderr.decode())) * 1024


def p99_during(daemon: Server, keys: int, command: str) -> float:
    with ThreadPoolExecutor() as pool:
        p99 = pool.submit(steady_p99, daemon, keys)
        while not p99.done():
            run(daemon, command)
        return p99.result()


@contextmanager
def holding(keys: int, on_a_store: bool) -> Iterator[Server]:
    with ExitStack() as running:
        store = f"--store redis://{running.enter_context(redis()).address}" if on_a_store else ""
        daemon = running.enter_context(limiterd(f"{LASTING} {store}"))
        fill(daemon, keys)
        yield daemon


def measure(keys: int, on_a_store: bool) -> None:
    with holding(keys // 10, on_a_store) as small, holding(keys, on_a_store) as large:
        for command in COMMANDS:
            name, sizes = command.split()[0], {keys // 10: small, keys: large}
            for count, daemon in sizes.items():
                before = daemon.reset_peak()
                show(f"{name} of {count:,}: its peak", [peak_of(daemon, command) / MIB], "MiB")
                show("the daemon's, above before", [(daemon.memory("VmHWM") - before) / MIB], "MiB")
            runs = {f"{k:,} keys": partial(run, v, command) for k, v in sizes.items()}
            few, many = in_turn("ms", {k: partial(millis, v) for k, v in runs.items()})
            ratio("ratio", many / few, at_most=13)
            alone, beside = in_turn(
                "µs",
                {
                    "other callers' p99 alone": partial(steady_p99, large, keys),
                    f"during {name}": partial(p99_during, large, keys, command),
                },
            )
            ratio("ratio", beside / alone, at_most=3)


def copies() -> None:
    """backup, keys and restore, with 500,000 and 5,000,000 keys in memory"""
    measure(5_000_000, on_a_store=False)


def copies_on_a_store() -> None:
    """the same, with 100,000 and 1,000,000 keys on a store"""
    measure(1_000_000, on_a_store=True)


BENCHMARKS = (copies, copies_on_a_store)
