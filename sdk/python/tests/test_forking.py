import os
import socket

from limiterd import Client
from limiterd.testing import daemon


def test_children_work_though_their_parent_is_probing_a_frozen_daemon() -> None:
    with socket.create_server(("127.0.0.1", 0)) as frozen, daemon() as address:
        client = Client([f"127.0.0.1:{frozen.getsockname()[1]}", address])
        for _ in range(8):
            client.charge("parent")
        children = []
        for _ in range(10):
            if not (child := os.fork()):
                try:
                    os._exit(client.charge(str(os.getpid())).used - 1)
                finally:
                    os._exit(1)
            children.append(child)
        assert [os.waitpid(it, 0)[1] for it in children] == [0] * 10
