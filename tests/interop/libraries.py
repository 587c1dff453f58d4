"""The client libraries as their users meet them: packaged, installed elsewhere, and as documented.

It also runs the example services, and Python's client under gunicorn. sdk/build has built them all.
"""

import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from processes import ROOT, blocks, built, daemon, eventually, free_port, running, shell

DIST = ROOT / "target/dist"
POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>user</groupId><artifactId>user</artifactId><version>0</version>
<dependencies>{}</dependencies></project>"""
PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0"
CLASSPATH = f"mvn -q {PLUGIN}:build-classpath -Dmdep.outputFile=jars"
SERVICES = {
    "Python": "uvicorn --app-dir examples/python --port $PORT server:app",
    "Node": "node examples/node/server.js",
    "Go": "cd examples/go && go run .",
    "Java": "cd examples/java && mvn -q compile exec:java",
    "Rust": "cargo run --example web_service",
}


@dataclass
class Library:
    folder: str
    language: str
    """As its README's blocks are marked."""
    new_project: str
    files: tuple[str, str]
    """Where the README's first example and its tests are saved."""
    commands: tuple[str, str]
    """What runs each of those."""
    example: str


LIBRARIES = [
    Library(
        "python",
        "python",
        f"python3 -m venv venv; . venv/bin/activate; pip install pytest {DIST}/limiterd_server*",
        ("main.py", "test_main.py"),
        # With no PATH, the helper can find only the wheel's program.
        ("venv/bin/python main.py", "PATH= venv/bin/pytest"),
        "examples/python/server.py",
    ),
    Library(
        "node",
        "js",
        "npm init --yes",
        ("main.mjs", "main.test.mjs"),
        ("node main.mjs", "node --test main.test.mjs"),
        "examples/node/server.js",
    ),
    Library(
        "go",
        "go",
        "go mod init user",
        ("main.go", "main_test.go"),
        ("go run .", "go test"),
        "examples/go/main.go",
    ),
    Library(
        "java",
        "java",
        "true",
        ("Main.java", "Tests.java"),
        (f"{CLASSPATH} >&2 && java -cp $(<jars) Main.java", "java -ea -cp $(<jars) Tests.java"),
        "examples/java/src/main/java/example/Main.java",
    ),
]


def follow_the_readme(library: Library, env: dict[str, str]) -> None:
    readme = (ROOT / "sdk" / library.folder / "README.md").read_text()
    first, middleware, tests = blocks(readme, library.language)
    assert blocks((ROOT / "README.md").read_text(), library.language) in ([], [first])
    lines = [it.strip() for it in middleware.splitlines() if it]
    example = [it.strip() for it in (ROOT / library.example).read_text().splitlines()]
    assert len(lines) <= 5 and set(lines) <= set(example), middleware

    with tempfile.TemporaryDirectory() as folder, daemon("") as it:
        env = env | {"DIST": str(DIST), "LIMITERD_ADDR": it.address}
        for name, text in zip(library.files, (first, tests), strict=True):
            Path(folder, name).write_text(text)
        for dependency in blocks(readme, "xml"):
            Path(folder, "pom.xml").write_text(POM.format(dependency))
        shell(f"set -e; cd {folder}; {library.new_project}; {blocks(readme, 'sh')[0]}", env)
        printed = shell(f"cd {folder} && {library.commands[0]}", env)
        assert printed.startswith("allowed 8\n"), printed
        shell(f"cd {folder} && {library.commands[1]}", env)
    print(f"sdk/{library.folder} installs, and does what its README says", flush=True)


def get(port: int, user: str) -> tuple[int, str | None, bytes]:
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", "/", headers={"x-user": user})
    with connection.getresponse() as it:
        return it.status, it.headers["x-ratelimit-remaining"], it.read()


def the_examples_share_a_limit() -> None:
    manual = (ROOT / "docs/clients.md").read_text()
    assert all(f"`{command}`" in manual for command in SERVICES.values())
    with daemon("--set capacity=5,refillPerSec=1/h") as it, ExitStack() as stack:
        ports = [free_port() for _ in SERVICES]
        for command, port in zip(SERVICES.values(), ports, strict=True):
            env = os.environ | {"LIMITERD_ADDR": it.address, "PORT": str(port)}
            stack.enter_context(running(f"{built(command)} >/dev/null", env))
        eventually("all limit", lambda: all(get(port, "first")[1] for port in ports), 120)
        assert [get(port, "ann") for port in ports] == [(200, n, b"hello\n") for n in "43210"]
        assert [get(port, "ann") for port in ports] == [(429, "0", b"")] * 5
    print("the five example services share a limit")


def python_survives_a_fork() -> None:
    port = free_port()
    gunicorn = f"gunicorn --preload -w 2 --max-requests 10 -b 127.0.0.1:{port} --log-level warning"
    with daemon("--set capacity=1000,refillPerSec=1/h") as it:
        env = os.environ | {"LIMITERD_ADDR": it.address}
        with running(f"{gunicorn} --chdir tests/interop/sdk forked:app", env):
            eventually("it serves", lambda: get(port, ""))
            with ThreadPoolExecutor(4) as pool:
                answers = [*pool.map(lambda _: get(port, ""), range(60))]
    assert sorted(left or "" for _, left, _ in answers) == [*map(str, range(939, 999))], answers
    assert len({pid for _, _, pid in answers}) >= 6, answers
    print("gunicorn's workers share a client that their parent has used")


with tempfile.TemporaryDirectory() as unpacked:
    shell(f"tar -xf {DIST}/limiterd-[0-9]*.tar.gz --strip-components 1 -C {unpacked}")
    # The helpers get the release archive's program, and not that of the build.
    path = re.sub("[^:]*/target/debug", unpacked, os.environ["PATH"])
    for each in LIBRARIES:
        follow_the_readme(each, os.environ | {"PATH": path})
the_examples_share_a_limit()
python_survives_a_fork()
