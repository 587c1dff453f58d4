"""Servers that the interop tests start."""

import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def serving(command: str, env: Mapping[str, str]) -> Iterator[str]:
    """Runs a command that prints `listening on ADDRESS`, and gives that address."""
    shell = ["bash", "-c", f"exec {command}"]
    with subprocess.Popen(shell, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            line = server.stdout.readline()
            assert line.startswith("listening on "), f"{command} printed {line!r}"
            yield line.split()[-1]
        finally:
            server.kill()
