"""Dead letters are processed once each, from where they failed, by real workers on the ports in memory."""

import json
from datetime import timedelta

import pytest

from tailrace import JoinWindows, Processor, Record, StreamsBuilder, TimeWindows, UnavailableError
from tailrace.coordination.administration import AdministrationError, read_plan
from tailrace.letters import PREFIX
from tailrace.ports import AbortNeeded, KafkaTrouble
from tailrace.spec.status import Reason
from tailrace.testing.memory import Killed, MemoryKafka
from tests.harness.letters import Bug, between_commits, dead_letters, order, replay, see_through, standings, states

pytestmark = pytest.mark.slow

SECOND = timedelta(seconds=1)
LETTERS = "app-dead-letters"


def started(stepped, define, records, properties=None, partitions=1):
    """Each record is a key, a value and a time."""
    builder = StreamsBuilder(on_error="dead_letter")
    define(builder)
    app = stepped(builder, properties, partitions)
    for key, value, time in records:
        app.send("in", key, value, time)
    app.start()
    app.settle()
    return app


def summing(bug):
    def define(builder):
        totals = builder.stream("in").map_values(bug).group_by_key().reduce(lambda a, b: a + b, name="totals")
        totals.to_stream().to("out")

    return define


def numbers(count):
    return [(f"k{n % 3}", n, 1000 + n) for n in range(count)]


def totals(app):
    return dict(app.read(value=int))


SUMS_OF_30 = {"k0": 135, "k1": 145, "k2": 155}


def test_a_record_enters_where_it_failed_with_its_own_headers_and_only_once(stepped):
    before, behind = Bug(lambda value: value == 1), Bug(lambda value: value == 2)

    def define(builder):
        records = builder.stream("in").map_values(before)
        records.to("seen")
        records.repartition(name="again").map_values(behind).to("out")

    app = started(stepped, define, [])
    for value in (1, 2, 3):
        app.send("in", "a", value, value, headers=[("trace", b"%d" % value)])
    app.settle()
    before.fix(), behind.fix()

    assert replay(app) == {"replayed": 2}
    assert order(app, wanted=("replayed",)) is None
    assert sorted(app.read("seen")) == sorted(app.read("out")) == [("a", "1"), ("a", "2"), ("a", "3")]
    for message in app.cluster.topics["out"].history:
        assert (message.headers(), message.timestamp()[1]) == ([("trace", message.value())], int(message.value()))
    assert len(app.cluster.topics["in"].history) == len(app.cluster.topics["app-again-repartition"].history) == 3
    assert read_plan(app.config, ports=app.ports).version == 2


@pytest.mark.parametrize("point", ["commit", "offsets sent", "committed"])
@pytest.mark.parametrize("error", [Killed(), AbortNeeded("refused")], ids=["killed", "aborted"])
def test_a_fault_in_the_middle_neither_loses_nor_doubles_a_letter(stepped, point, error):
    bug = Bug()
    app = started(stepped, summing(bug), numbers(30), {"max.poll.records": 2, "commit.interval.ms": 1}, partitions=2)
    if point == "committed" and not isinstance(error, Killed):
        point = "fetch"
    bug.fix()
    order(app)
    app.run_until(lambda: 0 < states(app)["replayed"] < 30)
    worker, struck = app.workers[0], []

    def strike(at, *_):
        if at == point and not struck:
            struck.append(at)
            raise error

    worker.faults.at = strike
    app.run_until(lambda: struck)
    app.start()
    see_through(app)

    assert (states(app), totals(app)) == ({"replayed": 30}, SUMS_OF_30)


def test_a_replay_that_is_stopped_leaves_the_rest_waiting(stepped):
    bug = Bug()
    app = started(stepped, summing(bug), numbers(30), {"max.poll.records": 2, "commit.interval.ms": 1})
    bug.fix()
    number = order(app).number
    with pytest.raises(AdministrationError, match="Another replay"):
        order(app, wanted=("ordered",))
    app.run_until(lambda: states(app)["replayed"] > 0)
    with dead_letters(app) as letters:
        between_commits(app, lambda: letters.close(number))
    stopped = states(app)
    app.send("in", "other", 1, 2000)
    app.settle()

    assert states(app) == stopped
    assert stopped.keys() == {"replayed", "waiting"}
    assert (replay(app), totals(app)) == ({"replayed": 30}, SUMS_OF_30 | {"other": 1})


