"""How the time and memory of `simulate` grow with the log."""

import random
import subprocess
import time
from pathlib import Path

from .rig import LIMITERD, MIB, SCRATCH, SERVER_CORE, find, show, stopwatch

KEYS, LINES_A_SECOND = 100_000, 200
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0"
COMBINED = f'%s - - [%s] "GET /i/%d HTTP/1.1" 200 5120 "https://example.com/" "{AGENT}"\n'


def write_log(lines: int) -> Path:
    """A few keys are busy, a tenth are IPv6, and a fifth of the lines are up to 3 s late."""
    chance = random.Random(19)
    keys = [
        f"10.{it >> 16}.{it >> 8 & 255}.{it & 255}" if it % 10 else f"2001:db8:{it // 10:x}::7"
        for it in range(KEYS)
    ]
    seconds = range(1_772_409_600, 1_772_409_604 + lines // LINES_A_SECOND)
    times = [time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(it)) for it in seconds]
    with (SCRATCH / "access.log").open("w") as log:
        for number in range(lines):
            key = keys[int(chance.random() ** 3 * KEYS)]
            lag = chance.randint(1, 3) if chance.random() < 0.2 else 0
            log.write(COMBINED % (key, times[number // LINES_A_SECOND + 3 - lag], number))
    return SCRATCH / "access.log"


def simulate() -> None:
    """lines of the combined format over 100,000 keys, on one core"""
    timed = f"taskset -c {SERVER_CORE} /usr/bin/time -f peak=%M {LIMITERD} simulate"
    for lines in (500_000, 5_000_000):
        command = f"{timed} {write_log(lines)} --strategy token-bucket --set refillPerSec=1"
        for name, rest in (("a limit", ",capacity=20"), ("--suggest", " --suggest 99.9")):
            with stopwatch() as seconds:
                report = subprocess.run((command + rest).split(), capture_output=True, check=True)
            assert b"skipped" not in report.stderr and b"later than" not in report.stdout, report
            peak = int(find(r"peak=(\d+)", report.stderr.decode())) * 1024
            show(f"{lines:,} lines, {name}", seconds, "s")
            show("peak memory", [peak / MIB], "MiB")


BENCHMARKS = (simulate,)
