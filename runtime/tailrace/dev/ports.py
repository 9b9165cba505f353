"""Ports on the loopback interface."""

import random
import socket

LOOPBACK = "127.0.0.1"

# Below the range that kernels hand to outgoing connections, so a port stays free while its server starts or restarts.
_CANDIDATES = range(15000, 32000)
_handed_out: set[int] = set()


def free_port() -> int:
    """A port that nothing listens on, and that this process has not been given before."""
    while True:
        port = random.SystemRandom().choice(_CANDIDATES)
        if port not in _handed_out and is_free(port):
            _handed_out.add(port)
            return port


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def is_listening(port: int) -> bool:
    try:
        socket.create_connection((LOOPBACK, port), timeout=1).close()
    except OSError:
        return False
    return True
