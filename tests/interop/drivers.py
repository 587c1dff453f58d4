"""The programs that make each client library's calls for a test or a benchmark.

Each reads a command from a line of JSON, and prints its result as one. sdk/build builds them.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
JAVA = "target/drivers/java"
# The command, and the frameworks that it can serve with.
DRIVERS = {
    "Python": ("python tests/interop/sdk/driver.py blocking", ["flask", "django"]),
    "Python, asyncio": ("python tests/interop/sdk/driver.py asyncio", ["fastapi"]),
    "Node": ("node tests/interop/sdk/node/driver.js", ["express", "fastify"]),
    "Go": ("target/drivers/go", ["net/http"]),
    "Java": (f"java -cp {JAVA}/classes:$(<{JAVA}/classpath) driver.Driver", ["spring-boot"]),
    "Rust": ("target/debug/examples/conformance_driver", ["axum"]),
}


@dataclass
class Driver:
    process: subprocess.Popen[str]
    log: Path

    def ask(self, **command: Any) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(command), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the driver has ended:\n{self.log.read_text()}"
        return dict(json.loads(line))


@contextmanager
def driver(command: list[str], env: Mapping[str, str] = os.environ) -> Iterator[Driver]:
    pipe = subprocess.PIPE
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            command, cwd=ROOT, env=env, stdin=pipe, stdout=pipe, stderr=log, text=True
        ) as process,
    ):
        try:
            yield Driver(process, Path(log.name))
        finally:
            process.kill()
