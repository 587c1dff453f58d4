"""WSGI middleware that asks limiterd before each request.

With Flask: `app.wsgi_app = RateLimit(app.wsgi_app, ...)`. A gRPC channel does not survive a fork,
so make it in each worker.
"""

import logging
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import grpc

from limiter.v1.limiter_pb2 import AllowRequest, AllowResponse
from limiter.v1.limiter_pb2_grpc import LimiterStub

DEADLINE_SEC = 0.25
NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
CHANNEL_OPTIONS = [
    # Spreads calls over all the addresses that a name has.
    ("grpc.lb_policy_name", "round_robin"),
    # Left alone, gRPC can take two minutes to notice that a daemon is back.
    ("grpc.max_reconnect_backoff_ms", 1000),
]


class RateLimit:
    """Limits each `key`. When no daemon answers, it serves everyone if `fail_open`, else nobody."""

    def __init__(
        self,
        app: WSGIApplication,
        addresses: Sequence[str],
        key: Callable[[WSGIEnvironment], str],
        fail_open: bool,
    ) -> None:
        self.app, self.key, self.fail_open = app, key, fail_open
        self.daemons = [LimiterStub(grpc.insecure_channel(it, CHANNEL_OPTIONS)) for it in addresses]
        self.last_to_answer = 0

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        try:
            answer = self.ask(self.key(environ))
        except grpc.RpcError as error:
            # A key that is too long must not be a way round the limit.
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                start_response("400 Bad Request", [])
                return []
            logging.warning("limiterd gave no verdict: %s", error.code())
            if self.fail_open:
                return self.app(environ, start_response)
            start_response("503 Service Unavailable", [])
            return []

        limit_headers = list(answer.headers.items())
        if not answer.allowed:
            start_response("429 Too Many Requests", limit_headers)
            return []
        # A pacing strategy gives each request its turn.
        time.sleep(answer.delay_sec)

        def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
            return start_response(status, headers + limit_headers, exc_info)

        return self.app(environ, start)

    def ask(self, key: str) -> AllowResponse:
        """Goes round the daemons twice, since a connection may have broken while it was idle."""
        # The id makes all the tries count once.
        request = AllowRequest(key=key, request_id=str(uuid.uuid4()), with_headers=True)
        daemon, tries_left = self.last_to_answer, 2 * len(self.daemons)
        while True:
            try:
                answer: AllowResponse = self.daemons[daemon].Allow(request, timeout=DEADLINE_SEC)
            except grpc.RpcError as error:
                daemon, tries_left = (daemon + 1) % len(self.daemons), tries_left - 1
                if tries_left == 0 or error.code() not in NO_ANSWER:
                    raise
            else:
                self.last_to_answer = daemon
                return answer
