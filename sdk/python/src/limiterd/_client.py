"""The blocking client and the one for asyncio."""

import asyncio
import functools
import os
import time
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import asynccontextmanager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from . import _calls
from ._calls import Call
from ._daemons import Attempts, Daemons, Settings
from ._errors import RateLimited, Unavailable, from_status, log_failure
from ._leases import AsyncLease, Lease
from ._results import Decision, Request
from .v1.limiter_pb2 import AllowRequest
from .v1.limiter_pb2_grpc import LimiterStub

P = ParamSpec("P")
T = TypeVar("T")


class _Base:
    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        timeout: float = 0.25,
        fail_open: bool = True,
        tls_ca: bytes | None = None,
        tls_cert: bytes | None = None,
        tls_key: bytes | None = None,
    ) -> None:
        """Connects on the first call, so it can be made before a fork and with no daemon up.

        `address` is HOST:PORT, https://HOST:PORT or unix:PATH, or several of one fleet, as a list
        or with commas between them. It defaults to LIMITERD_ADDR, and `token` to LIMITERD_TOKEN.
        `timeout` is the deadline of a whole call, to which its `max_wait` is added. `fail_open` is
        the verdict when no daemon answers. The TLS arguments are PEM.
        """
        address = address or os.environ.get("LIMITERD_ADDR") or "127.0.0.1:50051"
        addresses = address.replace(",", " ").split() if isinstance(address, str) else [*address]
        token = (os.environ.get("LIMITERD_TOKEN", "") if token is None else token).strip()
        if not addresses:
            raise ValueError("limiterd has no address")
        if not (token.isascii() and token.isprintable()):
            raise ValueError("limiterd's token is not plain text")
        metadata = (("authorization", f"Bearer {token}"),) if token else None
        tls = (tls_ca, tls_key, tls_cert)
        self._settings = Settings(addresses, timeout, fail_open, metadata, tls)
        self._connected: dict[asyncio.AbstractEventLoop | None, Daemons] = {}

    @property
    def fail_open(self) -> bool:
        return self._settings.fail_open

    @property
    def metadata(self) -> tuple[tuple[str, str], ...] | None:
        """The token, to pass with each call on `stub`."""
        return self._settings.metadata

    def _daemons(self, loop: asyncio.AbstractEventLoop | None = None) -> Daemons:
        daemons = self._connected.get(loop)
        if daemons is None or daemons.pid != os.getpid():
            daemons = Daemons(self._settings, loop)
            live = {it: own for it, own in self._connected.items() if it and not it.is_closed()}
            self._connected = live | {loop: daemons}
        return daemons

    def _unanswered(self, call: Call[T], error: Unavailable) -> T:
        if not call.unanswered:
            raise error
        log_failure(self.fail_open, error)
        return call.unanswered(self.fail_open, error)


