"""Transports for httpx that keep to another service's limit."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

import httpx

from ._client import AsyncClient, Client
from ._outgoing import reporting, retry_after

__all__ = ["AsyncRateLimitTransport", "RateLimitTransport"]


def _host(request: httpx.Request) -> str:
    return request.url.host


@dataclass
class RateLimitTransport(httpx.BaseTransport):
    """Waits for a permit before each request, and raises `RateLimited` if none comes in `max_wait`.

    After a 429 with Retry-After, every caller with the same key waits that long.
    """

    client: Client
    _: KW_ONLY
    policy: str = ""
    key: Callable[[httpx.Request], str] = _host
    priority: str = ""
    max_wait: float = 60.0
    transport: httpx.BaseTransport = field(default_factory=httpx.HTTPTransport)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        key, policy = self.key(request), self.policy
        with self.client.acquire(
            key, policy=policy, priority=self.priority, max_wait=self.max_wait
        ):
            response = self.transport.handle_request(request)
            if seconds := retry_after(response.status_code, response.headers):
                with reporting():
                    self.client.back_off(key, seconds, policy=policy)
        return response

    def close(self) -> None:
        self.transport.close()


@dataclass
class AsyncRateLimitTransport(httpx.AsyncBaseTransport):
    """As `RateLimitTransport`, for asyncio."""

    client: AsyncClient
    _: KW_ONLY
    policy: str = ""
    key: Callable[[httpx.Request], str] = _host
    priority: str = ""
    max_wait: float = 60.0
    transport: httpx.AsyncBaseTransport = field(default_factory=httpx.AsyncHTTPTransport)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        key, policy = self.key(request), self.policy
        permit = self.client.acquire(
            key, policy=policy, priority=self.priority, max_wait=self.max_wait
        )
        async with permit:
            response = await self.transport.handle_async_request(request)
            if seconds := retry_after(response.status_code, response.headers):
                with reporting():
                    await self.client.back_off(key, seconds, policy=policy)
        return response

    async def aclose(self) -> None:
        await self.transport.aclose()
