"""Holds the manual to the program: its commands, config files, flags and links.

Given a folder, it runs only the README's first verdict, there, with the limiterd on the PATH.
"""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from processes import ROOT, blocks, built, free_port, running, shell, wait_for_port

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PORTS = ("50051", "50052", "8080", "8081", "9464", "6379", "3000")
# Of cargo, curl and the like.
OTHER_PROGRAMS_FLAGS = {
    "--app-dir",
    "--example",
    "--help",
    "--workspace",
    "--all-features",
    "--locked",
    "--git",
    "--lib",
    "--path",
    "--port",
}


def prose(text: str) -> str:
    return re.sub(r"^```.*?^```", "", text, flags=re.M | re.S)


def compare(command: str, printed: str, expected: str) -> None:
    """In `expected`, three dots stand for anything."""
    # A body that curl prints need not end its line.
    printed = re.sub(r"(?<=[^\n])\Z", "\n", printed)
    pattern = ".*".join(map(re.escape, re.split(r" *\.\.\.\n?(?![.#])", expected)))
    matches = printed == expected or re.fullmatch(pattern, printed, re.S)
    assert matches, f"{command}\nprinted:\n{printed}\nand not:\n{expected}"


def run_commands(text: str, folder: Path) -> int:
    """Runs the `console` blocks, on free ports and with a /tmp of their own.

    A command that ends in `&` runs to the end of the page. Any other `serve` runs until the next.
    """
    script = "".join(blocks(text, "console"))
    curl = re.compile(r"^(?:\$ )?(?:grp)?curl ", re.M)
    assert len(curl.findall(text)) == len(curl.findall(script)), "a curl command is not run"
    ports = {port: str(free_port()) for port in PORTS}
    script = re.sub(rf"\b({'|'.join(PORTS)})\b", lambda found: ports[found[0]], script)
    env = os.environ | dict.fromkeys(
        ["LIMITERD_LISTEN", "LIMITERD_ADDR"], f"127.0.0.1:{ports['50051']}"
    )

    with ExitStack() as page, ExitStack() as foreground:
        script = script.replace("/tmp/", page.enter_context(tempfile.TemporaryDirectory()) + "/")
        steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", script, re.M)
        for command, expected in steps:
            line = f"cd {folder} && {built(command)}"
            if command.endswith(" &"):
                server = page.enter_context(running(line.removesuffix(" &"), env))
            elif re.search(r" serve\b", command):
                foreground.close()
                server = foreground.enter_context(running(line.replace("&& ", "&& exec ", 1), env))
                foreground.callback(server.wait)
                foreground.callback(server.terminate)
            else:
                ran = subprocess.run(["bash", "-c", line], env=env, capture_output=True, text=True)
                compare(command, ran.stdout + ran.stderr, expected)
                assert ran.returncode == 0 or re.search("denied|limiterd: ", expected), command
                continue
            assert server.stdout
            compare(
                command, "".join(server.stdout.readline() for _ in expected.splitlines()), expected
            )
            for port in re.findall(r"--port (\d+)", command):
                wait_for_port(int(port))
    return len(steps)


def check_configs(text: str) -> None:
    """A block that shows only checks is given the policies of the proxies' example."""
    policies = (ROOT / "examples/proxies/limits.toml").read_text()
    for block in blocks(text, "toml"):
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
            print(block if "[policies" in block else policies + block, file=file, flush=True)
            shell(f"limiterd check --strict {file.name}")


def check_flags(text: str) -> None:
    """Each flag in a piece of code must exist and, if that names a command, be one of its own."""
    reference = (ROOT / "docs/commands.md").read_text()
    sections = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", reference, re.M))
    for code in re.findall(r"`([^`]+)`", prose(text)):
        own = sections.get(code.removeprefix("limiterd ").split()[0], reference)
        if "#connection-flags" in own:
            own += sections["Connection flags"]
        for flag in set(re.findall(r"(?<![\w-])--[a-z][a-z\d-]+", code)) - OTHER_PROGRAMS_FLAGS:
            assert re.search(rf"\| `{flag}[ `]", own), f"there is no {flag} for `{code}`"


def check_links(page: Path) -> None:
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), f"there is no {path}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target.read_text()), re.M)
            anchors = {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}
            assert anchor in anchors, f"there is no {path}#{anchor}"


def check_named_tests() -> None:
    """Each guarantee names the test that shows it."""
    source = "".join(
        it.read_text() for top in ("tests", "crates") for it in (ROOT / top).rglob("*.rs")
    )
    rows = "".join(re.findall(r"^\|.*", (ROOT / "docs/guarantees.md").read_text(), re.M))
    names = re.findall(r"`(\w+)`", rows)
    assert len(names) > 20
    for name in names:
        assert f"fn {name}(" in source, f"there is no test {name}"


if len(sys.argv) > 1:
    first_verdict = PAGES[0].read_text().split("\n## ")[1]
    assert run_commands(first_verdict, Path(sys.argv[1])) > 3
else:
    count = 0
    for path in PAGES:
        print(f"checking {path.name}", flush=True)
        check_links(path)
        check_flags(path.read_text())
        check_configs(path.read_text())
        count += run_commands(path.read_text(), ROOT)
    for path in ROOT.glob("sdk/*/README.md"):
        check_links(path)
    check_named_tests()
    assert count > 80, count
    print(f"{count} commands in the manual print what it says")
