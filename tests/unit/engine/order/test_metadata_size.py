"""A task's clocks and notes fit beside its offsets, or the application does not start."""

import random
from datetime import timedelta

import pytest

from tailrace import ConfigError, StreamsBuilder, TimeWindows
from tailrace.coordination.offset_notes import LARGEST_METADATA, is_owing, notes_of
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
def test_the_hooks_that_wait_behind_a_release_fit_too(stepped):
    builder, rng, second = StreamsBuilder(), random.Random(0), timedelta(seconds=1)
    stream = builder.stream("in", key=str, value=str, idle=second)
    counts = stream.group_by_key().windowed_by(TimeWindows(second, grace=timedelta(0))).count(emit="close")
    counts.to_stream().foreach(lambda *_: None)
    for _ in range(40):
        stream.deduplicate(within=10 * second, name=f"firsts-{rng.getrandbits(32):08x}")
    app = stepped(builder, {"statestore.uncommitted.max.bytes": 1})
    for key in "abc":
        app.send("in", key, "v", START_MS - 10**7)
    with disks(Volume(), lambda *_: None):
        worker = app.start()
        app.run_until(lambda: any(map(is_owing, app.cluster.offsets.get("app", {}).values())))
        size = len(app.cluster.offsets["app"]["in", 0].metadata)
        assert size <= largest_metadata(app.blueprint, app.blueprint.subtopologies[0])
        worker.kill()


@pytest.mark.slow
def test_a_topology_that_could_outgrow_the_limit_is_refused_unless_the_brokers_allow_more(stepped):
    app = stepped(many_windows(120))
    with pytest.raises(ConfigError, match=r"too many windows.* Kafka allows 4,096.* offset.metadata.max.bytes"):
        app.start()
    assert app.start({"tailrace.offset.metadata.max.bytes": 16384}).is_alive
