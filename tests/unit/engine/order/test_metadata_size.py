"""A task's clocks and notes fit beside its offsets, or the application does not start."""

import random
from datetime import timedelta

import pytest

from tailrace import ConfigError, StreamsBuilder, TimeWindows
from tailrace.coordination.offset_notes import LARGEST_METADATA, notes_of
from tailrace.engine.notes.size import largest_metadata
from tailrace.state.offset_metadata import decode_metadata
from tests.harness.stepped import START_MS
from tests.unit.engine.simulation.disks import Volume, disks


def many_windows(count, *, regroup=False):
    """Each has its own name, size and records, so that its clocks are like no other's."""
    builder, rng = StreamsBuilder(), random.Random(count)
    stream = builder.stream("in", key=str, value=str)
    for number in range(count):
        own = stream.filter(lambda _key, value, number=number: int(value) % count == number)
        grouped = own.group_by(lambda _key, value: value, key=str) if regroup else own.group_by_key()
        windows = TimeWindows(timedelta(milliseconds=rng.randrange(10**5, 10**8)))
        grouped.windowed_by(windows).count(name=f"views-of-{rng.getrandbits(32):08x}")
    return builder


@pytest.mark.slow
@pytest.mark.parametrize(("count", "regroup"), [(80, False), (50, True)])
def test_the_clocks_of_many_steps_are_committed_within_the_limit_and_read_back(stepped, count, regroup):
    app = stepped(many_windows(count, regroup=regroup), partitions=2)
    for number in range(count):
        app.send("in", "k", number, START_MS - 10**10 + number * 98_765_431, partition=0)
    with disks(Volume(), lambda *_: None):
        worker = app.start()
        app.settle()
        committed = app.cluster.offsets["app"]["in", 0]
        assert (
            len(committed.metadata)
            <= largest_metadata(app.blueprint, app.blueprint.subtopologies[0])
            <= LARGEST_METADATA
        )
        marks, ordering = decode_metadata(committed.metadata)[1], notes_of(committed).ordering
        assert (len(ordering.progress) if regroup else sum(name.endswith(" time") for name in marks)) == count

        worker.kill(noticed=True)
        worker.start()
        app.send("in", "k", 0, START_MS - 10**11, partition=0)
        app.settle()
        assert worker.worker.counters.dropped == {"late": 1}
        worker.kill()


@pytest.mark.slow
def test_a_topology_that_could_outgrow_the_limit_is_refused_unless_the_brokers_allow_more(stepped):
    app = stepped(many_windows(120))
    with pytest.raises(ConfigError, match=r"too many windows.* Kafka allows 4,096.* offset.metadata.max.bytes"):
        app.start()
    assert app.start({"tailrace.offset.metadata.max.bytes": 16384}).is_alive
