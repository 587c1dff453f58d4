"""What the console's pages cost a large daemon."""

from collections.abc import Mapping
from functools import partial

from .rig import OVERVIEW, bench, console_calls, free_port, in_turn, limiterd, stopwatch, write


def console() -> None:
    """the calls of each page, with 10,000 policies and 1,000,000 keys"""
    rule = 'strategy = "fixed-window"\nconfig = { limit = 1, windowSec = "3650d" }'
    config = write("console.toml", "".join(f"[policies.p{n}]\n{rule}\n" for n in range(10_000)))
    port, key = free_port(), {"key": "key:000000000007"}
    denied = {"count": 100, "sinceSec": 3600, "fleet": True}
    pages: dict[str, Mapping[str, object]] = {
        "Overview": {},
        "Limited": {"ListDeniedKeys": denied},
        "a key": {"InspectKey": key, "ListDeniedKeys": denied | key},
    }

    def load(calls: Mapping[str, object]) -> float:
        with stopwatch() as seconds:
            console_calls(port, {**OVERVIEW, **calls})
        return 1000 * seconds[0]

    with limiterd(f"--config {config} --console-listen 127.0.0.1:{port}") as daemon:
        twice = "--mode stream --in-turn --keys 1000000 --requests 2000000 --duration 200s"
        assert bench(daemon, f"{twice} --policy p9876", strict=False)["denied"] == 1_000_000
        in_turn("ms", {name: partial(load, calls) for name, calls in pages.items()})


BENCHMARKS = (console,)
