"""What had closed stays closed when the grace grows, as it does when an upgrade or a takeover brings the default."""

from datetime import timedelta

import pytest

from tailrace import JoinWindows, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows, serdes
from tailrace.ports import Committed
from tailrace.state.offset_metadata import encode_metadata, parse_metadata
from tests.harness.driving import ms

SECOND = timedelta(seconds=1)
SHAPES = [TimeWindows, SlidingWindows, SessionWindows]


def joined(window):
    builder = StreamsBuilder()
    builder.stream("in").left_join(builder.stream("right"), lambda left, right: [left, right], window, name="j").to(
        "out"
    )
    return builder


class Upgrade:
    """Runs one topology, and then another on what that left."""

    def __init__(self, stepped):
        self._stepped, self.app, self.worker = stepped, None, None

    def run(self, builder, script):
        old, self.app = self.app, self._stepped(builder)
        if old is not None:
            self.app.cluster = old.cluster
        self.worker = self.app.start()
        for word in script.split():
            topic, _, record = word.rpartition(":")
            key, time = record.split("@")
            self.app.send(topic or "in", key, 1, int(time))
            self.app.settle()
        self.worker.kill()

    def rewrite_marks(self, change):
        offsets = self.app.cluster.offsets["app"]
        for partition, committed in offsets.items():
            if (old := parse_metadata(committed.metadata)) is not None:
                metadata = encode_metadata(old.partition_time, change(old.marks), old.notes)
                offsets[partition] = Committed(committed.offset, metadata)


def as_the_release_left_them(marks):
    return {name: time for name, time in marks.items() if not name.endswith((" lifetime", " grace"))}


@pytest.fixture
def upgrade(stepped):
    return Upgrade(stepped)


def counted(shape, **options):
    builder = StreamsBuilder()
    counts = builder.stream("in").group_by_key().windowed_by(shape).count(name="n", **options)
    counts.to_stream().drop_nulls().map(lambda window, count: (window.key, count), value=serdes.Long).to("out")
    return builder


@pytest.mark.slow
@pytest.mark.parametrize("emit", ["update", "close"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_window_that_the_release_closed_stays_closed(upgrade, shape, emit):
    upgrade.run(counted(shape(SECOND, grace=ms(0)), emit=emit), "a@1500 b@4000")
    upgrade.rewrite_marks(as_the_release_left_them)
    upgrade.run(counted(shape(SECOND), emit=emit), "a@1500 c@9000 b@4000 c@90000")

    assert [key for key, _ in upgrade.app.read()].count("a") == 1
    assert upgrade.app.counts()["b"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "mark"), [(TimeWindows, 2000), (SlidingWindows, 1501), (SessionWindows, 1501)])
@pytest.mark.parametrize("has_given_it", [True, False])
def test_a_window_that_java_gave_is_not_given_again(upgrade, shape, mark, has_given_it):
    upgrade.run(counted(shape(SECOND), emit="close"), "a@1500")
    upgrade.rewrite_marks(lambda _marks: {"n": mark if has_given_it else mark - 1})
    upgrade.run(counted(shape(SECOND), emit="close"), "b@90000")

    assert upgrade.app.counts() == ({} if has_given_it else {"a": 1})


@pytest.mark.slow
@pytest.mark.parametrize("marks", [dict, as_the_release_left_them, lambda _marks: {}], ids=["ours", "0.1.0", "Java"])
def test_a_record_given_alone_is_not_paired_once_the_grace_is_longer(upgrade, marks):
    upgrade.run(joined(JoinWindows(SECOND, grace=ms(0))), "a@1000 b@2500")
    assert upgrade.app.read() == [("a", "[1,null]")]
    upgrade.rewrite_marks(marks)
    upgrade.run(joined(JoinWindows(SECOND)), "right:a@1800 c@9000 right:b@3000 right:a@1900 c@90000")

    assert upgrade.app.read() == [("a", "[1,null]"), ("b", "[1,1]"), ("c", "[1,null]")]
    assert upgrade.worker.worker.counters.dropped == {"late": 2}


def test_a_record_joins_the_stored_sessions_that_a_raised_gap_has_brought_within_reach(upgrade):
    upgrade.run(counted(SessionWindows(ms(2), grace=SECOND), cache=True), "a@100 a@110 a@114")
    upgrade.run(counted(SessionWindows(ms(5), grace=SECOND), cache=True), "a@100 a@114")

    assert upgrade.app.counts()["a"] == 3
