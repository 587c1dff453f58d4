"""Waiting for a turn: fairness, priorities, backing off, and what a waiter costs."""

import json
import os
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from .raw import field, varint
from .rig import BOTH_CORES, Server, ask, find, free_port, limiterd, load, policy, redis, show

SECONDS = 20
WAITERS = 50_000


class Caller:
    """One worker, on a connection of its own to the JSON port."""

    def __init__(self, port: int) -> None:
        self.connection = HTTPConnection("127.0.0.1", port)

    def call(self, method: str, **fields: object) -> Any:
        body, headers = json.dumps({"key": "key", **fields}), {"content-type": "application/json"}
        self.connection.request("POST", f"/limiter.v1.Limiter/{method}", body, headers)
        response = self.connection.getresponse()
        answer = json.load(response)
        assert response.status == 200, answer
        return answer


@contextmanager
def json_port(config: str, more: str = "", flags: str = "") -> Iterator[int]:
    """The HTTP port of a daemon with one token bucket."""
    port = free_port()
    flags += f" {policy(config=config, more=more)} --http-listen 127.0.0.1:{port}"
    with limiterd(flags, BOTH_CORES):
        yield port


def empty(port: int) -> float:
    """Spends the first burst. Returns the daemon's time from which the key refills."""
    caller = Caller(port)
    left = caller.call("Allow", cost=0)["remaining"]
    return float(caller.call("Allow", cost=left)["decidedAtSec"])


def greedy(port: int, end: float, **fields: object) -> list[Any]:
    """Asks again as soon as it is answered. Returns the answers from before `end`."""
    caller, answers = Caller(port), []
    while (answer := caller.call("Allow", max_wait_sec=60, **fields))["decidedAtSec"] < end:
        answers.append(answer)
    return answers


def together(jobs: Sequence[Callable[[], list[Any]]]) -> list[list[Any]]:
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: job(), jobs))


def grants(answers: list[Any]) -> int:
    return sum(it["allowed"] for it in answers)


def fair_turns() -> None:
    """18 workers at a cost of 1 and 2 at a cost of 10, on a bucket of 10 that gains 50 a second"""
    costs = [1] * 18 + [10] * 2
    with json_port("capacity = 10, refillPerSec = 50") as port:
        end = empty(port) + SECONDS
        answers = together([partial(greedy, port, end, cost=cost) for cost in costs])
    turns = [grants(it) for it in answers]
    show("calls for each grant", [sum(map(len, answers)) / sum(turns)], "")
    show("turns of a small worker", turns[:18], "")
    show("turns of a large worker", turns[18:], "")
    used = sum(cost * count for cost, count in zip(costs, turns, strict=True))
    show("of the rate used", [100 * used / (50 * SECONDS)], "%")


def fair_daemons() -> None:
    """5 workers on each of four daemons, with equal costs"""
    for capacity, rate in ((10, 50), (1, 20)):
        config = f"capacity = {capacity}, refillPerSec = {rate}"
        with redis(BOTH_CORES) as store, ExitStack() as stack:
            flags = f"--store redis://{store.address}"
            ports = [stack.enter_context(json_port(config, flags=flags)) for _ in range(4)]
            time.sleep(1)
            end = empty(ports[0]) + SECONDS
            turns = list(map(grants, together([partial(greedy, it, end) for it in ports * 5])))
        print(f"  {config}")
        shares = [400 * sum(turns[daemon::4]) / sum(turns) for daemon in range(4)]
        show("a daemon's part of an equal share", shares, "%")
        show("of the rate used", [100 * sum(turns) / (rate * SECONDS)], "%")


def interactive(port: int, end: float) -> list[Any]:
    """Ten calls a second that do not wait."""
    caller, answers = Caller(port), []
    while (answer := caller.call("Allow"))["decidedAtSec"] < end:
        answers.append(answer)
        time.sleep(0.1)
    return answers


def priorities() -> None:
    """10 greedy workers as batch = 0.7, on a bucket of 100 that gains 100 a second"""
    for others in ([], [interactive]):
        config = "capacity = 100, refillPerSec = 100"
        with json_port(config, "priorities = { batch = 0.7 }") as port:
            started = Caller(port).call("Allow", cost=70, priority="batch")["decidedAtSec"]
            jobs = [partial(greedy, priority="batch")] * 10 + others
            answers = together([partial(job, port, started + SECONDS) for job in jobs])
        name = "beside interactive calls" if others else "alone"
        show(f"batch's part of the rate, {name}", [sum(map(grants, answers[:10])) / SECONDS], "%")
        for it in answers[10:]:
            show(f"of {len(it)} interactive calls, denied", [len(it) - grants(it)], "")


