"""Runs the benchmarks that are named, or all of them."""

import sys

from . import (
    abuse,
    bounds,
    copies,
    fleet,
    folder,
    peers,
    production,
    proxies,
    quotas,
    release,
    simulate,
    unary,
)

MODULES = (
    *(peers, production, folder, copies, quotas, abuse, proxies),
    *(fleet, release, unary, bounds, simulate),
)
BENCHMARKS = {it.__name__: it for module in MODULES for it in module.BENCHMARKS}

names = sys.argv[1:] or list(BENCHMARKS)
if unknown := [name for name in names if name not in BENCHMARKS]:
    sys.exit(f"no benchmark named {unknown[0]}; there are {', '.join(BENCHMARKS)}")
for name in names:
    print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
    BENCHMARKS[name]()
