"""Take over a transactional id. That fences whoever had it, and aborts their open transaction."""

import threading
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Producer

from tailrace.kafka.clients import Clients, Listener, introduce
from tailrace.kafka.trouble import PRODUCER_ERRORS, error_of

_FIRST_PATIENCE = 0.05
_TIME_LIMIT = 30.0


def take_over(
    clients: Clients, transactional_id: str, cancelled: threading.Event, listener: Listener | None = None
) -> Producer:
    """Open the one producer that can use `transactional_id` from now on."""
    settings = {
        "transactional.id": transactional_id,
        "transaction.timeout.ms": clients.config.transaction_timeout_ms,
        "linger.ms": 0,
    }
    deadline, patience = time.monotonic() + _TIME_LIMIT, _FIRST_PATIENCE
    while True:
        # The broker says "try again" while it aborts an open transaction, which takes it a few milliseconds, and
        # librdkafka then waits half a second or more. A new producer asks at once.
        producer = clients.producer(settings, listener)
        introduce(producer, f"{clients.config.application_id}-plan")
        try:
            producer.init_transactions(patience)
        except PRODUCER_ERRORS as exception:
            if not error_of(exception).retriable() or time.monotonic() > deadline or cancelled.is_set():
                raise clients.trouble_with(exception, f"open transactional id {transactional_id}") from None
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
