"""The kinds of Kafka client that an application opens, and the settings that each starts from."""

from typing import Literal

Role = Literal["admin", "producer", "consumer", "restore", "global", "member"]

# Prefixes from the most general to the most particular, which wins.
PREFIXES: dict[Role, tuple[str, ...]] = {
    "admin": ("", "admin."),
    "producer": ("", "producer."),
    "consumer": ("", "consumer.", "main.consumer."),
    "restore": ("", "consumer.", "restore.consumer."),
    "global": ("", "consumer.", "global.consumer."),
    "member": ("", "consumer."),
}

_EVERY_CLIENT: dict[str, object] = {
    "allow.auto.create.topics": False,
    "socket.keepalive.enable": True,
    # librdkafka's 10 s would be added to every broker outage.
    "reconnect.backoff.max.ms": 1000,
    "reconnect.backoff.ms": 20,
}

_PRODUCER: dict[str, object] = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "compression.type": "lz4",
    "linger.ms": 20,
    # The pause when the previous transaction is still finishing, which is most commits.
    "retry.backoff.ms": 5,
    # The worker bounds the queue between batches, so that produce() never raises in the middle of a record.
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
}

_CONSUMER: dict[str, object] = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "check.crcs": True,
    # By default a full prefetch queue stops fetching for a whole second.
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
    # A newly assigned or resumed partition waits for the fetch in flight.
    "fetch.wait.max.ms": 50,
    "retry.backoff.ms": 20,
}


def defaults(role: Role, fetch_bytes: int) -> dict[str, object]:
    if role == "admin":
        return dict(_EVERY_CLIENT)
    if role == "producer":
        return _EVERY_CLIENT | _PRODUCER
    # librdkafka counts only payload against its byte limit, and spends some 400 bytes more on each record.
    prefetch = {
        "queued.max.messages.kbytes": fetch_bytes // 2048,
        "queued.min.messages": fetch_bytes // 800,
        "fetch.max.bytes": max(fetch_bytes // 8, 1 << 20),
    }
    return _EVERY_CLIENT | _CONSUMER | prefetch
