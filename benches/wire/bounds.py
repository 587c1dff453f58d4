"""How much memory a caller can make the daemon hold, beside the latest release."""

import os
import socket
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from .peers import ALLOW, ENVOY_PATH, envoy_flags
from .raw import field
from .rig import LIMITERD, Server, limiterd

DATA, HEADERS, RESET, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
END_STREAM, END_HEADERS = 1, 4
FRAME_BYTES, FIRST_WINDOW, MIB = 16_384, 65_535, 1 << 20


class Connection(socket.socket):
    """Just enough HTTP/2 to leave a message unfinished, which no library's client will do."""

    def __init__(self, daemon: Server) -> None:
        super().__init__()
        self.settimeout(10)
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connect(("127.0.0.1", daemon.port))
        self.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.put(SETTINGS, 0, 0)
        self.frames = self.makefile("rb")
        # What may still be sent on the latest stream, and under 0 on the whole connection.
        self.windows = {0: FIRST_WINDOW}
        self.stream, self.is_answered, self.stream_window = -1, False, FIRST_WINDOW
        self.take()

    def put(self, kind: int, flags: int, stream: int, payload: bytes = b"") -> None:
        self.sendall(len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload)

    def take(self) -> None:
        head = self.frames.read(9)
        kind, stream = head[3], int.from_bytes(head[5:])
        payload = self.frames.read(int.from_bytes(head[:3]))
        if kind == WINDOW_UPDATE and stream in self.windows:
            self.windows[stream] += int.from_bytes(payload)
        elif kind in (HEADERS, RESET) and stream == self.stream:
            self.is_answered = True
        elif kind == SETTINGS and payload:
            values = {payload[at + 1]: payload[at + 2 : at + 6] for at in range(0, len(payload), 6)}
            self.stream_window = int.from_bytes(values[4])
            self.put(SETTINGS, 1, 0)

    def send_message(self, path: str, message: bytes, is_finished: bool) -> None:
        """Stops early if the daemon refuses it."""
        self.stream, self.is_answered = self.stream + 2, False
        self.windows = {0: self.windows[0], self.stream: self.stream_window}
        self.put(HEADERS, END_HEADERS, self.stream, b"\x83\x86\x04" + field(0, path)[1:])
        length = len(message) + (not is_finished)
        body = memoryview(b"\0" + length.to_bytes(4) + message)
        while body and not self.is_answered:
            if size := min(len(body), FRAME_BYTES, *self.windows.values()):
                self.put(DATA, 0, self.stream, bytes(body[:size]))
                self.windows = {stream: left - size for stream, left in self.windows.items()}
                body = body[size:]
            else:
                self.take()
        if is_finished:
            self.put(DATA, END_STREAM, self.stream)
            while not self.is_answered:
                self.take()


def unfinished(daemon: Server, connections: int, streams: int) -> None:
    with ExitStack() as stack:
        for _ in range(connections):
            connection = stack.enter_context(Connection(daemon))
            for _ in range(streams):
                connection.send_message(ALLOW, bytes(MIB), is_finished=False)


def tiny_items(daemon: Server, path: str, message: bytes) -> None:
    with Connection(daemon) as connection:
        connection.send_message(path, message, is_finished=True)


def bounds() -> None:
    """the peak above idle, under unfinished messages and under 2 MiB of tiny items"""
    names = b"".join(field(2, field(1, f"{it:x}")) for it in range(200_000))
    loads: dict[str, Callable[[Server], None]] = {
        "1,024 unfinished on one connection": partial(unfinished, connections=1, streams=1024),
        "64 unfinished on each of 32": partial(unfinished, connections=32, streams=64),
        "a batch": partial(tiny_items, path=f"{ALLOW}Batch", message=field(1, b"") * 10**6),
        "descriptors": partial(tiny_items, path=ENVOY_PATH, message=field(2, b"") * 10**6),
        "a config": partial(tiny_items, path="/limiter.v1.Limiter/UseStrategy", message=names),
    }
    for name, send in loads.items():
        peaks = []
        for program in (LIMITERD, os.environ["RELEASED_LIMITERD"]):
            with limiterd(envoy_flags(1), program=program) as daemon:
                idle = daemon.memory()
                send(daemon)
                peaks.append((daemon.memory("VmHWM") - idle) / MIB)
        print(f"  {name:44} {peaks[0]:12,.1f} MiB, released {peaks[1]:,.1f}", flush=True)


BENCHMARKS = (bounds,)
