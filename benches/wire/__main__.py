"""Runs the benchmarks that are named, or all of them."""

import sys

from . import abuse, bounds, fleet, peers, production, proxies, quotas, release, unary

BENCHMARKS = {
    benchmark.__name__: benchmark
    for module in (peers, production, quotas, abuse, proxies, fleet, release, unary, bounds)
    for benchmark in module.BENCHMARKS
}

names = sys.argv[1:] or list(BENCHMARKS)
if unknown := [name for name in names if name not in BENCHMARKS]:
    sys.exit(f"no benchmark named {unknown[0]}; there are {', '.join(BENCHMARKS)}")
for name in names:
    print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
    BENCHMARKS[name]()
