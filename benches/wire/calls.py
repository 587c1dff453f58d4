"""How the cost of a decision changes with the way that it is asked for."""

from functools import partial

from .rig import (
    BOTH_CORES,
    ROOMY,
    bench,
    find,
    free_port,
    in_turn,
    limiterd,
    load,
    policy,
    rate,
    show,
)


def ways_to_call() -> None:
    """the Rust client, over 100,000 keys"""
    ways = {
        "128 tasks, each making unary calls": "--mode unary --concurrency 128",
        "128 tasks on one pipeline": "--mode pipelined --concurrency 128",
        "batches of 100": "--mode batch",
        "a stream": "--mode stream",
    }
    with limiterd(ROOMY) as daemon:
        in_turn("/s", {name: partial(rate, daemon, flags) for name, flags in ways.items()})


def checks() -> None:
    """/check/NAME by wrk, over 32 kept-alive connections"""
    limits = [f'{{ policy = "default", key = "{number} {{ip}}" }}' for number in range(8)]
    text = "".join(f"[checks.of-{n}]\nlimits = [{', '.join(limits[:n])}]\n" for n in (1, 2, 8))
    address = f"127.0.0.1:{free_port()}"

    def wrk(limit_count: int) -> float:
        report = load(f"wrk -t1 -c32 -d2s http://{address}/check/of-{limit_count}")
        assert "Non-2xx" not in report and "Socket errors" not in report, report
        return float(find(r"Requests/sec:\s+([\d.]+)", report))

    with limiterd(f"{policy(more=text)} --http-listen {address}"):
        in_turn("/s", {f"{n} limits": partial(wrk, n) for n in (1, 2, 8)})


def id_size() -> None:
    """resident bytes for each of 2,000,000 request ids"""
    with_ids = "--mode stream --keys 1 --request-ids --duration 100s --requests"
    with limiterd(policy(more='id_ttl = "1h"')) as daemon:
        bench(daemon, f"{with_ids} 10000", BOTH_CORES)
        before = daemon.memory()
        bench(daemon, f"{with_ids} 2000000", BOTH_CORES)
        show("in the daemon", [(daemon.memory() - before) / 2_000_000], "bytes")


BENCHMARKS = (ways_to_call, checks, id_size)
