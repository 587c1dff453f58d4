"""What a key takes under each strategy, in each kind of storage."""

import time

from .fleet import store_memory
from .rig import BOTH_CORES, SCRATCH, fill, limiterd, redis, show

KEYS, STORED_KEYS = 1_000_000, 100_000
# No key expires during a run.
RULES = {
    "token-bucket": "capacity=100,refillPerSec=1/day",
    "leaky-bucket": "capacity=100,leakPerSec=1/day",
    "fixed-window": "limit=100,windowSec=3650d",
    "sliding-window-counter": "limit=100,windowSec=3650d",
    "sliding-window-log": "limit=100,windowSec=1d",
    "calendar-window": "limit=100,period=year",
    "lockout": "limit=100,windowSec=1d,blockSec=1h",
    "concurrency": "limit=100,leaseSec=1d",
}


def sizing() -> None:
    """bytes for each 16-byte key that has made one request"""
    for strategy, config in RULES.items():
        rule, folder = f"--strategy {strategy} --set {config}", SCRATCH / strategy
        with limiterd(rule) as daemon:
            idle = daemon.memory()
            fill(daemon, KEYS)
            time.sleep(2)
            show(f"{strategy}, resident", [(daemon.memory() - idle) / KEYS], "bytes")
        with limiterd(f"{rule} --state-dir {folder}") as daemon:
            fill(daemon, STORED_KEYS)
            time.sleep(3)
            size = sum(it.stat().st_size for it in folder.iterdir())
            show("in a folder", [size / STORED_KEYS], "bytes")
        with (
            redis(BOTH_CORES) as store,
            limiterd(f"{rule} --store redis://{store.address}", BOTH_CORES) as daemon,
        ):
            empty = store_memory(store)
            fill(daemon, STORED_KEYS)
            show("in a store", [(store_memory(store) - empty) / STORED_KEYS], "bytes")


BENCHMARKS = (sizing,)
