"""Runs the benchmarks that are named, or all of them. `headline` names the five with a bar."""

import sys
from collections.abc import Callable

from . import (
    billing,
    borrowing,
    calls,
    console,
    fleet,
    headline,
    libraries,
    policies,
    simulate,
    sizing,
    stored,
    teams,
    waiting,
)

MODULES = (
    headline,
    sizing,
    calls,
    libraries,
    policies,
    teams,
    waiting,
    stored,
    billing,
    fleet,
    borrowing,
    simulate,
    console,
)
BENCHMARKS: dict[str, tuple[Callable[[], None], ...]] = {
    it.__name__: (it,) for module in MODULES for it in module.BENCHMARKS
}

names = sys.argv[1:] or list(BENCHMARKS)
BENCHMARKS["headline"] = headline.BENCHMARKS
if unknown := [name for name in names if name not in BENCHMARKS]:
    sys.exit(f"no benchmark named {unknown[0]}; there are {', '.join(BENCHMARKS)}")
for benchmark in (it for name in names for it in BENCHMARKS[name]):
    print(f"\n{benchmark.__name__}: {benchmark.__doc__}", flush=True)
    benchmark()
if headline.missed:
    sys.exit(f"below the bar: {', '.join(headline.missed)}")
