"""Whatever one record or one jump in time releases goes out over several commits, and is the same as in one go."""

from functools import partial

import pytest

from tailrace import JoinWindows, Processor, Record, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows, stores
from tailrace.coordination.offset_notes import is_owing
from tailrace.errors import UnavailableError
from tailrace.state.offset_metadata import decode_metadata
from tests.harness.driving import ms
from tests.harness.stepped import START_MS

KEYS = [f"k{number:02}" for number in range(24)]
T = START_MS - 3_600_000
FOUR_RESULTS = {"statestore.uncommitted.max.bytes": 1900}
WINDOWS = TimeWindows(ms(1000), grace=ms(0))


def source(builder, topic="in", **options):
    return builder.stream(topic, key=str, value=str, **options)


def closed(stream, windows=WINDOWS, name="counts"):
    counts = stream.group_by_key().windowed_by(windows).count(name=name, emit="close")
    return counts.to_stream().map(lambda window, count: (window.key, f"{name} {count}"))


def windows(builder, kind=WINDOWS):
    return closed(source(builder), kind)


def idle_windows(builder):
    return closed(source(builder, idle=ms(100)))


def two_windows_to_one_topic(builder):
    stream = source(builder)
    return closed(stream).merge(closed(stream, TimeWindows(ms(2000), grace=ms(0)), "longer"))


def windows_of_windows(builder):
    counts = source(builder).group_by_key().windowed_by(WINDOWS).count(name="counts", emit="close")
    return counts.suppress(ms(0)).to_stream().map(lambda window, count: (window.key, str(count)))


def joined_windows(builder):
    grouped = source(builder).group_by_key().windowed_by(WINDOWS)
    counts, texts = grouped.count(name="counts", emit="close"), grouped.reduce(max, name="texts", emit="close")
    joined = counts.outer_join(texts, lambda count, text: f"{count} {text}")
    return joined.to_stream().map(lambda window, both: (window.key, both))


def suppress(builder):
    return source(builder).group_by_key().count(name="counts").suppress(ms(1000)).to_stream().map_values(str)


def outer_join(builder):
    left, right = source(builder), source(builder, "side")
    return left.outer_join(right, lambda a, b: f"{a} {b}", JoinWindows(ms(1000), grace=ms(0)), name="pairs")


def join_with_grace(builder):
    table = builder.table("side", key=str, value=str, name="rows", versioned=ms(3_600_000))
    return source(builder).left_join(table, lambda a, b: f"{a} {b}", grace=ms(1000), name="waiting")


def foreign_key(builder):
    left, right = (builder.table(topic, key=str, value=str, name=f"{topic}-rows") for topic in ("in", "side"))
    return left.join(right, lambda _a, b: b, on=lambda _key, _value: "last", name="joined", value=str).to_stream()


def expiry(builder):
    rows = builder.table("in", key=str, value=str, ttl=ms(1000), name="rows").to_stream()
    return rows.filter(lambda _key, value: value is None).map(lambda key, _value: (key, "expired"))


class Timeouts(Processor):
    def process(self, record):
        self.context.set_timer(record.key, record.timestamp + 1000)

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, f"timed out by {self.context.stream_time}", timestamp))


def timers(builder):
    return source(builder).process(Timeouts, name="timeouts")


class Tally(Processor):
    def process(self, record):
        tally = self.context.store("tally")
        self.context.forward(record.replace(value=str(seen := tally.get("seen") or 0)))
        tally.put("seen", seen + 1)


def timers_between_users_of_one_store(builder):
    before = source(builder).process_values(Tally, stores=[stores.key_value("tally", value=int)])
    return before.process_values(Timeouts, name="timeouts").process_values(Tally, stores=["tally"])


class Sourced(Processor):
    def process(self, record):
        self.context.forward(record.replace(value=f"{self.context.source} at {self.context.stream_time}"))


def windows_and_a_processor(builder):
    return windows(builder).process(Sourced)


def windows_in_batches(builder):
    return closed(source(builder).map_batch(list, size=3)).map_batch(list, size=3)


RELEASES = {
    "sessions": partial(windows, kind=SessionWindows(ms(1000), grace=ms(0))),
    "sliding_windows": partial(windows, kind=SlidingWindows(ms(1000), grace=ms(0))),
} | {
    define.__name__: define
    for define in (
        *(windows, idle_windows, two_windows_to_one_topic, windows_of_windows, windows_and_a_processor),
        *(windows_in_batches, suppress, outer_join, join_with_grace, foreign_key, expiry, timers),
        *(joined_windows, timers_between_users_of_one_store),
    )
}


