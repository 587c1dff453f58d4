"""What one unary call costs the daemon: by each way through it, and beside the latest release."""

import os
from functools import partial

from .peers import ALLOW, ENVOY_PATH, ENVOY_REQUEST, envoy_flags
from .raw import Call, field
from .rig import ROUNDS, in_turn, limiterd, ratio, show


def unary_cost() -> None:
    """one key, by h2load and then at half of the release's best rate"""
    flags, released = envoy_flags(1), os.environ["RELEASED_LIMITERD"]
    with limiterd(flags) as new, limiterd(flags, program=released) as old:
        for path, message in ((ALLOW, field(1, "key")), (ENVOY_PATH, ENVOY_REQUEST)):
            print(f"  {path.rsplit('/')[-1]}")
            calls = {
                "direct": Call(new, path, message),
                "through tonic": Call(new, path, message, "grpc-encoding: identity"),
                "released": Call(old, path, message),
            }
            rounds = [
                {name: it.rate_and_cost() for name, it in calls.items()} for _ in range(ROUNDS)
            ]
            direct, tonic, before = (show(it, [r[it][0] for r in rounds], "/s") for it in calls)
            ratio("rate beside the release", direct / before, at_least=1.4)
            ratio("rate beside tonic", direct / tonic, at_least=1.3)
            half = before / 2
            direct, tonic, before = (show(it, [r[it][1] for r in rounds], "µs") for it in calls)
            ratio("the release's processor time beside ours", before / direct, at_least=1.4)
            ratio("tonic's beside ours", tonic / direct, at_least=1.3)
            paced = {f"{it}, p99": partial(calls[it].p99_at, half) for it in ("direct", "released")}
            direct, before = in_turn("µs", paced)
            ratio("p99 beside the release", direct / before, at_most=1)


BENCHMARKS = (unary_cost,)
