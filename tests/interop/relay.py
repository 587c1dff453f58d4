"""A way to a server that can lose the server's answer, as a failing network does."""

import socket
from contextlib import suppress
from threading import Event, Thread


class Relay:
    def __init__(self, server: str) -> None:
        self.cuts = Event()
        self.callers: list[socket.socket] = []
        listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        Thread(target=self.accept, args=(listener, server), daemon=True).start()

    def cut_at_the_next_answer(self) -> None:
        """The request reaches the server, and then its connection breaks."""
        self.cuts.set()

    def disconnect(self) -> None:
        """Breaks the connections that are open now."""
        for caller in self.callers[:]:
            with suppress(OSError):
                caller.shutdown(socket.SHUT_RDWR)

    def accept(self, listener: socket.socket, server: str) -> None:
        host, port = server.split(":")
        while True:
            caller, _ = listener.accept()
            try:
                callee = socket.create_connection((host, int(port)))
            except OSError:
                caller.close()
                continue
            self.callers.append(caller)
            Thread(target=copy, args=(caller, callee, None), daemon=True).start()
            Thread(target=copy, args=(callee, caller, self.cuts), daemon=True).start()


def copy(source: socket.socket, sink: socket.socket, cuts: Event | None) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            if cuts and cuts.is_set():
                cuts.clear()
                break
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