def start(stepped, define, properties=None, *, on_error="fail", each=lambda _key, _value: None):
    """All the keys at one time, and then a record that is far later."""
    builder = StreamsBuilder(on_error=on_error)
    define(builder).peek(each).to("out", key=str, value=str)
    app = stepped(builder, {"session.timeout.ms": 1000, "heartbeat.interval.ms": 100} | (properties or {}))
    for key in KEYS:
        app.send("in", key, "v", T)
    app.start()
    app.settle()
    if define is foreign_key:
        app.send("side", "last", "update", T + 600_000, headers=[("trace", b"1")])
    elif define is not idle_windows:
        if define is outer_join:  # its own pair comes after those that it lets go alone
            app.send("side", "last", "partner", T + 900)
            app.settle()
        app.send("in", "last", "v", T + (1500 if define is outer_join else 600_000))
    return app


def owes(app):
    return any(map(is_owing, app.cluster.offsets["app"].values()))


def results(app):
    app.run_until(lambda: len(app.read()) >= len(KEYS) - 1 and not owes(app))
    app.settle()
    return [(m.key(), m.value(), m.timestamp(), m.headers()) for m in app.cluster.topics["out"].history]


def nothing(_app):
    pass


def kill_and_lose_the_disk(app):
    app.workers[-1].kill(noticed=True)
    app.start()


def hand_over(app):
    app.workers[-1].stop()
    app.start()


@pytest.mark.parametrize(
    "fault", [nothing, *(pytest.param(f, marks=pytest.mark.slow) for f in (kill_and_lose_the_disk, hand_over))]
)
@pytest.mark.parametrize("define", RELEASES.values(), ids=RELEASES)
def test_pieces_give_what_one_go_does(stepped, define, fault):
    app = start(stepped, define, FOUR_RESULTS)
    app.run_until(lambda: owes(app))
    assert len(app.read()) < len(KEYS) / 2
    fault(app)
    assert results(app) == results(start(stepped, define))


def upgrade(app, define):
    """To a topology with one more step that has hooks and a store."""
    builder = StreamsBuilder()
    given = define(builder)
    given.process_values(Timeouts, name="added")
    given.to("out", key=str, value=str)
    app.start(topology=builder.build())


def reset(app, _define):
    app.reset("again", state="keep")
    app.start()


@pytest.mark.slow
@pytest.mark.parametrize("change", [upgrade, reset])
@pytest.mark.parametrize("define", [windows, RELEASES["sessions"], suppress, timers, expiry, foreign_key])
def test_a_release_is_finished_after_an_upgrade_or_a_reset_that_keeps_the_state(stepped, define, change):
    app = start(stepped, define, FOUR_RESULTS)
    app.run_until(lambda: owes(app))
    app.workers[0].stop()
    app.run_until(lambda: app.workers[0].session is None)
    assert owes(app)
    change(app, define)
    assert results(app)[: len(KEYS)] == results(start(stepped, define))[: len(KEYS)]


@pytest.mark.slow
@pytest.mark.parametrize("names", [["added", "first", "second"], ["second", "first"]], ids=" ".join)
def test_idle_time_reaches_each_clock_once_though_an_upgrade_moves_the_steps(stepped, names):
    def define(names, builder):
        stream = source(builder, idle=ms(100))
        for name in names:
            closed(stream, name=name).to("out", key=str, value=str)
        return builder

    app = stepped(define(["first", "second"], StreamsBuilder()), FOUR_RESULTS)
    for key in KEYS:
        app.send("in", key, "v", T)
    app.start()
    app.run_until(lambda: owes(app))
    app.workers[0].stop()
    app.run_until(lambda: app.workers[0].session is None)

    def first_is_ahead_by():
        _, clocks = decode_metadata(app.cluster.offsets["app"]["in", 0].metadata)
        return clocks["first time"] - clocks["second time"]

    assert first_is_ahead_by() > 0
    app.start(topology=define(names, StreamsBuilder()).build())
    app.run_until(lambda: len(app.read()) == 2 * len(KEYS) and not owes(app))
    assert first_is_ahead_by() == 0


@pytest.mark.slow
@pytest.mark.parametrize("define", [windows, suppress, RELEASES["sessions"], two_windows_to_one_topic])
def test_on_error_leaves_out_only_the_result_that_fails(stepped, define):
    def check(key, _value):
        if key in ("k01", "k13", "k14"):
            raise ValueError(key)

    pieces, whole = (start(stepped, define, each, on_error="dead_letter", each=check) for each in (FOUR_RESULTS, {}))
    for app in pieces, whole:
        app.run_until(lambda app=app: "k23" in dict(app.read()) and not owes(app))
        assert dict(app.read()).keys() == set(KEYS) - {"k01", "k13", "k14"}
    assert pieces.read() == whole.read()
    assert pieces.read("app-dead-letters") == whole.read("app-dead-letters")


