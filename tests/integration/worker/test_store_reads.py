"""`Application.store`, where two instances each run one partition of every store."""

import time
from datetime import timedelta

import pytest

from tailrace import NotLocalError, Processor, StreamsBuilder, Windowed, stores
from tailrace.partitioner import partition_of
from tests.harness.waiting import wait_until
from tests.integration.worker.counting import contents, tasks

HOUR = timedelta(hours=1)
NOW = int(time.time()) // 3600 * 3_600_000
KEYS = {partition_of(key.encode(), 2): key for key in "abcdef"}
ABSENT = {partition_of(key.encode(), 2): key for key in "uvwxyz"}


class Keep(Processor):
    def process(self, record):
        self.context.store("plain").put(record.key, 1)
        self.context.store("windows").put(record.key, 1, NOW)
        self.context.store("sessions").put(Windowed(record.key, NOW, NOW), 1)
        self.context.store("versions").put(record.key, 1, NOW)


def two_instances(kafka, instances, builder, source, store):
    """By the partition of `store` that each runs. Each has one key."""
    kafka.produce(source, [(key, "1", NOW) for key in KEYS.values()])
    both = {name: instances(builder, {"application.server": name}, disk=name[0]) for name in ("a:1", "b:2")}

    def shared_out():
        assert all(instance.status().settled and tasks(instance) for instance in both.values())
        held = {tuple(dict(each.store(store, local=True).all())): (name, each) for name, each in both.items()}
        return [held[(KEYS[partition],)] for partition in (0, 1)]

    return wait_until(shared_out, "each instance to hold one key", ignoring=(Exception,))


def owners(read):
    with pytest.raises(NotLocalError) as raised:
        read()
    return raised.value.owners


def test_no_read_of_any_kind_of_store_passes_a_part_off_as_the_whole(kafka, instances):
    source, builder = kafka.create_topic(partitions=2), StreamsBuilder()
    kinds = [stores.key_value("plain"), stores.window("windows", HOUR), stores.session("sessions")]
    builder.stream(source).process(Keep, stores=[*kinds, stores.versioned("versions", HOUR)])
    (_, here), (address, there) = two_instances(kafka, instances, builder, source, "plain")
    plain, windows, sessions, versions = map(here.store, ("plain", "windows", "sessions", "versions"))
    mine, theirs = KEYS[0], KEYS[1]

    assert (plain.get(mine), windows.get(mine, NOW), versions.get(mine).value) == (1, 1, 1)
    with pytest.raises(NotLocalError, match=f"store plain: the key .* partition 1 is at {address}. Ask there"):
        plain.get(theirs)
    reads = [
        lambda: plain.get(ABSENT[0]),  # a processor may store any key in any partition
        plain.all,
        plain.approximate_count,
        lambda: plain.range(mine, mine),
        lambda: plain.prefix(mine),
        lambda: windows.get(theirs, NOW),
        lambda: windows.fetch(theirs),
        windows.all,
        lambda: sessions.fetch(theirs),
        lambda: sessions.find(theirs, NOW, NOW),
        sessions.all,
        lambda: versions.get(theirs),
    ]
    assert [owners(read) for read in reads] == [{1: address}] * len(reads)
    local = here.store("plain", local=True)
    assert (local.get(theirs), local.approximate_count()) == (None, 1)

    there.close()
    assert contents(here, "plain") == {mine: 1, theirs: 1}
    assert plain.get(ABSENT[1]) is None


def test_where_the_application_places_the_keys_their_own_partition_can_call_one_absent(kafka, instances):
    source, builder = kafka.create_topic(partitions=2), StreamsBuilder()
    builder.stream(source).group_by(lambda key, _value: key).count(name="counts")
    (_, here), (address, _) = two_instances(kafka, instances, builder, source, "counts")
    counts = here.store("counts")

    assert (counts.get(KEYS[0]), counts.get(ABSENT[0])) == (1, None)
    assert owners(lambda: counts.get(KEYS[1])) == owners(lambda: counts.get(ABSENT[1])) == {1: address}