def test_some_can_be_chosen_now_and_the_others_later_though_the_app_is_stopped(stepped):
    bug = Bug()
    app = started(stepped, summing(bug), numbers(30))
    bug.fix()
    assert replay(app, chosen=lambda letter: letter.key == b"k1") == {"replayed": 10, "waiting": 20}
    assert totals(app) == {"k1": 145}

    app.workers[0].kill(noticed=True)
    order(app)
    app.start()
    see_through(app)
    assert (states(app), totals(app)) == ({"replayed": 30}, SUMS_OF_30)
    assert list(read_plan(app.config, ports=app.ports).replayed.values()) == [
        {0: ((0, standings(app)[-1].letter.id.offset + 1),)}
    ]


def test_a_second_failure_leaves_nothing_but_a_new_letter_with_one_set_of_headers(stepped):
    bug = Bug()

    def define(builder):
        records = builder.stream("in")
        records.group_by_key().count(name="counts").to_stream().to("out")
        records.map_values(bug).to("checked")

    app = started(stepped, define, [("a", 1, 1), ("a", 2, 2), ("a", 3, 3)])
    bug.hits = lambda value: value == 2

    assert replay(app) == {"replayed": 2, "failed again": 1, "waiting": 1}
    assert app.counts() == {"a": 2}
    names = [name for name, _ in app.cluster.topics[LETTERS].history[-1].headers()]
    assert len(names) == len(set(names))
    assert all(name.startswith(PREFIX) for name in names)
    bug.fix()
    assert replay(app) == {"replayed": 3, "failed again": 1}
    assert (app.counts(), app.read("checked")) == ({"a": 3}, [("a", "1"), ("a", "3"), ("a", "2")])


def test_a_letter_waits_for_a_service_that_is_down(stepped):
    outcomes = [ValueError(), UnavailableError("down"), UnavailableError("down")]

    def call(value):
        if outcomes:
            raise outcomes.pop(0)
        return value

    app = started(stepped, summing(call), [("a", 5, 1)])
    assert (replay(app), totals(app)) == ({"replayed": 1}, {"a": 5})


@pytest.mark.parametrize("repartitions", [0, 1, 2])
def test_one_that_is_too_late_for_its_window_is_listed_as_that_behind_any_repartitions(stepped, repartitions):
    bug = Bug(lambda value: value == 0)

    def define(builder):
        records = builder.stream("in").map_values(bug)
        for number in range(repartitions):
            records = records.repartition(name=f"hop-{number}")
        windows = records.group_by_key().windowed_by(TimeWindows(SECOND, grace=SECOND)).count(name="seconds")
        windows.to_stream().map(lambda window, count: (str(window.start), count)).to("out")

    app = started(stepped, define, [("a", 0, 1000), ("a", 1, 9000), ("a", 0, 9001)], partitions=2)
    bug.fix()

    assert replay(app) == replay(app) == {"late": 1, "replayed": 1}
    assert [(each.letter.timestamp[1], each.why) for each in standings(app)] == [
        (1000, "too late for step seconds"),
        (9001, ""),
    ]
    assert app.read(value=int)[-1] == ("9000", 2)


def test_a_late_one_is_found_though_it_is_the_latest_record_of_its_own_partition(stepped):
    bug = Bug(lambda value: value == 0)

    def define(builder):
        grouped = builder.stream("in").map_values(bug).group_by(lambda _key, _value: "all")
        grouped.windowed_by(TimeWindows(SECOND, grace=SECOND)).count(name="seconds")

    app = started(stepped, define, [], partitions=2)
    app.send("in", "a", 0, 1000, partition=0)
    app.send("in", "b", 1, 9000, partition=1)
    app.settle()
    bug.fix()
    assert replay(app) == {"late": 1}


def test_an_old_row_does_not_overwrite_a_newer_one_or_a_delete_whatever_their_times(stepped):
    bug = Bug(lambda value: value < 0)
    rows = [("kept", -1, 5), ("changed", -2, 5), ("deleted", -3, 5), ("changed", 2, 4), ("deleted", None, 4)]
    app = started(stepped, lambda b: b.table("in", name="rows").map_values(bug).to_stream().to("out"), rows)
    bug.fix()

    assert replay(app) == {"replayed": 1, "superseded": 2}
    assert totals(app) == {"kept": -1, "changed": 2, "deleted": None}
    assert standings(app)[1].why == "its key has a newer row, at in/0@3"


