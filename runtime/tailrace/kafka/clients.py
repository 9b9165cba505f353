"""Open Kafka clients from a Config, and remember why they cannot connect."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tailrace.config import Config, Role
from tailrace.errors import ConfigError
from tailrace.kafka.trouble import (
    BEFORE_FIRST_ANSWER,
    connection_trouble,
    denial,
    error_of,
    ignoring_errors,
    unreachable,
)
from tailrace.ports import KafkaTrouble
from tailrace.spec.status import Reason

IDLE_POLL = 0.2
"""How long to wait for a record that may not come. Waking is most of an idle worker's cost, and confluent-kafka wakes
this often however long it is told to wait."""

Listener = Callable[[str, str], None]
"""Hears the facility and the text of each line that a client logs."""

_Client = TypeVar("_Client")

_SAID_ELSEWHERE = ("FAIL", "FATAL", "GETPID", "TERMINATE", "TXNERR")
_librdkafka_log = logging.getLogger("tailrace.kafka.librdkafka")


def _is_news(record: logging.LogRecord) -> bool:
    """Every client logs every failed connection and transaction. The worker says so once, with the remedy."""
    facility = record.args[0] if isinstance(record.args, tuple) and record.args else None
    return facility not in _SAID_ELSEWHERE or _librdkafka_log.isEnabledFor(logging.DEBUG)


_librdkafka_log.addFilter(_is_news)


class _FailureLog:
    """A client's logger. librdkafka only logs a connection that the peer closes, and reports no error for it."""

    def __init__(self, note_error: Callable[[KafkaError], None], listener: Listener | None) -> None:
        self._note_error, self._listener = note_error, listener

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        _librdkafka_log.log(level, template, facility, client, text)
        if self._listener is not None:
            self._listener(facility, text)
        if facility == "FAIL" and BEFORE_FIRST_ANSWER in text:  # later on, brokers close idle connections
            self._note_error(KafkaError(KafkaError._TRANSPORT, text.split("]: ", 1)[-1]))


def introduce(client: Producer | Consumer | AdminClient, topic: str) -> bool:
    """Have a client reach a broker and learn of a topic now. Left to itself, it waits up to a second for a timer."""
    with ignoring_errors():  # only a short cut, so Kafka gets little time to answer
        for _ in range(3):
            if client.list_topics(topic, timeout=0.3).orig_broker_id >= 0:  # the bootstrap connection is dropped
                return True
    return False


class Clients:
    """A client reports connection errors only while it is polled, which `Admin` does as it waits."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.all_down = False
        self.rejections = 0
        self._trouble: KafkaTrouble | None = None

    def admin(self) -> AdminClient:
        return self._open(AdminClient, "admin", None)

    def producer(self, overrides: Mapping[str, Any] | None = None, listener: Listener | None = None) -> Producer:
        return self._open(Producer, "producer", overrides, listener)

    def consumer(self, role: Role, overrides: Mapping[str, Any] | None = None) -> Consumer:
        return self._open(Consumer, role, overrides)

    def trouble(self) -> KafkaTrouble | None:
        """Why a connection has failed since Kafka last answered."""
        return self._trouble

    def trouble_with(self, exception: Exception, doing: str) -> KafkaTrouble:
        """The likeliest cause of a client's failure."""
        error = error_of(exception)
        detail = f"could not {doing}: {error.str()}"
        return denial(error, doing) or self._trouble or unreachable(self.config.bootstrap_servers, detail)

    def note_answer(self) -> None:
        self._trouble, self.all_down = None, False

    def _open(
        self,
        kind: Callable[[dict[str, Any]], _Client],
        role: Role,
        overrides: Mapping[str, Any] | None,
        listener: Listener | None = None,
    ) -> _Client:
        settings = self.config.client(role)
        logger = _FailureLog(self._note_error, listener)
        settings.update({"logger": logger, "error_cb": self._note_error, **(overrides or {})})
        if "transaction.timeout.ms" in settings and settings.get("message.timeout.ms", 0) > 0:
            # librdkafka refuses a delivery that could outlast its transaction, and Java's usual 120 s would.
            settings["message.timeout.ms"] = min(settings["message.timeout.ms"], settings["transaction.timeout.ms"])
        try:
            return kind(settings)
        except KafkaException as error:
            raise ConfigError(f"Kafka's client does not accept these properties: {error_of(error).str()}") from None

    def _note_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.all_down = True
        found, known = connection_trouble(error, self.config.bootstrap_servers), self._trouble
        self.rejections += found is not None and found.reason == Reason.AUTHENTICATION_FAILED
        # A rejection is followed by plain disconnections, which say less.
        if found is not None and (known is None or known.reason != Reason.AUTHENTICATION_FAILED):
            self._trouble = found