class Site(ThreadingHTTPServer):
    """Takes 50 ms over each request. After 3 s, it answers 429 for 3 s."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Page)
        self.refuses_from = time.monotonic() + 3


class Page(BaseHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        is_refused = 0 <= time.monotonic() - self.server.refuses_from < 3
        time.sleep(0.05)
        self.send_response(429 if is_refused else 200)
        self.send_header("retry-after", "3")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def crawl(port: int, site: Site, end: float, backs_off: bool) -> list[tuple[float, int, float]]:
    """For each page: when it was granted, its status, and when that came back."""
    caller, pages = Caller(port), []
    while (granted := caller.call("Allow", max_wait_sec=60)["decidedAtSec"]) < end:
        with closing(HTTPConnection("127.0.0.1", site.server_port)) as connection:
            connection.request("GET", "/")
            response = connection.getresponse()
        pages.append((granted, response.status, time.time()))
        if response.status == 429 and backs_off:
            caller.call("BackOff", for_sec=float(response.headers["retry-after"]))
    return pages


def crawlers() -> None:
    """200 crawlers at 50 pages a second, on a site that answers 429 for 3 s"""
    for backs_off in (False, True):
        with json_port("capacity = 1, refillPerSec = 50") as port, Site() as site:
            threading.Thread(target=site.serve_forever, daemon=True).start()
            job = partial(crawl, port, site, empty(port) + 9, backs_off)
            pages = [page for it in together([job] * 200) for page in it]
            site.shutdown()
        refused = [it for it in pages if it[1] == 429]
        first_heard = min(heard for _, _, heard in refused)
        statuses = dict(Counter(status for _, status, _ in pages))
        print(f"  {'with' if backs_off else 'without'} BackOff: {statuses}")
        late = sum(granted > first_heard for granted, _, _ in refused)
        show("429s granted after the first had come back", [late], "")


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def ten_minutes(number: int) -> bytes:
    return varint(number << 3 | 1) + struct.pack("<d", 600)


def start_waiters(daemon: Server, keys: Sequence[str], method: str) -> socket.socket:
    """One connection with a call that will wait ten minutes for each key. It reads nothing."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/limiter.v1.Limiter/{method}",
        "content-type": "application/grpc",
    }
    literal = b"".join(
        b"\0" + varint(len(name)) + name.encode() + varint(len(value)) + value.encode()
        for name, value in headers.items()
    )
    connection = socket.create_connection(("127.0.0.1", daemon.port))
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b""))
    for number, key in enumerate(keys):
        if method == "Allow":
            message = field(1, key) + ten_minutes(10)
        else:
            message = field(1, field(1, key)) + field(2, 1) + ten_minutes(4)
        body = b"\0" + len(message).to_bytes(4) + message
        connection.sendall(frame(1, 4, 2 * number + 1, literal) + frame(0, 1, 2 * number + 1, body))
    return connection


def processor_seconds(server: Server) -> float:
    times = Path(f"/proc/{server.pid}/stat").read_text().split()[13:15]
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")


def rise(measure: Callable[[], float], seconds: float = 10) -> float:
    """How much it rises in a second."""
    before = measure()
    time.sleep(seconds)
    return (measure() - before) / seconds


@contextmanager
def idle_daemon(keys: int, flags: str = "") -> Iterator[tuple[Server, Callable[[str], None]]]:
    """A daemon whose keys are used up, and a way to make `WAITERS` calls wait for them."""
    metrics = f"127.0.0.1:{free_port()}"
    flags += f" --set capacity=1,refillPerSec=1/9min --metrics-listen {metrics}"
    names = [f"key:{number % keys:012}" for number in range(WAITERS)]

    def waiting() -> float:
        page = urlopen(f"http://{metrics}/metrics").read().decode()
        return float(find(r'limiterd_waiters{policy="default"} (\S+)', page))

    def fill(method: str) -> None:
        for start in range(0, WAITERS, 1000):
            stack.enter_context(start_waiters(daemon, names[start : start + 1000], method))
            while waiting() < start + 1000:
                time.sleep(0.01)
        time.sleep(2)

    with limiterd(flags, BOTH_CORES) as daemon, ExitStack() as stack:
        time.sleep(1)
        ask(daemon, f"bench --mode stream --in-turn --keys {keys} --requests {keys}")
        yield daemon, fill
        assert waiting() == WAITERS


def many_waiters() -> None:
    """50,000 calls that wait, on 50 connections"""
    for keys, method in ((1, "Allow"), (WAITERS, "Allow"), (WAITERS, "AllowBatch")):
        with idle_daemon(keys) as (daemon, fill):
            used = partial(processor_seconds, daemon)
            idle, memory = rise(used), daemon.memory()
            fill(method)
            print(f"  {method} on {keys:,} of the keys")
            show("resident bytes for each", [(daemon.memory() - memory) / WAITERS], "")
            show("processor time with none", [1000 * idle], "ms/s")
            show("processor time with them", [1000 * rise(used)], "ms/s")
    with (
        redis(BOTH_CORES) as store,
        idle_daemon(1, f"--store redis://{store.address}") as (_, fill),
    ):

        def scripts() -> float:
            report = load(f"redis-cli -p {store.port} INFO commandstats")
            return float(find(r"cmdstat_evalsha:calls=(\d+)", report))

        show("a store's scripts with none", [rise(scripts)], "/s")
        fill("Allow")
        show("a store's scripts with them, on one key", [rise(scripts)], "/s")


BENCHMARKS = (fair_turns, fair_daemons, priorities, crawlers, many_waiters)
