"""The five example services, all against the same two daemons on one Redis.

The manual's commands have set up those for Python and Node.
"""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path

from processes import ROOT, Daemon, address_of, built, daemon, eventually, free_port, running, store
from relay import Relay

COMMANDS = {
    "Rust": "cargo run --example web_service",
    "Python": "python examples/python/server.py",
    "Node": "node examples/node/server.js",
    "Go": "cd examples/go && go run .",
    "Java": "cd examples/java && mvn -q compile exec:java",
}


@dataclass
class Response:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def remaining(self) -> int | None:
        """None if the service had no verdict."""
        left = self.headers["x-ratelimit-remaining"]
        return None if left is None else int(left)


@dataclass
class Service:
    name: str
    address: str

    def get(self, user: str | bytes | None) -> Response:
        connection = HTTPConnection(self.address, timeout=30)
        connection.request("GET", "/", headers={} if user is None else {"x-user": user})
        with connection.getresponse() as response:
            return Response(response.status, response.headers, response.read())

    def wait_for_a_verdict(self, seconds: float = 60) -> None:
        eventually(f"{self.name} limits", lambda: self.get("any").remaining is not None, seconds)


@contextmanager
def services(setup: str = "", **env: str) -> Iterator[list[Service]]:
    """`setup` is a script for each one to run first, with mounts that only it will see."""
    with ExitStack() as stack:
        started = {}
        for name, command in COMMANDS.items():
            line = f"unshare -rm bash -c '{setup} && {built(command)}'" if setup else built(command)
            # Python's server logs every request.
            line += " 2> >(grep -v 'GET / HTTP' >&2)"
            started[name] = stack.enter_context(running(line, os.environ | env | {"PORT": "0"}))
        every = [Service(name, address_of(process)) for name, process in started.items()]
        # The first call also connects, which on a busy machine can miss its deadline.
        for service in every:
            service.wait_for_a_verdict()
        yield every


def switch(fleet: list[Daemon], rule: str) -> None:
    fleet[0].command(f"use-strategy {rule} --fresh")
    policies = fleet[0].command("list-policies")
    eventually("all have it", lambda: all(it.command("list-policies") == policies for it in fleet))


def passes_on_the_verdict_and_its_headers(every: list[Service], fleet: list[Daemon]) -> None:
    switch(fleet, "token-bucket capacity=2 refillPerSec=0.001")
    for service in every:
        first, second, third = (service.get(service.name) for _ in range(3))
        assert [first.status, second.status, third.status] == [200, 200, 429], service
        assert [first.body, third.body] == [b"hello\n", b""], service
        assert first.headers["ratelimit-policy"] == '"default";q=2;w=2000'
        assert first.headers["ratelimit"] == '"default";r=1;t=1000'
        assert (first.remaining, first.headers["retry-after"]) == (1, None)
        # The bucket is full again in 2,000 s, but has its next token in 1,000.
        assert 900 < int(second.headers["ratelimit"].split("r=0;t=")[1]) <= 1000
        wait = int(third.headers["retry-after"])
        assert 900 < wait <= 1000 and third.headers["ratelimit"] == f'"default";r=0;t={wait}'
        assert service.get("x" * 2000).status == 400, service


def a_user_has_one_budget_in_all_of_them(every: list[Service], fleet: list[Daemon]) -> None:
    switch(fleet, "token-bucket capacity=10 refillPerSec=0.001")
    for user in ("ann", "zoë".encode(), b"not \xff utf-8", None):
        assert [service.get(user).remaining for service in every] == [9, 8, 7, 6, 5], user
    assert [service.get("").remaining for service in every] == [4, 3, 2, 1, 0]


def waits_for_its_turn(every: list[Service], fleet: list[Daemon]) -> None:
    switch(fleet, "leaky-bucket capacity=5 leakPerSec=4")
    for service in every:
        started = time.monotonic()
        assert [service.get(service.name).status for _ in range(3)] == [200] * 3, service
        assert time.monotonic() - started >= 0.49, service


