"""No fetch unpacks more than a few batches of records that are compressed tightly."""

import random
from contextlib import closing

import pytest

from tailrace.config import Config
from tailrace.kafka.supplier import ConfluentKafka
from tailrace.kafka.two_feeds import NARROW
from tests.harness.waiting import wait_until

TIGHT = b"0" * 200_000


@pytest.fixture
def source(kafka):
    settings = {"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap, "tailrace.memory.bytes": "256m"}
    with closing(ConfluentKafka(Config.parse(settings)).source("consumer", ())) as opened:
        yield opened


def write(kafka, topic, values, partition=0):
    producer = kafka.producer({"compression.type": "zstd"})
    for value in values:
        producer.produce(topic, value, partition=partition)
    assert producer.flush(60) == 0


def read(source, count):
    """Each partition's offsets, and the most bytes that one fetch gave."""
    offsets, sizes = {}, [0]

    def has_all():
        runs = source.fetch(1000, 0.05).runs
        for partition, run in runs:
            offsets.setdefault(partition, []).extend(message.offset() for message in run)
        sizes.append(sum(len(message) for _, run in runs for message in run))
        return sum(map(len, offsets.values())) >= count

    wait_until(has_all, interval=0)
    return offsets, max(sizes)


def test_a_tight_backlog_comes_a_little_at_a_time_while_an_ordinary_one_is_fetched_as_usual(kafka, source):
    tight, loose = (kafka.create_topic(), 0), (kafka.create_topic(), 0)
    write(kafka, tight[0], [TIGHT] * 2000)
    write(kafka, loose[0], [random.Random(number).randbytes(2000) for number in range(500)])
    source.add({tight: 0, loose: 0}, {tight: 2000, loose: 500})
    cursor = source.cursors[loose]
    offsets, largest = read(source, 2500)
    assert offsets == {tight: list(range(2000)), loose: list(range(500))}
    assert largest < 100_000_000  # of 400 MB, which would fit in one ordinary fetch
    assert (list(source.narrow.cursors), list(source.wide.cursors)) == ([tight], [loose])
    assert source.cursors[loose] is cursor and cursor.position == 500

    source.restart({tight: 1998, loose: 499})
    assert read(source, 3)[0] == {tight: [1998, 1999], loose: [499]}
    source.remove([tight])
    assert source.narrow is None


def test_a_live_topic_whose_records_turn_tight_moves_over_whole_and_keeps_its_pauses(kafka, source):
    topic = kafka.create_topic(partitions=2)
    first, second = (topic, 0), (topic, 1)
    source.add({first: 0, second: 0}, {first: 0, second: 0})
    write(kafka, topic, [b"small"])
    assert read(source, 1)[0] == {first: [0]} and source.narrow is None
    source.pause(second)
    write(kafka, topic, [b"small"], partition=1)
    for offset in (1, 2):
        write(kafka, topic, [TIGHT])
        assert read(source, 1)[0] == {first: [offset]}
        assert source.narrow.cursors.keys() == {first, second}
    source.refetch([second])
    assert read(source, 1)[0] == {second: [0]}


@pytest.mark.parametrize("is_tight", [True, False])
def test_a_range_is_read_whole_and_with_wide_fetches_only_if_it_is_not_tight(kafka, monkeypatch, is_tight):
    topic, count, opened = kafka.create_topic(partitions=2), 3000, []
    for partition in (0, 1):
        write(kafka, topic, [TIGHT[:5000] if is_tight else b"%d" % number for number in range(count)], partition)
    supplier = ConfluentKafka(Config.parse({"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap}))
    consumer = supplier.clients.consumer
    monkeypatch.setattr(supplier.clients, "consumer", lambda role, own: opened.append(own) or consumer(role, own))
    ranges = {(topic, 0): (0, count), (topic, 1): (5, count - 5)}
    places = [(message.partition(), message.offset()) for message in supplier.read_ranges(ranges)]
    assert sorted(places) == [(number, offset) for (_, number), span in ranges.items() for offset in range(*span)]
    assert [NARROW.items() <= settings.items() for settings in opened] == ([True] if is_tight else [True, False])
