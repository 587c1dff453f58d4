"""What a state folder costs with 5,000,000 keys, beside the release's, which saves them all."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from .production import MIB, millis
from .rig import (
    LIMITERD,
    SCRATCH,
    Server,
    bench,
    fill,
    find,
    free_port,
    in_turn,
    limiterd,
    ratio,
    show,
    steady_p99,
)

KEYS = 5_000_000
# No key expires during a run.
LASTING = "--set capacity=10000,refillPerSec=0.0001"


@dataclass
class Saving:
    """A daemon with a state folder."""

    daemon: Server
    folder: Path
    metrics_port: int

    def metric(self, name: str) -> float:
        with urlopen(f"http://127.0.0.1:{self.metrics_port}/metrics") as page:
            return float(find(rf"\nlimiterd_{name} (.*)", page.read().decode()))

    def written(self) -> int:
        """The bytes that the kernel has sent to the disk for it, which is in whole pages."""
        return int(find(r"\nwrite_bytes: (\d+)", Path(f"/proc/{self.daemon.pid}/io").read_text()))

    def size(self) -> int:
        total = 0
        for file in self.folder.iterdir():
            with suppress(FileNotFoundError):
                total += file.stat().st_size
        return total

    def start_compacting(self) -> None:
        """Changes keys until a compaction is just under way."""
        fill(self.daemon, KEYS // 8)
        while not self.metric("state_compacting"):
            fill(self.daemon, KEYS // 50)
            time.sleep(1.5)


@contextmanager
def filled(name: str, program: str = LIMITERD) -> Iterator[Saving]:
    """A daemon whose new folder has every key once."""
    folder, port = SCRATCH / name, free_port()
    shutil.rmtree(folder, ignore_errors=True)
    flags = f"{LASTING} --state-dir {folder} --metrics-listen 127.0.0.1:{port}"
    with limiterd(flags, program=program) as daemon:
        fill(daemon, KEYS)
        time.sleep(8)
        yield Saving(daemon, folder, port)


def folder_writes() -> None:
    """the bytes written in a minute"""

    def in_a_minute(name: str, saving: Saving, load: str) -> float:
        before = saving.written()
        if load:
            bench(saving.daemon, f"{load} --keys {KEYS} --duration 60s")
        else:
            time.sleep(60)
        return show(name, [(saving.written() - before) / MIB], "MiB")

    with filled("state", os.environ["RELEASED_LIMITERD"]) as saving:
        released = in_a_minute("the release, 1,000 changes a second", saving, "--rate 1000")
    with filled("state") as saving:
        ratio("with no calls", in_a_minute("no calls", saving, ""), at_most=0)
        usual = in_a_minute("1,000 changes a second", saving, "--rate 1000")
        ratio("as a percentage of the release's", 100 * usual / released, at_most=1)
        saving.start_compacting()
        worst = in_a_minute("the same, compacting throughout", saving, "--rate 1000")
        assert saving.metric("state_compacting")
        ratio("as a percentage of the release's", 100 * worst / released, at_most=1)


def folder_latency() -> None:
    """p99 of 5,000 calls a second"""
    with (
        limiterd(f"{LASTING} --metrics-listen 127.0.0.1:0") as plain,
        filled("state") as saving,
        filled("compacting") as compacting,
    ):
        fill(plain, KEYS)
        compacting.start_compacting()
        daemons = {"no folder": plain, "a folder": saving.daemon, "compacting": compacting.daemon}
        p99s = in_turn("µs", {k: partial(steady_p99, v, KEYS) for k, v in daemons.items()})
        assert compacting.metric("state_compacting")
        ratio("a folder beside none", p99s[1] / p99s[0], at_most=3)
        ratio("compacting beside none", p99s[2] / p99s[0], at_most=3)


def folder_flood() -> None:
    """the folder's size and what a crash would lose, while a stream changes keys at full speed"""
    with filled("state") as saving, ThreadPoolExecutor() as pool:
        live, sizes, ages = saving.size(), [], []
        calls = pool.submit(bench, saving.daemon, f"--mode stream --keys {KEYS} --duration 60s")
        while not calls.done():
            sizes.append(saving.size())
            ages.append(saving.metric("snapshot_age_seconds"))
            time.sleep(0.05)
        show("decisions", [calls.result()["decisions_per_sec"]], "/s")
        show("compactions", [saving.metric("state_compactions_total")], "")
        show("the live data", [live / MIB], "MiB")
        ratio("the folder at its largest, beside that", max(sizes) / live, at_most=3)
        ratio("the oldest unsaved usage, in seconds", max(ages), at_most=5)


def folder_start() -> None:
    """from starting the daemon to its first answer"""
    release = os.environ["RELEASED_LIMITERD"]
    with filled("released", release), filled("new"):
        pass
    with filled("largest") as saving:
        live = saving.size()
        saving.start_compacting()
        # The same few keys change, so the folder grows until the others have all been copied.
        while saving.metric("state_written_bytes_total") < 2.3 * live:
            fill(saving.daemon, KEYS // 100)
            time.sleep(1)
        assert saving.metric("state_compacting")
        show("the folder at its largest, beside the live data", [saving.size() / live], "")

    def start(name: str, program: str = LIMITERD) -> float:
        copy = SCRATCH / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(SCRATCH / name, copy)
        os.sync()
        starting = limiterd(f"{LASTING} --state-dir {copy}", program=program)
        with ExitStack() as running:
            return millis(lambda: running.enter_context(starting))

    released, *others = in_turn(
        "ms",
        {
            "the release": partial(start, "released", release),
            "each key saved once": partial(start, "new"),
            "at its largest": partial(start, "largest"),
            "migrating the release's folder": partial(start, "released"),
        },
    )
    ratio("saved once, beside the release", others[0] / released, at_most=1.5)
    ratio("at its largest, beside the release", others[1] / released, at_most=1.5)


BENCHMARKS = (folder_writes, folder_latency, folder_flood, folder_start)
