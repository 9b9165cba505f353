"""Whether the records in a topic that has gained partitions lie where their keys now go."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import closing

from confluent_kafka import murmur2

from tailrace.kafka.clients import Clients
from tailrace.kafka.sampling import read_ranges

_KEYS = 200
_RECORDS = 20_000
_PARTITIONERS: tuple[Callable[[bytes, int], int], ...] = (murmur2, lambda key, count: zlib.crc32(key) % count)


def may_have_moved(clients: Clients, topic: str, ranges: Mapping[int, tuple[int, int]], counts: range) -> bool:
    """From the first keys in each partition's range. `counts` are those that the topic may have had, the present last.

    Keys that neither Java's partitioner nor librdkafka's would have put there may be anywhere.
    """
    placed = [(key, number) for number, span in ranges.items() for key in _first_keys(clients, topic, number, span)]
    fitting = [
        place for place in _PARTITIONERS if all(any(place(key, n) == number for n in counts) for key, number in placed)
    ]
    return not fitting or any(place(key, counts[-1]) != number for place in fitting for key, number in placed)


def _first_keys(clients: Clients, topic: str, number: int, span: tuple[int, int]) -> set[bytes]:
    keys: set[bytes] = set()
    with closing(read_ranges(clients, {(topic, number): span})) as messages:
        for count, message in enumerate(messages):
            if count == _RECORDS or len(keys) == _KEYS:
                break
            keys.update(filter(None, [message.key()]))
    return keys
