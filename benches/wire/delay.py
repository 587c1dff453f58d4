"""Forwards one loopback port to another, holding each request back.

Usage: delay.py PORT TARGET_PORT MILLISECONDS
"""

import socket
import sys
import threading
import time
from contextlib import suppress


def forward(source: socket.socket, target: socket.socket, delay: float) -> None:
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(1 << 16):
            if delay:
                time.sleep(delay)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    delay = float(sys.argv[3]) / 1000
    while True:
        near, _ = listener.accept()
        far = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
        threading.Thread(target=forward, args=(near, far, delay), daemon=True).start()
        threading.Thread(target=forward, args=(far, near, 0), daemon=True).start()