def test_a_row_under_another_key_is_held_back_since_nothing_tells_whether_it_is_the_newest(stepped):
    bug = Bug()

    def define(builder):
        builder.stream("in").map_values(bug).select_key(lambda _k, _v: "one").to_table(name="last").to_stream().to(
            "out"
        )

    app = started(stepped, define, [("a", 1, 1)])
    bug.fix()
    assert (replay(app), app.read()) == ({"held back": 1}, [])
    assert (replay(app, wanted=("held back",)), app.read()) == ({"replayed": 1}, [("one", "1")])


def test_an_update_goes_on_without_being_counted_again_unless_its_total_has_moved_on(stepped):
    bug = Bug(lambda count: count == 2)

    def define(builder):
        builder.stream("in").group_by_key().count(name="counts", cache=False).to_stream().map_values(bug).to("out")

    app = started(stepped, define, [(key, 1, time) for time, key in enumerate("aabbb", 1)])
    bug.fix()

    assert replay(app) == {"replayed": 1, "superseded": 1}
    assert app.read() == [("a", "1"), ("b", "1"), ("b", "3"), ("a", "2")]


def test_an_update_that_fails_in_a_replay_is_a_letter_of_its_own_and_the_total_keeps_the_record(stepped):
    early, later = Bug(), Bug()

    def define(builder):
        counts = builder.stream("in").map_values(early).group_by_key().count(name="counts")
        counts.to_stream().map_values(later).to("out")

    app = started(stepped, define, [("a", 1, 1)])
    early.fix()
    assert replay(app) == {"failed again": 1, "waiting": 1}
    later.fix()
    assert (replay(app), app.read()) == ({"failed again": 1, "replayed": 1}, [("a", "1")])


class Alarm(Processor):
    def process(self, record):
        if record.key == "a":
            self.context.set_timer(record.key, record.timestamp + 1000)

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, 7, timestamp))


def closed_window(builder):
    windows = builder.stream("in").group_by_key().windowed_by(TimeWindows(SECOND, grace=timedelta(0)))
    return windows.count(name="seconds", emit="close").to_stream().select_key(lambda key, _: f"{key.key}{key.start}")


def held_for_a_table(builder):
    rows = builder.table("rows", name="rows", versioned=60 * SECOND)
    return builder.stream("in").left_join(rows, lambda value, _row: value, grace=SECOND, name="held")


def unmatched(builder):
    windows = JoinWindows(SECOND, grace=timedelta(0))
    return builder.stream("in").left_join(builder.stream("other"), lambda value, _: value, windows, name="pairs")


RELEASES = {
    "window": (closed_window, ("a1000", "1")),
    "timer": (lambda builder: builder.stream("in").process(Alarm, name="alarm"), ("a", "7")),
    "held": (held_for_a_table, ("a", "5")),
    "unmatched-left": (unmatched, ("a", "5")),
}


@pytest.mark.parametrize("kind", RELEASES)
def test_what_time_released_blames_no_record_and_goes_on_from_its_own_step(stepped, kind):
    bug, (results, expected) = Bug(), RELEASES[kind]
    app = started(stepped, lambda b: results(b).map_values(bug).to("out"), [("a", 5, 1500), ("b", 6, 9000)])
    ((letter, state),) = ((each.letter, each.state) for each in standings(app))
    assert (letter.app, letter.kind, letter.topic, letter.offset, state) == ("app", kind, None, None, "waiting")

    assert replay(app) == {"failed again": 1, "waiting": 1}
    bug.fix()
    assert (replay(app), app.read()) == ({"failed again": 1, "replayed": 1}, [expected])


def test_a_letter_that_closes_many_windows_gives_them_in_pieces(stepped):
    bug = Bug(lambda value: value == 0)

    def define(builder):
        windows = builder.stream("in").map_values(bug).group_by_key().windowed_by(TimeWindows(SECOND, grace=SECOND))
        windows.count(name="seconds", emit="close").to_stream().select_key(lambda key, _: key.key).to("out")

    records = [*((f"k{n}", 1, 1000) for n in range(50)), ("x", 0, 5000), ("y", 0, 9000)]
    app = started(stepped, define, records, {"statestore.uncommitted.max.bytes": 2000})
    bug.fix()
    commits = app.workers[0].worker.counters.commit_latency
    before = sum(commits.counts)

    assert replay(app) == {"replayed": 2}
    assert sorted(key for key, _ in app.read()) == sorted([*(f"k{n}" for n in range(50)), "x"])
    assert sum(commits.counts) > before + 2


