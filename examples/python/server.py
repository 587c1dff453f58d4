"""A web service that limits each x-user, and serves everyone if limiterd is unreachable."""

import logging
import math
import os
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from limiter.v1.limiter_pb2 import AllowRequest, AllowResponse
from limiter.v1.limiter_pb2_grpc import LimiterStub

import grpc

DEADLINE_SEC = 0.25
limiter = LimiterStub(grpc.insecure_channel(os.environ.get("LIMITERD_ADDR", "127.0.0.1:50051")))


def headers(answer: AllowResponse) -> dict[str, str]:
    """Whole seconds round up, so that a client which waits that long is allowed."""
    waiting_helps = answer.HasField("retry_after_sec")
    wait = math.ceil(answer.retry_after_sec if waiting_helps else answer.reset_after_sec)
    fields = {
        "RateLimit-Policy": f'"default";q={answer.limit};w={math.ceil(answer.window_sec)}',
        "RateLimit": f'"default";r={answer.remaining};t={wait}',
    }
    return fields | {"Retry-After": str(wait)} if waiting_helps else fields


def judge(user: str) -> tuple[HTTPStatus, dict[str, str]]:
    try:
        answer = limiter.Allow(AllowRequest(key=user), timeout=DEADLINE_SEC)
    except grpc.RpcError as error:
        # A key that is too long must not be a way around the limit.
        if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
            return HTTPStatus.BAD_REQUEST, {}
        # This fails open. For a login page, answer 503 here instead.
        logging.warning("serving without a limit: %s", error.code())
        return HTTPStatus.OK, {}
    time.sleep(answer.delay_sec)
    return HTTPStatus.OK if answer.allowed else HTTPStatus.TOO_MANY_REQUESTS, headers(answer)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, fields = judge(self.headers.get("x-user", "anonymous"))
        self.send_response(status)
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"hello\n" if status == HTTPStatus.OK else b"")


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Handler)
    print(f"listening on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
