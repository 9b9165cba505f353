import queue
import socket
import threading

import pytest

from tailrace.coordination.peers import PeerWatch
from tailrace.dev.ports import LOOPBACK, free_port


@pytest.fixture
def watching():
    changes = queue.SimpleQueue()
    watch = PeerWatch(LOOPBACK, changes.put)
    thread = threading.Thread(target=watch.run)
    thread.start()
    yield watch, changes
    watch.stop()
    thread.join()


def test_a_peer_is_suspected_only_when_its_connection_closes_and_cannot_be_made_again(watching):
    watch, changes = watching
    with socket.create_server((LOOPBACK, 0)) as peer:
        peer.settimeout(30)
        watch.watch({"never reached": (LOOPBACK, free_port()), "peer": peer.getsockname()})
        peer.accept()[0].close()
        second, _ = peer.accept()
        assert changes.empty()
    second.close()
    assert changes.get(timeout=30) == {"peer"}
    watch.watch({})
    assert changes.get(timeout=30) == set()


def test_a_connection_that_sends_anything_is_closed(watching):
    with socket.create_connection((LOOPBACK, watching[0].port), timeout=30) as connection:
        connection.sendall(b"hello")
        assert connection.recv(1) == b""
