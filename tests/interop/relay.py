"""A way to a server that can hold back the server's answers, as a failing network does."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread


class Relay:
    def __init__(self, server: str) -> None:
        self.answers_pass = Event()
        self.answers_pass.set()
        listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        Thread(target=self.accept, args=(listener, server), daemon=True).start()

    @contextmanager
    def holding_answers(self) -> Iterator[None]:
        """Requests still reach the server."""
        self.answers_pass.clear()
        yield
        self.answers_pass.set()

    def accept(self, listener: socket.socket, server: str) -> None:
        host, port = server.split(":")
        while True:
            caller, _ = listener.accept()
            try:
                callee = socket.create_connection((host, int(port)))
            except OSError:
                caller.close()
                continue
            Thread(target=copy, args=(caller, callee, None), daemon=True).start()
            Thread(target=copy, args=(callee, caller, self.answers_pass), daemon=True).start()


def copy(source: socket.socket, sink: socket.socket, gate: Event | None) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            if gate:
                gate.wait()
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
