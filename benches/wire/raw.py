"""gRPC calls to any server, from hand-made messages."""

from dataclasses import dataclass
from pathlib import Path

from .rig import Server, find, load, write

CALLS = 150_000


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


@dataclass
class Call:
    server: Server
    path: str
    message: bytes
    secret: str = ""

    def body(self) -> Path:
        return write("body", b"\0" + len(self.message).to_bytes(4) + self.message)

    def h2load(self) -> float:
        """Calls a second, with 8 connections of 16 streams."""
        headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
        if self.secret:
            headers += ["-H", f"authorization: Bearer {self.secret}"]
        shape = f"-n {CALLS} -c 8 -m 16 -d {self.body()} http://{self.server.address}{self.path}"
        report = load(["h2load", *headers, *shape.split()])
        assert int(find(r"(\d+) succeeded", report)) == CALLS, report
        # A gRPC error is an HTTP success too, but it has no body.
        assert int(find(r"\((\d+)\) data", report)) > 7 * CALLS, report
        return float(find(r"([\d.]+) req/s", report))
