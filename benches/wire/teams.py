"""What sharing a daemon costs: a token on each call, and a file for each team."""

import random
import shutil
import time
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path

from .raw import Call, field
from .rig import BOTH_CORES, ROUNDS, SCRATCH, Server, ask, limiterd, policy, show, stopwatch, write

TEAMS = 1000


def secret(number: int) -> str:
    """As long as one from `limiterd token`."""
    return "lmd_" + sha256(str(number).encode()).hexdigest()[:32]


def tokens(count: int) -> str:
    table = '[tokens.t{0}]\nsha256 = "{1}"\nrole = "use"\npolicies = ["team{0}/*"]\n'.format
    text = "".join(table(n, sha256(secret(n).encode()).hexdigest()) for n in range(count))
    return f"--tokens {write(f'{count}-tokens.toml', text)}"


def scoped_tokens() -> None:
    """unary calls on one key, each as a part of the rate with no token in the same round"""
    rule = 'strategy = "token-bucket"\nconfig = { capacity = 1e9, refillPerSec = 10 }'
    config = policy(more=f'[policies."team0/api"]\n{rule}')
    asking = f"--token-file {write('secret', secret(0))}"
    ways = {
        "no token": ("", ""),
        "a token that the daemon does not ask for": ("", secret(0)),
        "one scoped token": (tokens(1), secret(0)),
        "one of 10,000": (tokens(10_000), secret(0)),
    }
    with ExitStack() as stack:
        calls = []
        for flags, sent in ways.values():
            daemon = stack.enter_context(limiterd(f"{config} {flags}", asking=asking))
            message = field(1, "key") + field(3, "team0/api")
            calls.append(Call(daemon, "/limiter.v1.Limiter/Allow", message, sent))
        rounds = [[call.h2load() for call in calls] for _ in range(ROUNDS)]
    show("no token", [it[0] for it in rounds], "/s")
    for place, name in list(enumerate(ways))[1:]:
        show(name, [100 * it[place] / it[0] for it in rounds], "%")


def team_file(limit: int) -> str:
    """Five policies with ten overrides each, and a check."""
    overrides = "".join(f"overrides.k{n}.config = {{ limit = {n + 1} }}\n" for n in range(10))
    rule = f'strategy = "fixed-window"\nconfig = {{ limit = {limit}, windowSec = 60 }}\n'
    check = '[checks.site]\nlimits = [{ policy = "p0", key = "{ip}" }]\n'
    return "".join(f"[policies.p{n}]\n{rule}{overrides}" for n in range(5)) + check


def until_in_force(daemon: Server, team: int, limit: int) -> float:
    with stopwatch() as seconds:
        while ask(daemon, f"allow key --cost 0 --policy t{team}/p0")["limit"] != limit:
            time.sleep(0.01)
    return seconds[0]


def publish(folder: Path, version: int, limits: list[int]) -> None:
    """Writes every file anew and swaps a link, as Kubernetes does for any edit to a ConfigMap."""
    (folder / f"..{version}").mkdir(parents=True)
    for team, limit in enumerate(limits):
        (folder / f"..{version}/t{team}.toml").write_text(team_file(limit))
    (folder / "..next").symlink_to(f"..{version}")
    (folder / "..next").replace(folder / "..data")
    shutil.rmtree(folder / f"..{version - 1}", ignore_errors=True)


def team_files() -> None:
    """from an edit to one of 1,000 files, each of five policies, until a call sees it"""
    folder, limits, chance = SCRATCH / "teams", [1] * TEAMS, random.Random(1)
    publish(folder, 0, limits)
    for team in range(TEAMS):
        (folder / f"t{team}.toml").symlink_to(f"..data/t{team}.toml")
    with ExitStack() as stack:
        with stopwatch() as seconds:
            daemon = stack.enter_context(limiterd(f"--config {folder}", BOTH_CORES))
        show("to start", seconds, "s")
        edits, swaps = [], []
        for version in range(1, 4 * ROUNDS + 1):
            # The daemon looks at intervals, so an edit must come at any point of one.
            time.sleep(0.5 + chance.random() / 4)
            team = chance.randrange(TEAMS)
            limits[team] += 1
            (folder / f"t{team}.toml").write_text(team_file(limits[team]))
            edits.append(until_in_force(daemon, team, limits[team]))
            time.sleep(0.5 + chance.random() / 4)
            limits[team] += 1
            publish(folder, version, limits)
            swaps.append(until_in_force(daemon, team, limits[team]))
        show("an edit in place", edits, "s")
        show("an edit to a ConfigMap", swaps, "s")


BENCHMARKS = (scoped_tokens, team_files)
