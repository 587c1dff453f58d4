"""Middleware for FastAPI, Starlette, Django and any other ASGI application."""

import asyncio
import time
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, Unpack

from ._client import AsyncClient, Client
from ._errors import Error
from ._leases import AsyncLease
from ._web import Headers, HttpRequest, Limit, LimitArguments, Limits, Verdict

__all__ = ["RateLimitMiddleware"]

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class RateLimitMiddleware:
    """Asks before each request or WebSocket, and answers 429 if that is denied.

    Give it the fields of one `Limit`, or several `limits`, of which all are counted or none.
    """

    def __init__(
        self,
        app: Callable[..., Awaitable[None]],
        *,
        client: AsyncClient | Client | None = None,
        limits: Sequence[Limit] | None = None,
        max_wait: float = 0.0,
        **limit: Unpack[LimitArguments],
    ) -> None:
        self.app, self._client = app, (client or AsyncClient()).as_async()
        self._limits, self._max_wait = Limits(limits, limit), max_wait

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        asked_at = time.monotonic()
        verdict = await self._ask(scope)
        headers = [(name.encode(), value.encode()) for name, value in verdict.headers.items()]

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *headers]}
            await send(message)

        if verdict.refusal and scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if verdict.refusal:
            await send_with_headers({"type": "http.response.start", "status": verdict.refusal})
            return await send({"type": "http.response.body"})
        async with AsyncExitStack() as held:
            for lease in verdict.leases:
                await held.enter_async_context(AsyncLease(self._client, *lease, asked_at))
            if verdict.delay:
                await asyncio.sleep(verdict.delay)
            await self.app(scope, receive, send_with_headers)

    async def _ask(self, scope: Message) -> Verdict:
        headers = Headers((name.decode("latin-1"), value) for name, value in scope["headers"])
        peer, *_ = scope.get("client") or [""]
        request = HttpRequest(scope, scope.get("method", "GET"), scope["path"], peer, headers)
        try:
            if not (asks := self._limits.requests(request)):
                return Verdict()
            batch = await self._client.allow_all(asks, max_wait=self._max_wait, with_headers=True)
        except Error as error:
            return Verdict.after(error, self._client.fail_open)
        return Verdict.of(asks, batch)
