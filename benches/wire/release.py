"""This build beside the latest release, to catch a change that makes it slower."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from .fleet import through
from .peers import ALLOW, ENVOY_PATH, ENVOY_REQUEST, envoy_flags
from .production import config
from .raw import Call, field
from .rig import (
    BOTH_CORES,
    HOT,
    LIMITERD,
    ROOMY,
    SERVER_CORE,
    Server,
    in_turn,
    limiterd,
    rate,
    ratio,
    redis,
)


def compare(
    name: str, flags: str, measure: Callable[[Server], float], cores: str = SERVER_CORE
) -> None:
    """PREFIX in the flags keeps the two apart in a store. The load is always this build's."""
    programs = {f"{name}, released": os.environ["RELEASED_LIMITERD"], "this build": LIMITERD}
    with ExitStack() as stack:
        daemons = {
            label: stack.enter_context(limiterd(flags.replace("PREFIX", str(number)), cores, path))
            for number, (label, path) in enumerate(programs.items())
        }
        old, new = in_turn("/s", {label: partial(measure, it) for label, it in daemons.items()})
        ratio("ratio", new / old, at_least=0.95)


def beside_release() -> None:
    """each way of calling it, beside the released binary"""
    stream = partial(rate, flags="--mode stream")
    compare("unary", HOT, lambda it: Call(it, ALLOW, field(1, "key")).h2load())
    compare("Envoy", envoy_flags(1), lambda it: Call(it, ENVOY_PATH, ENVOY_REQUEST).h2load())
    compare("stream", ROOMY, stream)
    compare("batches of 100", ROOMY, partial(rate, flags="--mode batch"))
    compare("pipeline", ROOMY, partial(rate, flags="--mode pipelined --concurrency 128"))
    compare("stream with metrics", f"{ROOMY} --metrics-listen 127.0.0.1:0", stream)
    compare("overrides in 10 sizes", f"--config {config(1, 100_000)}", stream)
    compare("overrides that all differ", f"--config {config(1, 100_000, 100_000)}", stream)
    with redis(BOTH_CORES) as shared:
        store = f"--store redis://{shared.address} --store-timeout 1s --store-prefix PREFIX"
        for keys, rule in ((100_000, ROOMY), (1, HOT)):
            measure = partial(through, flags=f"--mode stream --keys {keys}")
            compare(f"a store, {keys:,} keys", f"{rule} {store}", measure, BOTH_CORES)


BENCHMARKS = (beside_release,)
