"""The example web services, against the real daemon. The manual's commands have set them up."""

import os
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPResponse

from processes import serving

SERVICES = (
    "python examples/python/server.py",
    "node examples/node/server.js",
    "target/debug/examples/web_service",
)


def get(address: str, user: str) -> HTTPResponse:
    connection = HTTPConnection(address, timeout=30)
    connection.request("GET", "/", headers={"x-user": user})
    return connection.getresponse()


for command in SERVICES:
    with ExitStack() as daemon:
        serve = "limiterd serve --listen 127.0.0.1:0 --set capacity=2,refillPerSec=0.001"
        env = os.environ | {"PORT": "0"}
        env["LIMITERD_ADDR"] = daemon.enter_context(serving(serve, env))
        with serving(command, env) as address:
            # The first call also connects, which on a busy machine can miss its deadline.
            assert any(get(address, "warm").getheader("RateLimit") for _ in range(20))
            first, second, third = (get(address, "ann") for _ in range(3))
            assert [first.status, second.status, third.status] == [200, 200, 429]
            assert first.getheader("RateLimit-Policy") == '"default";q=2;w=2000'
            assert first.getheader("RateLimit") == '"default";r=1;t=1000'
            assert first.getheader("Retry-After") is None
            assert first.getheader("X-RateLimit-Remaining") == "1"
            # The bucket is full again in 2,000 s, but has its next token in 1,000.
            assert 900 < int(second.getheader("RateLimit", "").split("r=0;t=")[1]) <= 1000
            wait = int(third.getheader("Retry-After", ""))
            assert 900 < wait <= 1000 and third.getheader("RateLimit") == f'"default";r=0;t={wait}'
            assert [get(address, user).status for user in ("bob", "x" * 2000)] == [200, 400]
            daemon.close()
            assert get(address, "ann").status == 200
    print(f"{command} limits, and fails open")
