"""Tells when a request to end a transaction may have been sent twice.

If the connection to the transaction's coordinator fails, librdkafka sends the request again. The first copy may still
be on its way, and nothing in it says which transaction it is for, since librdkafka lacks KIP-890. Arriving late, it
would commit or abort part of the next one. So such a producer must never begin another.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

# librdkafka leaves a failure out of its log if it has logged the same one within this time.
_REPEATS_HIDDEN_SECONDS = 30.0


class ResendWatch:
    """librdkafka reports these failures only in its log, so give `hear` to the producer."""

    def __init__(self) -> None:
        self.may_have_resent = False
        self._last_ended_at = float("-inf")

    def hear(self, facility: str, text: str) -> None:
        self.may_have_resent |= facility in ("FAIL", "REQTMOUT") and "TxnCoordinator" in text

    @contextmanager
    def ending(self, producer: Producer) -> Iterator[None]:
        """Goes around a commit or an abort. Afterwards, ask `may_have_resent`.

        A failure since the last one counts too, because it could hide one now. After a long silence it does not, since
        brokers close idle connections.
        """
        if time.monotonic() > self._last_ended_at + _REPEATS_HIDDEN_SECONDS:
            producer.poll(0)
            self.may_have_resent = False
        yield
        producer.poll(0)
        self._last_ended_at = time.monotonic()
