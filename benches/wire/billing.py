"""What it costs to keep usage that is billed from."""

import time
from contextlib import ExitStack
from functools import partial

from .fleet import fleet, further, median_call
from .raw import CALLS, Call, field
from .rig import BOTH_CORES, ROUNDS, SCRATCH, ask, fill, in_turn, limiterd, policy, redis, show

KEY = "key:{:012}"
MONTHLY = partial(policy, "calendar-window", 'limit = 1e12, period = "month"')


def write_ahead() -> None:
    """unary calls on one key from 128 callers, by h2load"""
    short = "--set capacity=1000000000,refillPerSec=1000000"
    for name, flags in (("monthly", MONTHLY()), ("short-lived", short)):
        in_folder = f"{flags} --state-dir {SCRATCH / name}"
        with limiterd(flags) as plain, limiterd(in_folder) as saved:
            calls = [
                Call(it, "/limiter.v1.Limiter/Allow", field(1, "key")) for it in (plain, saved)
            ]
            rates = in_turn(
                "/s", {f"{name}, in memory": calls[0].h2load, "in a folder": calls[1].h2load}
            )
            show("the second as a part of the first", [rates[1] / rates[0]], "")
        if name == "monthly":
            # That daemon was killed.
            with limiterd(in_folder) as restarted:
                assert ask(restarted, "allow key --cost 0")["used"] == ROUNDS * CALLS


def past_period_size() -> None:
    """resident bytes for each of 1,000,000 keys of 16 bytes, with one past period"""
    keys, midnight = 1_000_000, time.gmtime(time.time() + 15)
    anchor = time.strftime("%Y-%m-%dT%H:%M:%S", midnight)
    with limiterd(policy("calendar-window", f'limit = 9, period = "day", anchor = {anchor}')) as it:
        idle = it.memory()
        fill(it, keys)
        time.sleep(15)
        fill(it, keys)
        time.sleep(2)
        show("in the daemon", [(it.memory() - idle) / keys], "bytes")
        for key in (1, keys - 1):
            (seen,) = ask(it, f"inspect {KEY.format(key)}")["keys"]
            assert (seen["used"], seen["periods"][0]["used"]) == (1, 1), seen


def busy_credit() -> None:
    """the median call on a key that spends credit, with the store 5 ms away"""
    prepaid = policy("calendar-window", 'limit = 0, period = "month"', "credits = true")
    with ExitStack() as stack:
        far = further(stack, stack.enter_context(redis(BOTH_CORES)), 5)
        daemons = fleet(stack, prepaid, [far] * 16)
        ask(daemons[0], f"credit {KEY.format(0)} --amount 1000000000 --request-id first")
        sizes = {f"{n} daemons": partial(median_call, daemons[:n], "--keys 1") for n in (1, 16)}
        alone, together = in_turn("ms", sizes)
        show("16 daemons beside one", [together / alone], "")


BENCHMARKS = (write_ahead, past_period_size, busy_credit)
