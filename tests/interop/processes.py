"""Servers that the interop tests start, and ways to look at them."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.request import urlopen

ROOT = Path(__file__).parents[2]
T = TypeVar("T")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def free_address() -> str:
    return f"127.0.0.1:{free_port()}"


def blocks(text: str, language: str) -> list[str]:
    """The code blocks of a Markdown page."""
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def built(command: str) -> str:
    """The program that `cargo run` would build, which has been built already."""
    return re.sub(r"^cargo run --example (\w+)( --)?", r"target/debug/examples/\1", command)


def shell(command: str, env: Mapping[str, str] = os.environ) -> str:
    """Runs a command that must succeed, and gives what it printed."""
    ran = subprocess.run(["bash", "-c", command], cwd=ROOT, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, f"{command}\n{ran.stdout}{ran.stderr}"
    return ran.stdout + ran.stderr


def eventually(what: str, look: Callable[[], T | None], seconds: float = 60) -> T:
    """Looks until it finds something. A server that does not answer yet is looked at again."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if found := look():
                return found
        except OSError:
            pass
        assert time.monotonic() < deadline, f"it never happened that {what}"
        time.sleep(0.05)


def wait_for_port(port: int) -> None:
    eventually(
        f"port {port} listens", lambda: socket.create_connection(("127.0.0.1", port))
    ).close()


@contextmanager
def running(command: str, env: Mapping[str, str] = os.environ) -> Iterator[subprocess.Popen[str]]:
    """Runs a command until the block ends, and then kills it with all that it has started."""
    words = ["bash", "-c", command]
    with subprocess.Popen(
        words, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def address_of(server: subprocess.Popen[str]) -> str:
    """Waits for it to print `listening on ADDRESS`."""
    assert server.stdout
    line = server.stdout.readline()
    assert "listening on " in line, f"{server.args!r} printed {line!r}"
    return str(line.split()[-1])


@contextmanager
def serving(command: str, env: Mapping[str, str] = os.environ) -> Iterator[str]:
    with running(f"exec {command}", env) as server:
        yield address_of(server)


@contextmanager
def store(command: str = "redis-server") -> Iterator[str]:
    """Runs Redis or Valkey with no dumps, and gives its URL."""
    port = free_port()
    with running(f"exec {command} --bind 127.0.0.1 --port {port} --save '' --loglevel warning"):
        wait_for_port(port)
        yield f"redis://127.0.0.1:{port}"


def fetch(url: str) -> str:
    with urlopen(url, timeout=30) as response:
        return str(response.read().decode())


@dataclass
class Daemon:
    address: str
    metrics: str
    process: subprocess.Popen[str]

    def command(self, line: str) -> str:
        return shell(f"limiterd {line} --addr {self.address}")

    def total(self, metric: str) -> float:
        """The sum of all its series."""
        page = fetch(f"http://{self.metrics}/metrics")
        return sum(map(float, re.findall(rf"^limiterd_{metric}(?:{{.*}})? (.+)$", page, re.M)))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def daemon(flags: str, listen: str = "127.0.0.1:0") -> Iterator[Daemon]:
    metrics = free_address()
    serve = f"exec limiterd serve --listen {listen} --metrics-listen {metrics} {flags}"
    with running(serve) as process:
        started = Daemon(address_of(process), metrics, process)
        if "--store " in flags:
            eventually("it joins its fleet", lambda: started.total("store_up"))
        yield started
