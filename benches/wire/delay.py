"""Forwards one loopback port to another, holding each request back.

Usage: delay.py PORT TARGET_PORT MILLISECONDS
"""

import socket
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from select import select


def forward(source: socket.socket, target: socket.socket, delay: float) -> None:
    """What is on its way holds up nothing that comes after it, as on a real network."""
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    on_its_way: deque[tuple[float, bytes]] = deque()
    with suppress(OSError):
        while True:
            wait = on_its_way[0][0] - time.monotonic() if on_its_way else None
            if wait is not None and wait <= 0:
                target.sendall(on_its_way.popleft()[1])
            elif select([source], [], [], wait)[0]:
                if not (data := source.recv(1 << 16)):
                    break
                on_its_way.append((time.monotonic() + delay, data))
        target.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    delay = float(sys.argv[3]) / 1000
    while True:
        near, _ = listener.accept()
        far = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
        threading.Thread(target=forward, args=(near, far, delay), daemon=True).start()
        threading.Thread(target=forward, args=(far, near, 0), daemon=True).start()
