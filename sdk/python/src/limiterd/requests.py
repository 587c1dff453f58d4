"""An adapter for requests that keeps to another service's limit."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter

from ._client import Client
from ._outgoing import reporting, retry_after

__all__ = ["RateLimitAdapter"]


def _host(request: PreparedRequest) -> str:
    return urlsplit(request.url or "").hostname or ""


class RateLimitAdapter(HTTPAdapter):
    """Waits for a permit before each request, and raises `RateLimited` if none comes in `max_wait`.

    After a 429 with Retry-After, every caller with the same key waits that long.
    """

    def __init__(
        self,
        client: Client,
        *,
        policy: str = "",
        key: Callable[[PreparedRequest], str] = _host,
        priority: str = "",
        max_wait: float = 60.0,
        **adapter: Any,
    ) -> None:
        super().__init__(**adapter)
        self.client, self.policy, self.key = client, policy, key
        self.priority, self.max_wait = priority, max_wait

    def send(self, request: PreparedRequest, *args: Any, **kwargs: Any) -> Response:
        key, policy = self.key(request), self.policy
        with self.client.acquire(
            key, policy=policy, priority=self.priority, max_wait=self.max_wait
        ):
            response = super().send(request, *args, **kwargs)
            if seconds := retry_after(response.status_code, response.headers):
                with reporting():
                    self.client.back_off(key, seconds, policy=policy)
        return response
