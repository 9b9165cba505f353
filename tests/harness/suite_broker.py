"""One broker for a whole pytest run, started when the first test asks for it."""

import socket
import threading
from contextlib import suppress

from tailrace.dev.broker import Broker
from tailrace.dev.ports import LOOPBACK
from tests.harness.kafka import TEST_BROKER_PROPERTIES


class SuiteBroker:
    """Lives in pytest's main process, which outlasts the xdist workers, and tells its address to all who connect."""

    def __init__(self):
        self._server = socket.create_server((LOOPBACK, 0))
        self._broker = None
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._server.close()
        if self._broker is not None:
            self._broker.stop()

    def _serve(self):
        answer = None
        with suppress(OSError):
            while True:
                with self._server.accept()[0] as connection:
                    answer = answer or self._start()
                    connection.sendall(answer.encode())

    def _start(self):
        try:
            self._broker = Broker(properties=TEST_BROKER_PROPERTIES)
            return self._broker.start().bootstrap
        except Exception as error:
            return f"The suite's broker did not start: {error}"


def ask_for_bootstrap(port):
    with socket.create_connection((LOOPBACK, port)) as connection, connection.makefile() as reply:
        answer = reply.read()
    assert answer.startswith(LOOPBACK), answer
    return answer
