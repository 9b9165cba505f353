"""How the writers of an ordered repartition are paced, and let go the results that they hold."""

from datetime import timedelta

import pytest

from tailrace import StreamsBuilder, TimeWindows
from tailrace.coordination import administration
from tailrace.coordination.offset_notes import notes_of
from tests.unit.engine.order.programs import (
    SECOND,
    THEN,
    TOPIC,
    by_second,
    dropped,
    gathered,
    in_order_taken,
    logged,
    run_for,
    send,
    taken,
    unread,
    withhold,
)

pytestmark = pytest.mark.slow

LITTLE_MEMORY = {"tailrace.memory.bytes": 128 << 20, "max.poll.records": 4}
LARGE = [("padding", bytes(100_000))]
SHARE = 21
"""How many large records are one of two writers' share of 4 MiB."""


def test_a_writer_that_is_ahead_pauses_at_its_share_also_after_a_restart_and_then_goes_on(stepped):
    app = stepped(in_order_taken(), LITTLE_MEMORY, partitions=2)
    send(app, 0, *range(1, 201), headers=LARGE)
    send(app, 1, 0, value="poison")
    worker = app.start()
    app.run_until(lambda: unread(app) >= SHARE)
    for _ in range(2):
        run_for(app, 2)
        assert unread(app) <= SHARE + 4
        worker.kill(noticed=True)
        worker.start()
    app.run_until(lambda: administration.parked(app.config, ports=app.ports))
    administration.skip(app.config, "in", 1, 0, ports=app.ports)
    app.settle()
    assert taken(app) == list(range(1, 201))


def test_writers_whose_records_all_have_one_time_do_not_wait_for_each_other(stepped):
    app = stepped(in_order_taken(), LITTLE_MEMORY, partitions=2)
    for partition in (0, 1):
        send(app, partition, *[7] * 3 * SHARE, headers=LARGE)
    app.start()
    app.settle()
    assert taken(app) == [7] * 6 * SHARE


def test_a_task_that_gets_no_records_moves_on_with_its_writers(stepped):
    """All of the first repartition goes to one task. The last reader waits for the other too."""
    builder = StreamsBuilder()
    logged(gathered(builder, name="first").select_key(lambda key, _value: key, key=str).repartition(name="all"))
    app = stepped(builder, LITTLE_MEMORY, partitions=2)
    send(app, 0, *range(0, 200, 2), headers=LARGE)
    send(app, 1, *range(1, 200, 2), headers=LARGE)
    app.start()
    app.settle()
    assert taken(app) == list(range(200))


def test_a_stream_that_waits_for_a_preloaded_table_from_its_own_writer_does_not_stop_that(stepped):
    builder = StreamsBuilder()
    rows = builder.table("rows", key=str, value=str, preload=True).to_stream()
    table = rows.select_key(lambda _key, _value: "all", key=str).to_table(name="copy")
    mixed = rows.merge(builder.stream("in", key=str, value=str)).select_key(lambda _key, _value: "all", key=str)
    late = gathered(builder, "other", "others").join(table, lambda value, _row: value, value=str)
    logged(late.merge(mixed.repartition(name="all")))
    app = stepped(builder, LITTLE_MEMORY, partitions=2)
    send(app, 0, *range(3 * SHARE), topic="rows", headers=LARGE)
    send(app, 1, 500, topic="other")
    app.start()
    app.settle()
    assert sorted(taken(app)) == [*range(3 * SHARE), 500]


def test_a_foreign_key_join_goes_through_a_backlog_that_paces_both_its_topics(stepped):
    builder = StreamsBuilder()
    orders, prices = (builder.table(topic, key=str, value=str) for topic in ("orders", "prices"))
    orders.join(prices, lambda order, _price: order, on=lambda _key, value: value[-1], value=str).to_stream().to("out")
    app = stepped(builder, LITTLE_MEMORY, partitions=2)
    for number in range(100):
        app.send("prices", number % 10, number, THEN + 2 * number, headers=LARGE)
        app.send("orders", number, number, THEN + 2 * number + 1, headers=LARGE)
    worker = app.start()
    app.settle()
    assert dict(app.read()) == {str(number): str(number) for number in range(100)}
    assert worker.worker.counters.commits < 100, "if its topics waited for each other, each row would take commits"


