"""A web service that limits each x-user, and serves everyone if limiterd is unreachable."""

import logging
import os
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from limiter.v1.limiter_pb2 import AllowRequest
from limiter.v1.limiter_pb2_grpc import LimiterStub

import grpc

DEADLINE_SEC = 0.25
limiter = LimiterStub(grpc.insecure_channel(os.environ.get("LIMITERD_ADDR", "127.0.0.1:50051")))


def judge(user: str) -> tuple[HTTPStatus, dict[str, str]]:
    try:
        answer = limiter.Allow(AllowRequest(key=user, with_headers=True), timeout=DEADLINE_SEC)
    except grpc.RpcError as error:
        # A key that is too long must not be a way around the limit.
        if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
            return HTTPStatus.BAD_REQUEST, {}
        # This fails open. For a login page, answer 503 here instead.
        logging.warning("serving without a limit: %s", error.code())
        return HTTPStatus.OK, {}
    time.sleep(answer.delay_sec)
    return HTTPStatus.OK if answer.allowed else HTTPStatus.TOO_MANY_REQUESTS, dict(answer.headers)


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
