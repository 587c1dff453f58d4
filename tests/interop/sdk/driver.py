"""Drives the Python library's blocking client, or the one for asyncio."""

import asyncio
import inspect
import json
import logging
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from threading import Thread
from typing import Any

import django.conf
import django.core.wsgi
import django.http
import django.urls
import fastapi
import flask
import grpc
import httpx
import requests
import uvicorn
import werkzeug.serving

import limiterd
from limiterd import asgi, wsgi
from limiterd.httpx import AsyncRateLimitTransport, RateLimitTransport
from limiterd.requests import RateLimitAdapter
from limiterd.v1 import limiter_pb2
from limiterd.v1.limiter_pb2_grpc import LimiterStub

IS_ASYNC = sys.argv[1] == "asyncio"
ERRORS = {
    limiterd.Unavailable: "unavailable",
    limiterd.Unauthorized: "unauthorized",
    limiterd.NotFound: "not_found",
    limiterd.InvalidArgument: "invalid",
    limiterd.RateLimited: "rate_limited",
}
Fields = dict[str, Any]


def django_view(request: django.http.HttpRequest) -> django.http.HttpResponse:
    time.sleep(float(request.headers.get("x-sleep", 0)))
    return django.http.HttpResponse("hello")


urlpatterns = [django.urls.path("", django_view)]
django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="-")
logging.getLogger("werkzeug").setLevel(logging.ERROR)


def serve(client: Any, step: Fields) -> None:
    by_address = limiterd.client_address(*step["trusted"])
    limits = [
        limiterd.Limit(
            policy,
            by_address if policy == "by-address" else lambda it: it.headers.get("x-user"),
            cost=lambda it: int(it.headers.get("x-cost", 1)),
            tier=lambda it: it.headers.get("x-tier"),
        )
        for policy in step["limits"]
    ]
    if step["framework"] == "fastapi":
        api = fastapi.FastAPI()
        api.add_middleware(asgi.RateLimitMiddleware, client=client, limits=limits)

        @api.get("/")
        async def answer(request: fastapi.Request) -> fastapi.Response:
            await asyncio.sleep(float(request.headers.get("x-sleep", 0)))
            return fastapi.Response("hello")

        config = uvicorn.Config(api, port=step["port"], log_level="error", proxy_headers=False)
        server = uvicorn.Server(config)
        Thread(target=server.run, daemon=True).start()
        while not server.started:
            time.sleep(0.01)
        return
    site = flask.Flask(__name__)

    @site.get("/")
    def view() -> str:
        time.sleep(float(flask.request.headers.get("x-sleep", 0)))
        return "hello"

    app = site.wsgi_app if step["framework"] == "flask" else django.core.wsgi.get_wsgi_application()
    limited = wsgi.RateLimitMiddleware(app, client=client, limits=limits)
    threaded = werkzeug.serving.make_server("127.0.0.1", step["port"], limited, threaded=True)
    Thread(target=threaded.serve_forever, daemon=True).start()


async def fetch(client: Any, step: Fields) -> int:
    if IS_ASYNC:
        awaited = AsyncRateLimitTransport(client, policy=step["policy"])
        return (await httpx.AsyncClient(transport=awaited).get(step["url"])).status_code
    if step["framework"] == "django":
        transport = RateLimitTransport(client, policy=step["policy"])
        return httpx.Client(transport=transport).get(step["url"]).status_code
    session = requests.Session()
    session.mount("http://", RateLimitAdapter(client, policy=step["policy"]))
    return session.get(step["url"]).status_code


