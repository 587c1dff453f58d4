"""What addresses, access lists and leases cost."""

import random
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv4Network, IPv6Network

from .quotas import FIXED, TURNS, policy
from .rig import (
    BOTH_CORES,
    SERVER_CORE,
    Server,
    bench,
    in_turn,
    limiterd,
    rate,
    ratio,
    redis,
    show,
    write,
)

RANGES = 1_000_000
BY_ADDRESS = f'{FIXED}\nkey_type = "ip"'
LEASES = 'strategy = "concurrency"\nconfig = { limit = 1e9, leaseSec = "1h" }'


def with_ranges(family: str) -> str:
    """The flags for a daemon with ranges of 17 lengths, among the addresses that `bench` sends.

    Most are of the longest length, or 8 bits shorter. They exempt rather than block, so that every
    answer can still be checked to be an allow.
    """
    chance, ranges = random.Random(16), set[str]()
    while len(ranges) < RANGES:
        (wider,) = chance.choices((0, 8, chance.randint(1, 16)), weights=(80, 19, 1))
        if family == "ipv4":
            ranges.add(str(IPv4Network((chance.getrandbits(32), 32 - wider), strict=False)))
        else:
            address = 0x20010D << 104 | chance.getrandbits(32) << 72
            ranges.add(str(IPv6Network((address, 56 - wider), strict=False)))
    text = f"[policies.default]\n{BY_ADDRESS}\nexempt = {sorted(ranges)}\n"
    return f"--config {write(f'{family}.toml', text)}"


def addresses() -> None:
    """streams under an ip policy, beside a text policy that is sent the same addresses"""
    for family in ("ipv4", "ipv6"):
        cases = {"text": policy(FIXED), "ip": policy(BY_ADDRESS), "ranges": with_ranges(family)}
        asking = f"--mode stream --duration 1s --addresses {family}"
        with ExitStack() as stack:
            daemons = {name: stack.enter_context(limiterd(it)) for name, it in cases.items()}
            more = daemons["ranges"].memory("VmHWM") - daemons["ip"].memory("VmHWM")
            show(f"{family}, peak memory for a range", [more / RANGES], "bytes")
            rates = {f"{family}, {name}": partial(rate, it, asking) for name, it in daemons.items()}
            text, ip, listed = in_turn("/s", rates, TURNS)
        ratio("ip", ip / text, at_least=0.8)
        ratio(f"with {RANGES:,} ranges", listed / text, at_least=0.6)


def median_pair(daemon: Server) -> float:
    report = bench(daemon, "--mode leased --keys 1 --concurrency 1 --requests 500")
    return float(report["latency_us"]["p50"])


def many_leases() -> None:
    """the median Allow with its Release, on a key that holds 10,000 leases and on one with 10"""
    for on_store in (False, True):
        with ExitStack() as stack:
            contenders = {}
            for held in (10, 10_000):
                flags, cores = policy(LEASES), SERVER_CORE
                if on_store:
                    flags += f" --store redis://{stack.enter_context(redis(BOTH_CORES)).address}"
                    cores = BOTH_CORES
                daemon = stack.enter_context(limiterd(flags, cores))
                bench(daemon, f"--mode stream --keys 1 --requests {held} --duration 100s")
                place = "on a store" if on_store else "in memory"
                contenders[f"{place}, {held:,}"] = partial(median_pair, daemon)
            few, many = in_turn("µs", contenders, TURNS)
        if on_store:
            show("ratio", [many / few], "")
        else:
            ratio("ratio", many / few, at_most=2)


BENCHMARKS = (addresses, many_leases)
