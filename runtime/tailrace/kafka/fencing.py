"""Take over a transactional id. That fences whoever had it, and aborts their open transaction."""

import threading
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaException, Producer

from tailrace.kafka.clients import Clients
from tailrace.kafka.trouble import KafkaTrouble, denial, error_of, unreachable

_FIRST_PATIENCE = 0.05
_CONNECT_TIMEOUT = 5.0
_TIME_LIMIT = 30.0

QUICK_TO_CONNECT = {"reconnect.backoff.ms": 20}
"""librdkafka waits half of this between a client's first connection and its second."""


def connect(clients: Clients, client: Producer | Consumer, topic: str) -> None:
    """Have a client connected to a real broker, and knowing `topic`, before it is asked to do anything.

    librdkafka drops its bootstrap connection once it has the list of brokers. A request that falls between that
    connection and the next, or that names a topic which it has not met, waits half a second or more for a timer.
    """
    try:
        for _ in range(3):
            if client.list_topics(topic, timeout=_CONNECT_TIMEOUT).orig_broker_id >= 0:
                return
    except KafkaException as exception:
        raise trouble_with(clients, exception, f"look up topic {topic}") from None


def take_over(clients: Clients, transactional_id: str, cancelled: threading.Event) -> Producer:
    """Open the one producer that can use `transactional_id` from now on."""
    settings = {
        **QUICK_TO_CONNECT,
        "transactional.id": transactional_id,
        "transaction.timeout.ms": clients.config.transaction_timeout_ms,
        "linger.ms": 0,
    }
    deadline, patience = time.monotonic() + _TIME_LIMIT, _FIRST_PATIENCE
    while True:
        # The broker says "try again" while it aborts an open transaction, which takes it a few milliseconds, and
        # librdkafka then waits half a second or more. A new producer asks at once.
        producer = clients.producer(settings)
        connect(clients, producer, f"{clients.config.application_id}-plan")
        try:
            producer.init_transactions(patience)
        except KafkaException as exception:
            if not error_of(exception).retriable() or time.monotonic() > deadline or cancelled.is_set():
                raise trouble_with(clients, exception, f"open transactional id {transactional_id}") from None
        else:
            return producer
        del producer  # so that it cannot ask again, and fence its successor
        patience = min(patience * 1.5, 5.0)


def fence(clients: Clients, transactional_ids: Collection[str], cancelled: threading.Event) -> None:
    """Return once none of these can commit any more."""

    def fence_one(transactional_id: str) -> None:
        take_over(clients, transactional_id, cancelled)

    with ThreadPoolExecutor(max_workers=8, thread_name_prefix="tailrace-fence") as pool:
        list(pool.map(fence_one, transactional_ids))


def trouble_with(clients: Clients, exception: KafkaException, doing: str) -> KafkaTrouble:
    error = error_of(exception)
    detail = f"could not {doing}: {error.str()}"
    return denial(error, doing) or clients.trouble() or unreachable(clients.config.bootstrap_servers, detail)