def summed_seconds(keep=lambda _key, _value: True, **source):
    """Each partition closes its own windows, and a second step counts those that closed for each second."""
    builder = StreamsBuilder()
    first = by_second(
        builder.stream("in", key=str, value=str, **source).filter(keep).group_by_key(), "own", emit="close"
    )
    everyone = first.select_key(lambda _key, _value: "all", key=str).repartition(name="all").group_by_key()
    by_second(everyone, "everyone", **({"emit": "close"} if source else {})).to("out")
    return builder


def test_a_quiet_writer_lets_its_windows_close_once_the_others_have_gone_past_them(stepped):
    app = stepped(summed_seconds(), partitions=2)
    send(app, 0, 100, 1100, 2100, 3100)
    send(app, 1, 200)
    app.start()
    app.run_until(lambda: dict(app.read()) == {"0": "2", "1000": "1", "2000": "1"})
    send(app, 1, 3200)
    send(app, 0, 4100)
    app.run_until(lambda: dict(app.read()).get("3000") == "2")
    assert dropped(app) == 0


def test_a_writer_with_a_backlog_keeps_its_windows_open(stepped):
    app = stepped(summed_seconds(), partitions=2)
    send(app, 1, 200)
    app.start()
    app.settle()
    go_on = withhold(app, 1)
    send(app, 1, 300, 1200)
    send(app, 0, 100, 1100, 2100, 3100)
    run_for(app, 5)
    go_on()
    app.run_until(lambda: dict(app.read()) == {"0": "2", "1000": "2", "2000": "1"})
    assert dropped(app) == 0


def test_a_writer_whose_later_records_are_filtered_out_lets_its_windows_close_while_it_is_busy(stepped):
    app = stepped(summed_seconds(lambda _key, value: value != "ignored"), partitions=2)
    send(app, 0, 100, 1100, 2100)
    send(app, 1, 200)
    app.start()

    def trickle():
        send(app, 1, 2200, value="ignored")
        return dict(app.read()) == {"0": "2", "1000": "1"}

    app.run_until(trickle)


def test_a_window_that_a_writer_has_opened_since_its_commit_is_waited_for_within_a_worker(stepped):
    app = stepped(summed_seconds(lambda _key, value: value != "ignored"), {"commit.interval.ms": 1000}, partitions=2)
    app.start()
    app.settle()
    go_on = withhold(app, 1)
    send(app, 1, 200)
    send(app, 1, 3200, value="ignored")
    send(app, 0, 100, 1100, 2100, 3100)
    app.run_until(lambda: unread(app) == 3)
    go_on()
    app.run_until(lambda: dict(app.read()) == {"0": "2", "1000": "1", "2000": "1"})


def test_a_record_that_closes_two_uncommitted_windows_lets_no_reader_go_past_the_first(stepped):
    builder = StreamsBuilder()
    windows = builder.stream("in", key=str, value=str).group_by_key().windowed_by(TimeWindows(SECOND, grace=SECOND))
    closed = windows.count(name="own", emit="close").to_stream()
    logged(closed.map(lambda window, _n: ("all", str(window.start - THEN)), key=str, value=str).repartition(name="all"))
    app = stepped(builder, {"commit.interval.ms": 2000}, partitions=2)
    app.start()
    app.settle()
    go_on = withhold(app, 1)
    send(app, 1, 200, 1200)
    send(app, 0, 1100, 5000)
    app.run_until(lambda: unread(app) == 1)
    go_on()
    run_for(app, 0.1)
    send(app, 1, 5000)
    app.settle()
    assert taken(app) == [0, 1000, 1000]


