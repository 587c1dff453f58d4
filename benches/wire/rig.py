"""Servers on one core, load on the other, and medians of five."""

import json
import os
import re
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen
from zlib import crc32

ROOT = Path(__file__).parents[2]
LIMITERD = os.environ.get("LIMITERD", str(ROOT / "target/release/limiterd"))
ROUNDS = int(os.environ.get("ROUNDS", "5"))
OPEN_CONSOLE = "OPEN_CONSOLE" in os.environ
SERVER_CORE, LOAD_CORE = (str(core) for core in sorted(os.sched_getaffinity(0))[:2])
BOTH_CORES = f"{SERVER_CORE},{LOAD_CORE}"
_scratch = tempfile.TemporaryDirectory()
SCRATCH = Path(_scratch.name)
MIB = 1 << 20

# A bucket that allows every request of a run, and keeps each key for minutes.
ROOMY = "--set capacity=1000000,refillPerSec=0.01"
# The same for one key that takes all the load.
HOT = "--set capacity=1000000000,refillPerSec=10"
# The calls of the console's first page.
OVERVIEW = {
    "GetStatus": {"count": 12},
    "ListDeniedKeys": {"count": 5, "sinceSec": 300, "fleet": True},
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def write(name: str, contents: str | bytes) -> Path:
    path = SCRATCH / name
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def policy(strategy: str = "token-bucket", config: str = "", more: str = "") -> str:
    """The flags for a config file of the default policy, and then `more` lines."""
    config = config or "capacity = 1e7, refillPerSec = 0.1"
    text = f'[policies.default]\nstrategy = "{strategy}"\nconfig = {{ {config} }}\n{more}\n'
    return f"--config {write(f'{crc32(text.encode())}.toml', text)}"


@dataclass
class Server:
    port: int
    pid: int

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def memory(self, field: str = "VmRSS") -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(find(rf"{field}:\s+(\d+) kB", status)) * 1024


@contextmanager
def server(command: str, cores: str = SERVER_CORE, port: int = 0) -> Iterator[Server]:
    """Runs `command` until the block ends, with `port` or else a free one in place of PORT."""
    port = port or free_port()
    words = ["taskset", "-c", cores, *command.replace("PORT", str(port)).split()]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not listens(port):
                assert process.poll() is None, f"it did not start: {command}"
                time.sleep(0.01)
            yield Server(port, process.pid)
        finally:
            process.kill()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def limiterd(flags: str, cores: str = SERVER_CORE, asking: str = "") -> Iterator[Server]:
    """`asking` has any flags that a command needs to reach it."""
    console = free_port()
    flags += f" --console-listen 127.0.0.1:{console}" if OPEN_CONSOLE else ""
    with server(f"{LIMITERD} serve --listen 127.0.0.1:PORT {flags}", cores) as daemon:
        ask(daemon, f"list-strategies --timeout 60s {asking}")
        with watching(console) if OPEN_CONSOLE else nullcontext():
            yield daemon


def console_calls(port: int, calls: Mapping[str, object]) -> None:
    for method, request in calls.items():
        url = f"http://127.0.0.1:{port}/limiter.v1.Limiter/{method}"
        headers = {"content-type": "application/json"}
        with urlopen(Request(url, json.dumps(request).encode(), headers), timeout=30) as answer:
            answer.read()


@contextmanager
def watching(port: int) -> Iterator[None]:
    """Asks what the console's first page does, five times as often, so that each round meets it."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            console_calls(port, OVERVIEW)

    with ThreadPoolExecutor() as threads:
        watcher = threads.submit(watch)
        try:
            yield
        finally:
            done.set()
        watcher.result()


@contextmanager
def redis(cores: str = SERVER_CORE) -> Iterator[Server]:
    config = write("redis.conf", f'bind 127.0.0.1\nsave ""\ndir {SCRATCH}\n')
    with server(f"redis-server {config} --port PORT", cores) as store:
        yield store


def load(command: str | Sequence[str], cores: str = LOAD_CORE) -> str:
    words = command.split() if isinstance(command, str) else command
    run = ["taskset", "-c", cores, *words]
    return subprocess.run(run, stdout=subprocess.PIPE, text=True, timeout=300, check=True).stdout


def ask(daemon: Server, command: str) -> dict[str, Any]:
    words = [LIMITERD, *command.split(), "--json", "--addr", daemon.address]
    answer: dict[str, Any] = json.loads(subprocess.run(words, stdout=subprocess.PIPE).stdout)
    return answer


def bench(daemon: Server, flags: str, cores: str = LOAD_CORE, strict: bool = True) -> Any:
    """`limiterd bench`. Unless told otherwise, every answer must be a plain allow."""
    duration = "" if "--duration" in flags else "--duration 2s"
    command = f"{LIMITERD} bench --json --addr {daemon.address} {duration} {flags}"
    report = json.loads(load(command, cores))
    faults = ("denied", "degraded", "refused", "unsent") if strict else ("refused",)
    assert report["allowed"] > 0 and not any(report[fault] for fault in faults), report
    return report


def rate(daemon: Server, flags: str) -> float:
    return float(bench(daemon, flags)["decisions_per_sec"])


def fill(daemon: Server, keys: int) -> None:
    flags = f"--mode stream --in-turn --keys {keys} --requests {keys} --duration 200s"
    bench(daemon, flags)


def find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    assert found, f"no {pattern} in:\n{text}"
    return found[1]


def show(name: str, values: Sequence[float], unit: str) -> float:
    median, low, high = statistics.median(values), min(values), max(values)
    digits = 0 if median > 100 else 2
    spread = f"({low:,.{digits}f} to {high:,.{digits}f})"
    print(f"  {name:44} {median:12,.{digits}f} {unit} {spread}", flush=True)
    return median


def in_turn(unit: str, contenders: Mapping[str, Callable[[], float]]) -> list[float]:
    """Takes turns, so that a noisy minute falls on all alike. Returns the medians."""
    rounds = [[measure() for measure in contenders.values()] for _ in range(ROUNDS)]
    columns = zip(contenders, zip(*rounds, strict=True), strict=True)
    return [show(name, values, unit) for name, values in columns]


@contextmanager
def stopwatch() -> Iterator[list[float]]:
    """After the block, the list has the seconds that it took."""
    seconds: list[float] = []
    started = time.perf_counter()
    yield seconds
    seconds.append(time.perf_counter() - started)
