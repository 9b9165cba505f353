"""Whether the records in a topic that has gained partitions lie where their keys now go."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import closing

from tailrace.partitioner import partition_of
from tailrace.ports import Kafka

_KEYS = 200
_RECORDS = 20_000
_PARTITIONERS: tuple[Callable[[bytes, int], int], ...] = (partition_of, lambda key, count: zlib.crc32(key) % count)


def may_have_moved(kafka: Kafka, topic: str, ranges: Mapping[int, tuple[int, int]], counts: range) -> bool:
    """From the first keys in each partition's range. `counts` are those that the topic may have had, the present last.

    Keys that neither Java's partitioner nor librdkafka's would have put there may be anywhere.
    """
    placed = [(key, number) for number, span in ranges.items() for key in _first_keys(kafka, topic, number, span)]
    fitting = [
        place for place in _PARTITIONERS if all(any(place(key, n) == number for n in counts) for key, number in placed)
    ]
    return not fitting or any(place(key, counts[-1]) != number for place in fitting for key, number in placed)


def _first_keys(kafka: Kafka, topic: str, number: int, span: tuple[int, int]) -> set[bytes]:
    keys: set[bytes] = set()
    with closing(kafka.read_ranges({(topic, number): span})) as messages:
        for count, message in enumerate(messages):
            if count == _RECORDS or len(keys) == _KEYS:
                break
            keys.update(filter(None, [message.key()]))
    return keys