def test_a_sparse_writers_windows_are_placed_where_they_became_due(stepped):
    app = stepped(summed_seconds(), {"max.poll.records": 2}, partitions=2)
    send(app, 0, *range(100, 9000, 1000))
    send(app, 1, 200, 8200)
    app.start()
    app.settle()
    assert (dict(app.read()), dropped(app)) == ({str(time): "1" for time in range(0, 8000, 1000)} | {"0": "2"}, 0)


@pytest.mark.parametrize("partitions", [1, 2])
def test_idle_does_not_move_a_reader_past_results_that_its_writer_has_yet_to_let_go(stepped, partitions):
    """The writer's own `idle=` keeps starting again, as it would with each hand-over, though it has no lag."""
    app = stepped(summed_seconds(idle=SECOND), partitions=partitions)
    send(app, 0, 100, 1100)
    worker = app.start()
    app.run_until(lambda: unread(app) == 0 < len(getattr(app.cluster.topics.get(TOPIC), "history", ())))
    (writer,) = (managed.task for id, managed in worker.session.tasks.held.items() if id == (0, 0))
    for _ in range(16):
        writer._attempt.idle.interrupt()
        run_for(app, 0.5)
    app.run_until(lambda: dict(app.read()) == {"0": "1", "1000": "1"})
    assert dropped(app) == 0


def test_a_writer_pauses_though_its_records_are_older_than_the_readers_table(stepped):
    """The reader's last commit says that it has taken everything up to the row's time, which then stops being so."""
    builder = StreamsBuilder()
    prices = builder.table("prices", key=str, value=str, preload=False)
    gathered(builder).left_join(prices, lambda order, _price: order, value=str).to("out")
    app = stepped(builder, LITTLE_MEMORY, partitions=2)
    app.send("prices", "all", 1, THEN + 9000)
    app.start()
    app.settle()
    run_for(app, 2)
    send(app, 1, 0, value="poison")
    send(app, 0, *range(1, 201), headers=LARGE)
    run_for(app, 10)
    assert unread(app) < 4 * SHARE
    administration.skip(app.config, "in", 1, 0, ports=app.ports)
    app.settle()
    assert taken(app) == list(range(1, 201))


def test_an_only_writer_lets_its_results_go_before_the_several_writers_after_it_close_their_windows(stepped):
    builder = StreamsBuilder()
    kept = builder.stream("in", key=str, value=str).filter(lambda _key, value: value != "ignored")
    seconds = by_second(kept.group_by_key(), "own", emit="close").select_key(lambda _key, _value: "all", key=str)
    spread = seconds.repartition(name="spread", partitions=2).group_by_key()
    pairs = spread.windowed_by(TimeWindows(2 * SECOND, grace=timedelta(0))).count(name="pairs", emit="close")
    logged(
        pairs.to_stream().map(lambda _window, count: ("all", str(count)), key=str, value=str).repartition(name="all")
    )
    app = stepped(builder)
    send(app, 0, 100, 1100)
    send(app, 0, 9000, value="ignored")
    app.start()
    run_for(app, 3)
    send(app, 0, 9100)
    app.settle()
    assert (taken(app), dropped(app)) == ([2], 0)


def test_a_writer_promises_no_more_than_a_quiet_repartition_has_let_its_other_input_pass(stepped):
    """Its last sample is older than both records. A reader on another worker would act on the promise."""
    builder = StreamsBuilder()
    merged = gathered(builder, name="first").merge(builder.stream("other", key=str, value=str))
    logged(merged.select_key(lambda _key, _value: "all", key=str).repartition(name="all"))
    app = stepped(builder, {"commit.interval.ms": 10}, partitions=2)
    app.start()
    app.settle()
    run_for(app, 3)
    go_on = withhold(app, 0)
    send(app, 0, 10)
    send(app, 0, 20, topic="other")
    for _ in range(50):
        app.step()
        (progress,) = notes_of(app.cluster.offsets["app"]["other", 0]).ordering.progress.values()
        assert progress.time <= THEN + 10
    go_on()
    app.settle()
    assert taken(app) == [10, 20]
