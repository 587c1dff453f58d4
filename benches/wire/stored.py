"""How the cost of a state folder, a backup and a listing grows with the keys."""

import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from .rig import LIMITERD, MIB, SCRATCH, Server, bench, fill, find, limiterd, redis, show, stopwatch

# No key expires during a run.
LASTING = "--set capacity=10000,refillPerSec=0.0001"


def written(daemon: Server) -> int:
    """The bytes that the kernel has sent to the disk for it, which is in whole pages."""
    return int(find(r"\nwrite_bytes: (\d+)", Path(f"/proc/{daemon.pid}/io").read_text()))


def state_folder() -> None:
    """its size, what 1,000 changes a second write, and a start from the page cache"""
    for keys in (500_000, 5_000_000):
        folder = SCRATCH / f"state-{keys}"
        with limiterd(f"{LASTING} --state-dir {folder}") as daemon:
            fill(daemon, keys)
            time.sleep(8)
            size, before = sum(it.stat().st_size for it in folder.iterdir()), written(daemon)
            show(f"{keys:,} keys", [size / MIB], "MiB")
            bench(daemon, f"--rate 1000 --keys {keys} --duration 20s")
            show("written in 20 s", [(written(daemon) - before) / MIB], "MiB")
        with ExitStack() as running, stopwatch() as seconds:
            running.enter_context(limiterd(f"{LASTING} --state-dir {folder}"))
        show("to start", seconds, "s")


def backups() -> None:
    """the commands that go through every key"""
    file = SCRATCH / "backup"
    for keys, on_a_store in ((500_000, False), (5_000_000, False), (100_000, True), (10**6, True)):
        with ExitStack() as stack:
            store = f"--store redis://{stack.enter_context(redis()).address}" if on_a_store else ""
            daemon = stack.enter_context(limiterd(f"{LASTING} {store}"))
            fill(daemon, keys)
            for command in (f"backup {file}", "keys --csv", f"restore --replace {file}"):
                words = [LIMITERD, *command.split(), "--addr", daemon.address]
                with stopwatch() as seconds:
                    subprocess.run(words, stdout=subprocess.DEVNULL, check=True)
                show(f"{words[1]}, {keys:,} keys{' on a store' * on_a_store}", seconds, "s")


BENCHMARKS = (state_folder, backups)
