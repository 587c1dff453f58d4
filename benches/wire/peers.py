"""limiterd beside other limiters, and its ways of being called beside each other."""

from concurrent.futures import ThreadPoolExecutor

from .raw import CALLS, Call, field
from .rig import (
    HOT,
    ROOMY,
    ROUNDS,
    Server,
    ask,
    bench,
    find,
    in_turn,
    limiterd,
    load,
    rate,
    ratio,
    redis,
    server,
    show,
    write,
)

ALLOW = "/limiter.v1.Limiter/Allow"
ENVOY_PATH = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
ENVOY_REQUEST = field(1, "edge") + field(2, field(1, field(1, "user") + field(2, "u0")))


def unary() -> None:
    """one key, by h2load and then at half of the peer's best rate"""
    peer = "throttlecrab-server --grpc --grpc-host 127.0.0.1 --grpc-port PORT"
    with limiterd(HOT) as daemon, server(peer) as crab:
        ours = Call(daemon, ALLOW, field(1, "key"))
        numbers = field(2, 10**9) + field(3, 10) + field(4, 1) + field(5, 1)
        theirs = Call(crab, "/throttlecrab.RateLimiter/Throttle", field(1, "key") + numbers)
        rates = in_turn("/s", {"limiterd": ours.h2load, "throttlecrab": theirs.h2load})
        spent = 10**9 - ask(daemon, "allow key --cost 0")["remaining"]
        assert 0.99 < spent / (ROUNDS * CALLS) <= 1, spent
        ratio("ratio", rates[0] / rates[1], at_least=1.7)
        half = rates[1] / 2
        p99 = in_turn(
            "µs",
            {
                "limiterd, p99": lambda: ours.p99_at(half),
                "throttlecrab, p99": lambda: theirs.p99_at(half),
            },
        )
        ratio("ratio", p99[0] / p99[1], at_most=1)


def redis_rate(store: Server, keys: int, calls: int, command: list[str]) -> float:
    """redis-benchmark, pipelined 100 deep. It stops at the first error."""
    flags = f"redis-benchmark -p {store.port} -q -c 8 -P 100 -r {keys} -n {calls}"
    return float(find(r"([\d.]+) requests per second", load([*flags.split(), *command])))


def stream() -> None:
    """100,000 keys, beside Redis pipelined 100 deep"""
    increx = ["INCREX", "key:__rand_int__", "BYINT", "1", "UBOUND", "1000000", "EX", "600", "ENX"]
    with limiterd(ROOMY) as daemon, redis() as store:
        ours, _, theirs = in_turn(
            "/s",
            {
                "limiterd, stream": lambda: rate(daemon, "--mode stream"),
                "limiterd, batches of 100": lambda: rate(daemon, "--mode batch"),
                "Redis INCREX": lambda: redis_rate(store, 100_000, 1_000_000, increx),
            },
        )
        assert int(load(f"redis-cli -p {store.port} GET key:000000000007")) > 0
        ratio("ratio", ours / theirs, at_least=2.5)


def pipelined() -> None:
    """128 tasks of limiter-client"""
    with limiterd(ROOMY) as daemon:
        shared, each = in_turn(
            "/s",
            {
                "on one pipeline": lambda: rate(daemon, "--mode pipelined --concurrency 128"),
                "making unary calls": lambda: rate(daemon, "--mode unary --concurrency 128"),
            },
        )
        ratio("ratio", shared / each, at_least=10)


def fairness() -> None:
    """one call at a time, while another connection saturates the same thread"""
    with limiterd(ROOMY) as daemon, ThreadPoolExecutor() as pool:
        p99 = []
        for _ in range(ROUNDS):
            busy = pool.submit(rate, daemon, "--mode stream --duration 1500ms")
            p99.append(bench(daemon, "--concurrency 1 --duration 1s")["latency_us"]["p99"])
            busy.result()
        show("p99 of the quiet connection", p99, "µs")


def envoy_flags(count: int) -> str:
    limit = "rate_limit: { unit: day, requests_per_unit: 4000000000 }"
    rules = "".join(f"- {{ key: user, value: u{n}, {limit} }}\n" for n in range(count))
    path = write(f"{count}.yaml", f"domain: edge\ndescriptors:\n{rules}")
    return f"{HOT} --envoy-config {path}"


def envoy() -> None:
    """one descriptor, by h2load, with metrics on"""
    flags = [f"{envoy_flags(count)} --metrics-listen 127.0.0.1:0" for count in (1, 10_000)]
    with limiterd(flags[0]) as one, limiterd(flags[1]) as many:
        allow, small, large = in_turn(
            "/s",
            {
                "Allow": Call(one, ALLOW, field(1, "key")).h2load,
                "ShouldRateLimit, 1 rule": Call(one, ENVOY_PATH, ENVOY_REQUEST).h2load,
                "ShouldRateLimit, 10,000 rules": Call(many, ENVOY_PATH, ENVOY_REQUEST).h2load,
            },
            turns=15,
        )
        ratio("1 rule beside Allow", small / allow, at_least=0.85)
        ratio("10,000 rules beside 1", large / small, at_least=0.95)


BENCHMARKS = (unary, stream, pipelined, fairness, envoy)
