"""How long `simulate` takes on a large log, beside the least that any tool does with one."""

import gzip
import random
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

from .production import MIB
from .rig import LIMITERD, SCRATCH, SERVER_CORE, find, in_turn, ratio, show

LINES, KEYS, LINES_A_SECOND = 5_000_000, 100_000, 200
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0"
COMBINED = f'%s - - [%s] "GET /i/%d HTTP/1.1" 200 5120 "https://example.com/" "{AGENT}"\n'
COMMON = '%s - - [%s] "GET /i/%d HTTP/1.1" 200 5120\n'
JSON = f'{{"ip":"%s","time":"%s","request":"GET /i/%d HTTP/1.1","user_agent":"{AGENT}"}}\n'
BUCKET = "--strategy token-bucket --set refillPerSec=1"
PLAIN = f"{BUCKET},capacity=20"


def write_log(name: str, lines: int, key_count: int = KEYS, shape: str = COMBINED) -> Path:
    """A few keys are busy, a tenth are IPv6, and a fifth of the lines are up to 3 s late."""
    chance = random.Random(19)
    keys = [
        f"10.{it >> 16}.{it >> 8 & 255}.{it & 255}" if it % 10 else f"2001:db8:{it // 10:x}::7"
        for it in range(key_count)
    ]
    seconds = range(1_772_409_600, 1_772_409_604 + lines // LINES_A_SECOND)
    times = [time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(it)) for it in seconds]
    with (SCRATCH / name).open("w") as log:
        for number in range(lines):
            key = keys[int(chance.random() ** 3 * key_count)]
            lag = chance.randint(1, 3) if chance.random() < 0.2 else 0
            log.write(shape % (key, times[number // LINES_A_SECOND + 3 - lag], number))
    return SCRATCH / name


def run(command: str) -> tuple[float, float]:
    """Its seconds on one core, and its peak memory in MiB."""
    words = ["taskset", "-c", SERVER_CORE, "/usr/bin/time", "-f", "peak %M", *command.split()]
    started = time.perf_counter()
    report = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "skipped" not in report.stderr and "later than" not in report.stdout, report
    return time.perf_counter() - started, int(find(r"peak (\d+)", report.stderr)) * 1024 / MIB


def seconds_of(command: str) -> float:
    return run(command)[0]


def simulate() -> None:
    """5,000,000 lines of the combined format over 100,000 keys, beside mawk counting the keys"""
    log, tenth = write_log("all.log", LINES), write_log("tenth.log", LINES // 10)
    on_all = f"{LIMITERD} simulate {log}"
    commands = {
        "mawk": f"mawk {{n[$1]++}} {log}",
        "simulate": f"{on_all} {PLAIN}",
        "a tenth of the lines": f"{LIMITERD} simulate {tenth} {PLAIN}",
        "--suggest": f"{on_all} {BUCKET} --suggest 99.9",
        "--suggest, for a lockout": f"{on_all} --strategy lockout --suggest 99.9 "
        "--set windowSec=1m,blockSec=1m",
        "--html": f"{on_all} {PLAIN} --html {SCRATCH}/report.html",
    }
    peaks: dict[str, list[float]] = {name: [] for name in commands}

    def timed(name: str) -> float:
        seconds, peak = run(commands[name])
        peaks[name].append(peak)
        return seconds

    mawk, plain, small, *suggests, _ = in_turn("s", {it: partial(timed, it) for it in commands})
    memory = {name: show(name, values, "MiB") for name, values in peaks.items()}
    ratio("simulate beside mawk", plain / mawk, at_most=3)
    for name, seconds in zip(["--suggest", "for a lockout,"], suggests, strict=True):
        ratio(f"{name} beside simulate", seconds / plain, at_most=3)
    ratio("time for ten times the lines", plain / small, at_most=11)
    ratio("memory for them", memory["simulate"] / memory["a tenth of the lines"], at_most=1.1)
    log.unlink()


def simulate_shapes() -> None:
    """Other logs of 1,000,000 lines; short lines over few keys are what mawk is quickest on"""
    plain, packed = write_log("plain.log", LINES // 5), SCRATCH / "packed.gz"
    with plain.open("rb") as source, gzip.open(packed, "wb", 6) as target:
        shutil.copyfileobj(source, target)
    short = write_log("short.log", LINES // 5, 1000, COMMON)
    sources = {
        "combined": plain,
        "gzipped": packed,
        "JSON": f"{write_log('log.jsonl', LINES // 5, shape=JSON)} --format jsonl",
        "common, over 1,000 keys": short,
    }
    commands = {name: f"{LIMITERD} simulate {it} {PLAIN}" for name, it in sources.items()}
    commands["mawk on that"] = f"mawk {{n[$1]++}} {short}"
    *_, ours, mawk = in_turn("s", {name: partial(seconds_of, it) for name, it in commands.items()})
    ratio("simulate beside mawk", ours / mawk, at_most=3)


BENCHMARKS = [simulate, simulate_shapes]
