"""How the cost of overrides and access lists grows with their number."""

import random
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv4Network, IPv6Network

from .rig import MIB, in_turn, limiterd, policy, rate, show, stopwatch


def measure(sizes: dict[str, str], asking: str = "") -> None:
    """Takes the flags for each size."""
    with ExitStack() as stack:
        rates = {}
        for name, flags in sizes.items():
            with stopwatch() as seconds:
                daemon = stack.enter_context(limiterd(flags))
            show(f"{name}, to start", seconds, "s")
            show(f"{name}, peak memory", [daemon.memory("VmHWM") / MIB], "MiB")
            rates[name] = partial(rate, daemon, f"--mode stream {asking}")
        in_turn("/s", rates)


def overrides() -> None:
    """a stream over 100,000 keys, which have the first overrides; no two are alike"""
    line = "overrides.'key:{0:012}'.config = {{ capacity = 1{0:06}, refillPerSec = 1 }}\n".format
    counts = (0, 100_000, 1_000_000)
    measure({f"{n:,} overrides": policy(more="".join(map(line, range(n)))) for n in counts})


def ranges(family: str, count: int) -> list[str]:
    """They have 17 lengths, and lie among the addresses that `limiterd bench` sends."""
    chance, found = random.Random(16), set[str]()
    while len(found) < count:
        (wider,) = chance.choices((0, 8, chance.randint(1, 16)), weights=(80, 19, 1))
        if family == "ipv4":
            found.add(str(IPv4Network((chance.getrandbits(32), 32 - wider), strict=False)))
        else:
            address = 0x20010D << 104 | chance.getrandbits(32) << 72
            found.add(str(IPv6Network((address, 56 - wider), strict=False)))
    return sorted(found)


def access_lists() -> None:
    """a stream of addresses, under a policy that exempts ranges so that every answer is an allow"""
    for family in ("ipv4", "ipv6"):
        lists = {n: f'key_type = "ip"\nexempt = {ranges(family, n)}' for n in (0, 1000, 1_000_000)}
        sizes = {f"{n:,} {family} ranges": policy(more=text) for n, text in lists.items()}
        measure(sizes, f"--addresses {family}")


BENCHMARKS = (overrides, access_lists)
