"""Middleware for Flask, Django and any other WSGI application."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Unpack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._client import Client
from ._errors import Error
from ._leases import Lease
from ._web import Headers, HttpRequest, Limit, LimitArguments, Limits, Verdict

__all__ = ["RateLimitMiddleware"]


class RateLimitMiddleware:
    """Asks before each request, and answers 429 if that is denied.

    Give it the fields of one `Limit`, or several `limits`, of which all are counted or none.
    """

    def __init__(
        self,
        app: WSGIApplication,
        *,
        client: Client | None = None,
        limits: Sequence[Limit] | None = None,
        max_wait: float = 0.0,
        **limit: Unpack[LimitArguments],
    ) -> None:
        self.app, self._client = app, client or Client()
        self._limits, self._max_wait = Limits(limits, limit), max_wait

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        asked_at = time.monotonic()
        verdict = self._ask(environ)

        def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None, /) -> Any:
            return start_response(status, [*headers, *verdict.headers.items()], exc_info)

        if refusal := verdict.refusal:
            start(f"{refusal.value} {refusal.phrase}", [("content-length", "0")])
            return []
        with ExitStack() as held:
            for lease in verdict.leases:
                held.enter_context(Lease(self._client, *lease, asked_at))
            if verdict.delay:
                time.sleep(verdict.delay)
            body = self.app(environ, start)
            return _Holding(body, held.pop_all()) if verdict.leases else body

    def _ask(self, environ: WSGIEnvironment) -> Verdict:
        headers = Headers(
            (name.removeprefix("HTTP_").replace("_", "-"), value.encode("latin-1", "replace"))
            for name, value in environ.items()
            if name.startswith(("HTTP_", "CONTENT_"))
        )
        method, path = environ["REQUEST_METHOD"], environ.get("PATH_INFO", "")
        request = HttpRequest(environ, method, path, environ.get("REMOTE_ADDR", ""), headers)
        try:
            if not (asks := self._limits.requests(request)):
                return Verdict()
            batch = self._client.allow_all(asks, max_wait=self._max_wait, with_headers=True)
        except Error as error:
            return Verdict.after(error, self._client.fail_open)
        return Verdict.of(asks, batch)


@dataclass
class _Holding:
    """A body that holds its request's leases until the server closes it."""

    body: Iterable[bytes]
    held: ExitStack

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.body)

    def close(self) -> None:
        with self.held:
            if hasattr(self.body, "close"):
                self.body.close()