def test_a_branch_to_the_same_topic_does_not_overtake_the_release(stepped):
    def define(builder):
        stream = source(builder)
        return closed(stream).merge(stream.filter(lambda key, _value: key == "last"))

    assert [key.decode() for key, *_ in results(start(stepped, define, FOUR_RESULTS))] == [*KEYS, "last"]


def test_a_second_update_from_one_record_does_not_join_one_that_is_owed(stepped):
    def define(builder):
        twice = source(builder).flat_map_values(lambda value: [value, value + "!"])
        return twice.to_table(name="rows", value=str).suppress(ms(1000)).to_stream()

    pieces, whole = (start(stepped, define, each) for each in (FOUR_RESULTS, {}))
    for app in pieces, whole:
        app.settle()
        for key in KEYS:
            app.send("in", key, "w", T + 600_000)
        app.send("in", "k20", "x", T + 700_000)
        app.settle()
    assert results(pieces) == results(whole)
    assert pieces.read().count(("k20", "x")) == 1


def test_closed_windows_expire_as_they_would_have_in_one_go(stepped):
    app = start(stepped, windows, FOUR_RESULTS)
    results(app)
    (managed,) = app.workers[0].session.tasks.held.values()
    assert managed.task.state.stores["counts"].committed.count() == 1


@pytest.mark.slow
def test_a_reader_waits_for_a_writer_that_is_part_way_through(stepped):
    builder = StreamsBuilder()
    regrouped = windows(builder).map(lambda _key, _value: ("all", "")).repartition(value=str)
    closed(regrouped, name="totals").to("out", key=str, value=str)
    app = stepped(builder, FOUR_RESULTS, partitions=2)
    for key in KEYS:
        app.send("in", key, "v", T, partition=0)
    for step in range(1, 4):  # the other writer's own windows would close the reader's
        app.send("in", "other", "v", T + 10_000 * step, partition=1)
    app.send("in", "last", "v", T + 30_000, partition=0)
    app.start()
    assert app.run_until(app.read)[0] == ("all", f"totals {len(KEYS)}")


@pytest.mark.slow
def test_idle_time_does_not_pass_a_writer_that_is_part_way_through(stepped):
    is_down = True

    def call(key, _value):
        if key == "k20" and is_down:
            raise UnavailableError("it is down")

    builder = StreamsBuilder()
    given = closed(source(builder, idle=ms(5000))).peek(call)
    closed(given.map(lambda _key, _value: ("all", "")).repartition(value=str), name="totals").to("out", value=str)
    app = stepped(builder, FOUR_RESULTS | {"tailrace.repartition.ordered": False})
    for key in KEYS:
        app.send("in", key, "v", T)
    app.send("in", "last", "v", T + 600_000)
    app.start()
    until = app.cluster.clock.monotonic() + 12
    app.run_until(lambda: app.cluster.clock.monotonic() > until)
    assert (owes(app), app.read()) == (True, [])
    is_down = False
    assert app.run_until(app.read)[0] == ("all", f"totals {len(KEYS)}")


def test_the_first_release_may_not_run_a_foreign_key_join_even_with_ordering_off(stepped):
    builder = StreamsBuilder()
    foreign_key(builder).to("out", value=str)
    assert stepped(builder, {"tailrace.repartition.ordered": False}).blueprint.lock().plan_version == 2


@pytest.mark.slow
def test_a_record_whose_release_is_cut_short_still_ends_idle_time(stepped):
    builder = StreamsBuilder()
    closed(source(builder, idle=ms(5000)), TimeWindows(ms(60_000), grace=ms(0))).to("out", value=str)
    app = stepped(builder, FOUR_RESULTS)

    def wait(seconds):
        until = app.cluster.clock.monotonic() + seconds
        app.run_until(lambda: app.cluster.clock.monotonic() > until)

    for key in KEYS:
        app.send("in", key, "v", T)
    app.start()
    wait(7)
    app.send("in", "last", "v", T + 119_000)
    wait(4)
    assert list(dict(app.read())) == KEYS


@pytest.mark.slow
@pytest.mark.parametrize("asked_at", [T + 300_000, T + 900_000])
def test_a_readers_other_input_waits_for_an_only_writer_that_is_part_way_through(stepped, asked_at):
    builder = StreamsBuilder()
    counts = windows(builder).repartition(value=str).to_table(name="rows", value=str)
    source(builder, "side").left_join(counts, lambda _question, count: str(count)).to("out", value=str)
    app = stepped(builder, FOUR_RESULTS)
    for key in KEYS:
        app.send("in", key, "v", T)
    app.send("in", "last", "v", T + 600_000)
    app.send("side", KEYS[-1], "?", asked_at)
    app.start()
    assert app.run_until(app.read) == [(KEYS[-1], "counts 1")]