async def done(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


async def median(call: Callable[[], Any], count: int) -> float:
    times = []
    for _ in range(count):
        started = time.perf_counter()
        answer = await call() if IS_ASYNC else call()
        times.append(time.perf_counter() - started)
        assert answer.allowed and answer.remaining
    return 1e6 * statistics.median(times)


def usage(it: Fields) -> Fields:
    return {"request_id": it["id"]} | {name: it[name] for name in ("key", "policy", "cost", "tier")}


def items(given: list[Fields]) -> list[limiterd.Request]:
    return [limiterd.Request(**usage(it), priority=it["priority"]) for it in given]


def fields(result: Any) -> Fields:
    got = {name: getattr(result, name) for name in result.__slots__}
    got["crossed"] = ",".join(map(str, got.get("crossed", ())))
    return got | {"failed": got.pop("error", None) is not None, "error": None}


def verdicts(decisions: list[limiterd.Decision]) -> Fields:
    return {"verdicts": "".join("+" if it else "-" for it in decisions)}


class Driver:
    client: Any
    lease: Any
    bare: LimiterStub

    def __init__(self) -> None:
        self.held = AsyncExitStack()

    async def connect(self, it: Fields) -> None:
        kind = limiterd.AsyncClient if IS_ASYNC else limiterd.Client
        files = {"tls_ca": "", "tls_cert": "", "tls_key": ".key"} if "pem" in it else {}
        tls: Fields = {name: Path(it["pem"] + end).read_bytes() for name, end in files.items()}
        self.client = kind(
            it.get("address"), token=it.get("token"), fail_open=it["fail_open"], **tls
        )
        library: Any = grpc.aio if IS_ASYNC else grpc
        self.bare = LimiterStub(library.insecure_channel(it.get("address", "")))

    async def run(self, it: Fields) -> Fields:
        if it["do"] == "connect":
            await self.connect(it)
            return {}
        client, key, policy = self.client, it.get("key"), it.get("policy")
        match it["do"]:
            case "allow":
                ask = usage(it) | {name: it[name] for name in ("priority", "max_wait")}
                return fields(await done(client.allow(**ask)))
            case "allow_all" | "allow_each" as name:
                return verdicts((await done(getattr(client, name)(items(it["items"])))).decisions)
            case "allow_stream" if IS_ASYNC:

                async def each() -> AsyncIterator[limiterd.Request]:
                    for request in items(it["items"]):
                        yield request

                return verdicts([answer async for answer in client.allow_stream(each())])
            case "allow_stream":
                return verdicts([*client.allow_stream(items(it["items"]))])
            case "charge" | "refund" as name:
                return fields(await done(getattr(client, name)(**usage(it))))
            case "settle":
                settled = client.settle(charges=items(it["charges"]), refunds=items(it["refunds"]))
                return fields((await done(settled)).charges[0])
            case "credit":
                credited = client.credit(key, it["amount"], policy=policy, request_id=it["id"])
                return fields(await done(credited))
            case "back_off":
                await done(client.back_off(key, it["seconds"], policy=policy))
            case "reset_key":
                await done(client.reset_key(key, policy=policy))
            case "get_key":
                return fields(await done(client.get_key(key, policy=policy)))
            case "list_strategies":
                return {"count": len(await done(client.list_strategies()))}
            case "list_policies":
                asked = limiter_pb2.ListPoliciesRequest()
                page = await done(client.stub.ListPolicies(asked, metadata=client.metadata))
                return {"count": len(page.policies)}
            case "acquire":
                enter = self.held.enter_async_context if IS_ASYNC else self.held.enter_context
                self.lease = await done(enter(client.acquire(key, policy=policy)))
                return fields(self.lease.decision)
            case "lost":
                return {"lost": self.lease.lost.is_set()}
            case "release":
                await self.held.aclose()
            case "serve":
                serve(client, it)
            case "fetch":
                return {"status": await fetch(client, it)}
            case "time" if it["bare"]:
                allow, request = self.bare.Allow, limiter_pb2.AllowRequest
                return {"us": await median(lambda: allow(request(key="ann")), it["calls"])}
            case "time":
                return {"us": await median(lambda: client.allow("ann"), it["calls"])}
        return {}


async def main() -> None:
    driver = Driver()
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            result = await driver.run(json.loads(line))
        except limiterd.Error as error:
            result = {"error": ERRORS.get(type(error), "other"), "message": str(error)}
        print(json.dumps(result, default=str), flush=True)


asyncio.run(main())
