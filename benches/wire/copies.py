"""What `backup`, `restore` and `keys` cost, and what they cost other callers."""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from .folder import LASTING
from .production import MIB
from .rig import (
    LIMITERD,
    LOAD_CORE,
    ROUNDS,
    SCRATCH,
    Server,
    fill,
    find,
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


def run(daemon: Server, command: str) -> int:
    """Returns the command's peak memory, in bytes."""
    timed = ["/usr/bin/time", "-f", "peak %M", *command_for(daemon, command)]
    report = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return int(find(r"peak (\d+)", report.stderr.decode())) * 1024


def one_round(small: Server, large: Server, keys: int, command: str) -> dict[str, float]:
    def timed(daemon: Server) -> tuple[int, float]:
        started = time.perf_counter()
        return run(daemon, command), time.perf_counter() - started

    before = large.reset_peak()
    (small_peak, small_time), (large_peak, large_time) = timed(small), timed(large)
    daemon_peak = large.memory("VmHWM") - before
    alone = steady_p99(large, keys)
    with ThreadPoolExecutor() as pool:
        again = pool.submit(run, large, command)
        meanwhile = steady_p99(large, keys, max(1, int(large_time)))
        again.result()
    return {
        "seconds for a tenth of the keys": small_time,
        "seconds for all": large_time,
        "µs at p99 for others, alone": alone,
        "µs meanwhile": meanwhile,
        "MiB for the command, for a tenth": small_peak / MIB,
        "MiB for all": large_peak / MIB,
        "MiB more for the daemon": daemon_peak / MIB,
    }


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
            print(f" {command.split()[0]}")
            rounds = [one_round(small, large, keys, command) for _ in range(ROUNDS)]
            medians = [show(name, [it[name] for it in rounds], "") for name in rounds[0]]
            ratio("time beside a tenth's", medians[1] / medians[0], at_most=13)
            ratio("p99 beside that alone", medians[3] / medians[2], at_most=3)


def copies() -> None:
    """backup, keys and restore, with 500,000 and 5,000,000 keys in memory"""
    measure(5_000_000, on_a_store=False)


def copies_on_a_store() -> None:
    """the same, with 100,000 and 1,000,000 keys on a store"""
    measure(1_000_000, on_a_store=True)


BENCHMARKS = (copies, copies_on_a_store)