def a_lost_answer_counts_once(every: list[Service], fleet: list[Daemon], ways: list[Relay]) -> None:
    switch(fleet, "token-bucket capacity=5 refillPerSec=0.001")
    for service in every:
        before = fleet[0].total("decisions_total")
        assert service.get(service.name).remaining == 4, service
        in_use = 0 if fleet[0].total("decisions_total") > before else 1
        unheard, other = fleet[in_use], fleet[1 - in_use]
        decided, repeats = unheard.total("decisions_total"), other.total("duplicate_requests_total")
        with ways[in_use].holding_answers():
            assert [service.get(service.name).remaining for _ in range(2)] == [3, 2], service
        assert other.total("duplicate_requests_total") > repeats, service
        # The second request went straight to the daemon that had answered the first.
        assert unheard.total("decisions_total") == decided + 1, service


def the_limit_is_exact_across_a_kill(every: list[Service], fleet: list[Daemon]) -> None:
    switch(fleet, "token-bucket capacity=600 refillPerSec=0.001")
    before = fleet[1].total("decisions_total")
    with ThreadPoolExecutor(len(every)) as pool:
        calls = [pool.submit(lambda it: [it.get("all") for _ in range(200)], it) for it in every]
        eventually("it is in use", lambda: fleet[1].total("decisions_total") > before + 50)
        fleet[1].kill()
    responses = {it.name: call.result() for it, call in zip(every, calls, strict=True)}
    unlimited = [name for name, got in responses.items() for it in got if it.remaining is None]
    assert not unlimited, unlimited
    statuses = Counter(it.status for got in responses.values() for it in got)
    assert statuses == {200: 600, 429: 400}, statuses


def with_a_list_of_daemons(url: str) -> None:
    flags = f"--store {url} --strategy token-bucket --set capacity=1e6,refillPerSec=1"
    with daemon(flags) as first, daemon(flags) as second:
        fleet, ways = [first, second], [Relay(first.address), Relay(second.address)]
        with services(LIMITERD_ADDR=",".join(way.address for way in ways)) as every:
            passes_on_the_verdict_and_its_headers(every, fleet)
            a_user_has_one_budget_in_all_of_them(every, fleet)
            waits_for_its_turn(every, fleet)
            a_lost_answer_counts_once(every, fleet, ways)
            # This moves them all to the daemon that is about to be killed.
            with ways[0].holding_answers():
                for service in every:
                    service.wait_for_a_verdict()
            the_limit_is_exact_across_a_kill(every, fleet)

            first.kill()
            for service in every:
                response = service.get("all")
                assert (response.status, response.remaining) == (200, None), service
            with daemon(f"--store {url}", listen=second.address):
                for service in every:
                    service.wait_for_a_verdict(seconds=10)
                    assert service.get("all").status == 429, service
    print("the five examples count once across a lost answer and a killed daemon, and fail open")


def with_one_name_for_two_daemons(url: str, scratch: str) -> None:
    """The name has an address for each daemon, as that of a headless service has."""
    hosts, port = ("127.0.0.2", "127.0.0.3"), free_port()
    Path(scratch, "hosts").write_text("".join(f"{it} limiterd.test\n" for it in hosts))
    setup = f"mount --bind {scratch}/hosts /etc/hosts && mount --bind /dev/null /etc/resolv.conf"
    flags = f"--store {url} --store-prefix named --set capacity=1e6,refillPerSec=1"
    with ExitStack() as stack:
        fleet = [stack.enter_context(daemon(flags, listen=f"{it}:{port}")) for it in hosts]
        settings = {"LIMITERD_ADDR": f"limiterd.test:{port}", "FAIL_CLOSED": "1"}
        every = stack.enter_context(services(setup, **settings))
        for service in every:
            before = [it.total("decisions_total") for it in fleet]
            assert {service.get("ann").status for _ in range(40)} == {200}, service
            shares = sorted(
                it.total("decisions_total") - was for it, was in zip(fleet, before, strict=True)
            )
            # The Rust client keeps to one connection.
            assert shares[0] == 0 if service.name == "Rust" else shares[0] >= 15, (service, shares)
        fleet[0].kill()
        assert [service.get("ann").status for service in every] == [200] * 5
        fleet[1].kill()
        assert [service.get("ann").status for service in every] == [503] * 5
    print("they follow a name to its daemons, and can fail closed")


manual = (ROOT / "docs/clients.md").read_text()
assert all(f"`{command}`" in manual for command in COMMANDS.values())
with store() as redis, tempfile.TemporaryDirectory() as folder:
    with_a_list_of_daemons(redis)
    with_one_name_for_two_daemons(redis, folder)
