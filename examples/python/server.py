"""A web service that limits each x-user with the middleware in ratelimit.py."""

import os
from collections.abc import Iterable
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from ratelimit import RateLimit


class ThreadingServer(ThreadingMixIn, WSGIServer):
    """A request that waits for its turn must not hold up the others."""

    daemon_threads = True
    request_queue_size = 128


def hello(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    start_response("200 OK", [("content-type", "text/plain")])
    return [b"hello\n"]


def user(environ: WSGIEnvironment) -> str:
    """A real service takes the user from its own authentication."""
    # WSGI reads a header as Latin-1, and keys are UTF-8.
    header: str = environ.get("HTTP_X_USER", "")
    return header.encode("latin-1").decode(errors="replace") or "anonymous"


if __name__ == "__main__":
    addresses = os.environ.get("LIMITERD_ADDR", "127.0.0.1:50051").split(",")
    # When no daemon answers, serve everyone. A login page should refuse everyone instead.
    app = RateLimit(hello, addresses, user, fail_open=os.environ.get("FAIL_CLOSED") != "1")
    server = make_server("127.0.0.1", int(os.environ.get("PORT", "8080")), app, ThreadingServer)
    print(f"listening on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