def _blocking(build: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(build(*args, **kwargs))

    method.__name__, method.__doc__ = build.__name__, build.__doc__
    return method


def _awaited(
    build: Callable[P, Call[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(build(*args, **kwargs))

    method.__name__, method.__doc__ = build.__name__, build.__doc__
    return method


def _lease_call(it: Request, max_wait: float) -> Call[Decision]:
    """It has an id, so that a lease whose answer is lost is found again."""
    ask = functools.partial(_calls.allow, it.key, policy=it.policy, cost=it.cost, tier=it.tier)
    return ask(priority=it.priority, request_id=_calls.new_id(), max_wait=max_wait)


class Client(_Base):
    """A client for all threads to share."""

    allow = _blocking(_calls.allow)
    allow_all = _blocking(_calls.allow_all)
    allow_each = _blocking(_calls.allow_each)
    charge = _blocking(_calls.charge)
    refund = _blocking(_calls.refund)
    settle = _blocking(_calls.settle)
    credit = _blocking(_calls.credit)
    back_off = _blocking(_calls.back_off)
    renew = _blocking(_calls.renew)
    release = _blocking(_calls.release)
    reset_key = _blocking(_calls.reset_key)
    get_key = _blocking(_calls.get_key)
    list_strategies = _blocking(_calls.list_strategies)

    def acquire(
        self,
        key: str,
        *,
        policy: str = "",
        cost: int = 1,
        tier: str = "",
        priority: str = "",
        max_wait: float = 0.0,
    ) -> Lease:
        """Takes a permit, to hold in a `with` block, or else raises `RateLimited`.

        It waits out any pacing delay. Under `concurrency`, it renews the lease until the end.
        """
        request = Request(key, policy=policy, cost=cost, tier=tier, priority=priority)
        asked_at = time.monotonic()
        decision = self._run(_lease_call(request, max_wait))
        if not decision:
            raise RateLimited(decision)
        time.sleep(decision.delay)
        return Lease(self, request, decision, asked_at)

    def allow_stream(self, requests: Iterable[Request]) -> Iterator[Decision]:
        """Answers each request in order. It has no deadline, and raises if the stream breaks."""
        daemons = self._daemons()
        daemon = daemons.pick(next(daemons.turns))
        answers = daemon.stub.AllowStream(map(_calls.item, requests), metadata=self.metadata)
        try:
            yield from map(_calls.decision, answers)
        except grpc.RpcError as status:
            raise from_status(daemon.address, status) from None
        finally:
            answers.cancel()

    @property
    def stub(self) -> LimiterStub:
        """The generated stub of one daemon, for admin calls. Pass it `metadata`."""
        return self._daemons().pick(0).stub

    def as_async(self) -> "AsyncClient":
        """A client with the same settings."""
        twin = AsyncClient()
        twin._settings = self._settings
        return twin

    def close(self) -> None:
        if daemons := self._connected.pop(None, None):
            for daemon in daemons.all:
                daemon.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call[T]) -> T:
        try:
            return call.read(self._send(call))
        except Unavailable as error:
            return self._unanswered(call, error)

    def _send(self, call: Call[Any]) -> Any:
        attempts = Attempts(self._daemons(), call)
        while True:
            method = getattr(attempts.daemon.stub, call.method)
            try:
                answer = method(call.message, attempts.timeout, self._settings.metadata)
            except grpc.RpcError as status:
                time.sleep(attempts.retry(status))
            else:
                attempts.daemon.misses = 0
                return answer


class AsyncClient(_Base):
    """As `Client`, for asyncio."""

    allow = _awaited(_calls.allow)
    allow_all = _awaited(_calls.allow_all)
    allow_each = _awaited(_calls.allow_each)
    charge = _awaited(_calls.charge)
    refund = _awaited(_calls.refund)
    settle = _awaited(_calls.settle)
    credit = _awaited(_calls.credit)
    back_off = _awaited(_calls.back_off)
    renew = _awaited(_calls.renew)
    release = _awaited(_calls.release)
    reset_key = _awaited(_calls.reset_key)
    get_key = _awaited(_calls.get_key)
    list_strategies = _awaited(_calls.list_strategies)

    @asynccontextmanager
    async def acquire(
        self,
        key: str,
        *,
        policy: str = "",
        cost: int = 1,
        tier: str = "",
        priority: str = "",
        max_wait: float = 0.0,
    ) -> AsyncIterator[AsyncLease]:
        """As `Client.acquire`, for an `async with` block."""
        request = Request(key, policy=policy, cost=cost, tier=tier, priority=priority)
        asked_at = time.monotonic()
        decision = await self._run(_lease_call(request, max_wait))
        if not decision:
            raise RateLimited(decision)
        async with AsyncLease(self, request, decision, asked_at) as lease:
            await asyncio.sleep(decision.delay)
            yield lease

    async def allow_stream(self, requests: AsyncIterable[Request]) -> AsyncIterator[Decision]:
        """As `Client.allow_stream`."""

        async def items() -> AsyncIterator[AllowRequest]:
            async for request in requests:
                yield _calls.item(request)

        daemons = self._daemons(asyncio.get_running_loop())
        daemon = daemons.pick(next(daemons.turns))
        answers = daemon.stub.AllowStream(items(), metadata=self.metadata)
        try:
            async for answer in answers:
                yield _calls.decision(answer)
        except grpc.RpcError as status:
            raise from_status(daemon.address, status) from None
        finally:
            answers.cancel()

    @property
    def stub(self) -> LimiterStub:
        """As `Client.stub`. Its calls are awaited."""
        return self._daemons(asyncio.get_running_loop()).pick(0).stub

    def as_async(self) -> "AsyncClient":
        return self

    async def close(self) -> None:
        if daemons := self._connected.pop(asyncio.get_running_loop(), None):
            for daemon in daemons.all:
                await daemon.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, call: Call[T]) -> T:
        try:
            return call.read(await self._send(call))
        except Unavailable as error:
            return self._unanswered(call, error)

    async def _send(self, call: Call[Any]) -> Any:
        attempts = Attempts(self._daemons(asyncio.get_running_loop()), call)
        while True:
            method = getattr(attempts.daemon.stub, call.method)
            try:
                answer = await method(
                    call.message, timeout=attempts.timeout, metadata=self._settings.metadata
                )
            except grpc.RpcError as status:
                await asyncio.sleep(attempts.retry(status))
            else:
                attempts.daemon.misses = 0
                return answer