def test_a_record_behind_a_deduplication_gets_its_own_key_back(stepped):
    bug = Bug()

    def define(builder):
        builder.stream("in").deduplicate(60 * SECOND, by=lambda _key, value: str(value), name="once").map_values(
            bug
        ).to("out")

    app = started(stepped, define, [("a", 1, 1), ("b", 1, 2)])
    bug.fix()
    assert (replay(app), app.read()) == ({"replayed": 2}, [("a", "1")])


def test_letters_from_before_a_reset_are_held_back_since_their_records_have_been_read_again(stepped):
    bug = Bug()
    app = started(stepped, summing(bug), numbers(30))
    between_commits(app, lambda: app.reset("passes over", to="latest", state="keep"))
    assert states(app) == {"waiting": 30}
    bug.fix()
    order(app)
    between_commits(app, lambda: app.reset("goes back", state="keep"))
    app.settle()
    see_through(app)

    assert (replay(app), totals(app)) == ({"held back": 30}, SUMS_OF_30)


def test_letters_that_were_chosen_before_a_reset_are_not_ordered_after_it(stepped):
    app = started(stepped, summing(Bug()), numbers(3))
    with dead_letters(app) as letters:
        chosen = [each.letter.id for each in letters.standings()]
        between_commits(app, lambda: app.reset("while the command asks", state="keep"))
        app.settle()
        with pytest.raises(AdministrationError, match="after the letters were chosen"):
            letters.order(chosen)


@pytest.mark.parametrize("to", ["latest", "processed"])
def test_a_reset_that_reads_nothing_again_does_not_start_a_replay_over(stepped, to):
    bug = Bug()
    app = started(stepped, summing(bug), numbers(30), {"max.poll.records": 2, "commit.interval.ms": 1})
    bug.fix()
    order(app)
    app.run_until(lambda: 0 < states(app)["replayed"] < 30)
    between_commits(app, lambda: app.reset("in the middle", to=to, state="keep"))
    see_through(app)

    assert (replay(app), totals(app)) == ({"replayed": 30}, SUMS_OF_30)


def test_records_go_on_while_the_letters_cannot_be_read(stepped, monkeypatch):
    bug, read_ranges = Bug(), MemoryKafka.read_ranges
    app = started(stepped, summing(bug), [("a", 1, 1)])
    bug.fix()
    order(app)

    def refuse(kafka, ranges, cancelled=None):
        if (LETTERS, 0) in ranges:
            raise KafkaTrouble(Reason.AUTHORIZATION_FAILED, "no Read ACL")
        return read_ranges(kafka, ranges, cancelled)

    with monkeypatch.context() as patch:
        patch.setattr(MemoryKafka, "read_ranges", refuse)
        app.run_until(lambda: any("no Read ACL" in each.message for each in app.workers[0].worker.status().problems))
        app.send("in", "a", 10, 2)
        app.run_until(lambda: totals(app) == {"a": 10})
    see_through(app)
    assert totals(app) == {"a": 11}


def old_letter(first_frame, offset):
    """As release 0.1.0 wrote them."""
    trace = (
        f'Traceback (most recent call last):\n  File "/site-packages/tailrace/{first_frame}", line 1, in f\nValueError'
    )
    about = {"exception": "ValueError", "message": "", "stacktrace": trace, "topic": "in", "partition": 0}
    return [(PREFIX + name, str(text).encode()) for name, text in (about | {"offset": offset}).items()]


@pytest.mark.parametrize(("named", "state"), [(False, "replayed"), (True, "held back")])
def test_of_the_last_releases_letters_the_input_records_are_replayed_once_unless_they_may_be_anothers(
    stepped, named, state
):
    properties = {"errors.dead.letter.queue.topic.name": LETTERS} if named else {}
    app = started(stepped, summing(lambda value: value), [("a", 1, 1)], properties)
    for frame, offset in [("engine/tasks/task.py", 7), ("engine/tasks/task.py", 7), ("processors/step.py", 8)]:
        app.send(LETTERS, "a", json.dumps(10), 5, headers=old_letter(frame, offset))
    app.send(
        LETTERS, "a", 100, 5, headers=[*old_letter("engine/tasks/task.py", 9), (f"{PREFIX}tailrace.app", b"other")]
    )

    assert replay(app) == {state: 1, "duplicate": 1, "unfit": 1}
    assert totals(app) == {"a": 1 if named else 11}
