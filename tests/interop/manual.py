"""Runs each `console` block of the manual, and compares what it prints.

A `serve` command runs until the next one, on a free port. In output, `...` stands for anything.
"""

import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

from processes import ROOT, free_address, serving

ADDRESS, HTTP_ADDRESS = "127.0.0.1:50051", "127.0.0.1:8080"


def built(command: str) -> str:
    """The program that `cargo run` would build, which has been built already."""
    command = re.sub(r"^cargo run --release --", "limiterd", command)
    return re.sub(r"^cargo run --example (\w+)( --)?", r"target/debug/examples/\1", command)


def check(page: Path) -> int:
    text = page.read_text()
    blocks = "".join(re.findall(r"^```console\n(.*?)^```", text, re.M | re.S))
    curl = re.compile(r"^(?:\$ )?(?:grp)?curl ", re.M)
    assert len(curl.findall(text)) == len(curl.findall(blocks)), f"{page}: one is not run"
    blocks = blocks.replace(HTTP_ADDRESS, free_address())
    steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", blocks, re.M)
    env = os.environ | {"LIMITERD_LISTEN": "127.0.0.1:0", "LIMITERD_ADDR": "unix:/nonexistent"}
    with ExitStack() as daemon:
        for command, expected in steps:
            if re.search(r" serve\b", command):
                daemon.close()
                env["LIMITERD_ADDR"] = daemon.enter_context(serving(built(command), env))
                continue
            shell = ["bash", "-c", built(command).replace(ADDRESS, env["LIMITERD_ADDR"])]
            ran = subprocess.run(shell, cwd=ROOT, env=env, capture_output=True, text=True)
            # A body that curl prints need not end its line.
            printed = re.sub(r"(?<=[^\n])\Z", "\n", ran.stdout + ran.stderr)
            pattern = ".*".join(map(re.escape, re.split(r" *\.\.\.\n?(?![.#])", expected)))
            matches = printed == expected or re.fullmatch(pattern, printed, re.S)
            assert matches, f"{page}: {command}\nprinted:\n{printed}\nand not:\n{expected}"
            assert ran.returncode == 0 or re.search("denied|limiterd: ", expected), printed
    return len(steps)


count = sum(check(page) for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
assert count > 20, count
print(f"{count} commands in the manual print what it says")
