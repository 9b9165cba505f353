"""What the reader of an ordered repartition takes, and when."""

from functools import partial

import pytest

from tailrace import StreamsBuilder
from tailrace.coordination import administration
from tailrace.processors.own_headers import ORDER
from tests.harness.stepped import STEP_MS, running
from tests.unit.engine.order.programs import (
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
    values,
    withhold,
)
from tests.unit.engine.order.test_writers import LARGE, LITTLE_MEMORY, SHARE

pytestmark = pytest.mark.slow

OFF = {"tailrace.repartition.ordered": False}
IN_SMALL_STEPS = {"max.poll.records": 3}


def restart(app, properties=None):
    """Every worker is killed, and a new one starts."""
    for worker in app.workers:
        worker.kill(noticed=True)
    return app.start(properties)


def stuck_at_45(stepped):
    """Partition 0's records up to 90 are written. Partition 1 is parked after 45, with 55 to 95 still to write."""
    app = stepped(in_order_taken(), partitions=2)
    send(app, 0, *range(0, 100, 10))
    send(app, 1, *range(5, 50, 10))
    send(app, 1, 46, value="poison")
    send(app, 1, *range(55, 100, 10))
    app.start()
    app.run_until(lambda: len(app.read()) == 10)
    return app


def skip_poison(app):
    administration.skip(app.config, "in", 1, 5, ports=app.ports)


def test_a_backlog_is_taken_in_the_order_of_time_though_a_partition_is_empty(stepped):
    app = stepped(in_order_taken(), IN_SMALL_STEPS, partitions=3)
    send(app, 0, *range(0, 40, 2))
    send(app, 1, 1, 21, 39)
    app.start()
    app.settle()
    assert taken(app) == sorted([*range(0, 40, 2), 1, 21, 39])


def test_one_writers_records_keep_their_order_across_a_restart(stepped):
    app = stuck_at_45(stepped)
    restart(app)
    send(app, 0, 60, 20)
    app.run_until(lambda: len(app.cluster.topics[TOPIC].history) == 17)
    skip_poison(app)
    app.settle()
    assert taken(app) == [*range(0, 95, 5), 60, 20, 95]


def test_records_that_were_taken_ahead_of_a_held_one_are_not_taken_again(stepped):
    app = stuck_at_45(stepped)
    assert unread(app) > 5, "the committed offset is that of a held record, before some that were taken"
    restart(app)
    skip_poison(app)
    app.settle()
    assert taken(app) == list(range(0, 100, 5))


def test_a_record_that_came_after_a_later_one_had_left_is_not_mistaken_for_taken(stepped):
    app = stepped(in_order_taken(), partitions=3)
    send(app, 0, 10, 90)
    send(app, 1, 45)
    send(app, 1, 46, value="poison")
    app.start()
    app.run_until(lambda: taken(app) == [10, 45])
    reader = next(n for n, log in enumerate(app.cluster.topics[TOPIC].logs) if log.end)
    withhold(app, reader, TOPIC)
    send(app, 2, 20)
    app.run_until(lambda: len(app.cluster.topics[TOPIC].history) == 4)
    restart(app)
    app.run_until(lambda: taken(app) == [10, 45, 20])


def test_a_sample_is_not_trusted_while_an_open_transaction_hides_what_it_covers(stepped):
    app = stepped(in_order_taken(), partitions=2)
    app.start()
    app.settle()
    go_on = withhold(app, 1)
    send(app, 0, 10, 30)
    send(app, 1, 20, 40)
    app.run_until(lambda: unread(app) == 2)
    others = app.cluster.take_over("another worker")
    app.send(TOPIC, "all", "aborted", THEN, transaction=others)
    go_on()
    run_for(app, 2)
    assert taken(app) == []
    others.end(commit=False)
    app.settle()
    assert taken(app) == [10, 20, 30, 40]


def test_within_a_worker_a_live_record_leaves_with_the_commit_after_the_one_that_wrote_it(stepped):
    """As without order, although the other writer has always just been given something that it has yet to commit."""
    app = stepped(in_order_taken(), {"commit.interval.ms": 200}, partitions=2)
    worker = app.start()
    app.settle()
    written, commits = [], worker.worker.counters.commits
    for time in range(200):
        send(app, time % 2, time)
        app.step()
        if worker.worker.counters.commits > commits:
            commits = worker.worker.counters.commits
            assert not written or len(app.read()) == written[-1]
            written.append(len(app.cluster.topics[TOPIC].history))
    assert len(written) > 10


def live_latencies(stepped, properties, answer_steps):
    """In steps, for records that come without a break. A request takes `answer_steps`, unless the loop waits for it."""
    app = stepped(in_order_taken(), properties, partitions=3)
    worker = app.start()
    app.settle()
    run_for(app, 1)
    app.cluster.clock.wait = lambda _event, _seconds: worker.run_background()
    latencies = []
    for step in range(60):
        for partition in range(3):
            send(app, partition, 3 * step + partition)
        worker.coordinate()
        if step % answer_steps == 0:
            worker.run_background()
        worker.turn()
        app.cluster.clock.advance(STEP_MS)
        latencies += [step - time // 3 for time in sorted(taken(app)[len(latencies) :])]
    return latencies


@pytest.mark.parametrize("answer_steps", [1, 3, 7])
def test_within_a_worker_order_adds_no_latency_however_slow_requests_are(stepped, answer_steps):
    unordered = live_latencies(stepped, OFF, answer_steps)
    assert len(unordered) > 140
    assert live_latencies(stepped, {}, answer_steps) == unordered


def test_a_record_dated_2099_waits_only_for_its_place(stepped):
    app = stepped(in_order_taken(), IN_SMALL_STEPS, partitions=2)
    send(app, 0, 0, 10)
    app.send("in", "key", 2099, 4_070_908_800_000, partition=0)
    send(app, 0, *range(20, 100, 10))
    send(app, 1, *range(5, 100, 10))
    app.start()
    app.settle()
    assert taken(app) == [0, 5, 10, 2099, *range(15, 100, 5)]


@pytest.mark.parametrize("partitions", [1, 2])
def test_a_table_does_not_get_ahead_of_a_stream_that_was_given_new_keys(stepped, partitions):
    builder = StreamsBuilder()
    prices = builder.table("prices", key=str, value=str, preload=False)
    gathered(builder).join(prices, lambda order, price: f"{order} at {price}", value=str).to("out")
    app = stepped(builder, IN_SMALL_STEPS, partitions)
    for time in range(0, 100, 10):
        app.send("prices", "all", time, THEN + time)
        send(app, time // 10 % partitions, time + 5)
    app.start()
    app.settle()
    assert values(app) == [f"{time + 5} at {time}" for time in range(0, 100, 10)]


def test_a_row_dated_2099_does_not_let_later_rows_overtake_a_stream_whose_writer_then_falls_behind(stepped):
    builder = StreamsBuilder()
    prices = builder.table("prices", key=str, value=str, preload=False)
    gathered(builder).join(prices, lambda order, price: f"{order} at {price}", value=str).to("out")
    for delay in range(12):  # so that the row is fetched at each point between two samples
        app = stepped(builder)
        app.start()
        app.send("prices", "all", "the old price", THEN)
        app.settle()
        run_for(app, delay * STEP_MS / 1000)
        app.send("prices", "other", "any", 4_070_908_800_000)
        app.step()
        go_on = withhold(app, 0)
        app.step()
        app.send("in", "key", "order", app.cluster.clock.wall_ms())
        run_for(app, 1)
        app.send("prices", "all", "the new price", app.cluster.clock.wall_ms())
        run_for(app, 1)
        go_on()
        app.settle()
        assert values(app) == ["order at the old price"]


def test_a_table_that_is_dated_later_lets_no_record_leave_ahead_of_a_writer_that_then_falls_behind(stepped):
    builder = StreamsBuilder()
    prices = builder.table("prices", key=str, value=str, preload=False)
    gathered(builder).left_join(prices, lambda order, _price: order, value=str).to("out")
    app = stepped(builder, partitions=2)
    app.start()
    app.settle()
    app.send("prices", "all", "any", THEN + 9000)
    app.settle()
    go_on = withhold(app, 0)
    send(app, 0, 10)
    send(app, 1, 20)
    run_for(app, 2)
    go_on()
    app.settle()
    assert taken(app) == [10, 20]


def test_a_task_in_the_middle_of_a_chain_holds_back_the_next_for_as_long_as_its_writers_do(stepped):
    builder = StreamsBuilder()
    second = gathered(builder, name="first").select_key(lambda key, _value: key, key=str).repartition(name="all")
    logged(second.merge(gathered(builder, "other", "others")))
    app = stepped(builder, partitions=2)
    app.start()
    app.settle()
    go_on = withhold(app, 0)
    send(app, 0, 10)
    send(app, 0, 20, topic="other")
    send(app, 1, 30, topic="other")
    run_for(app, 3)
    assert taken(app) == []
    go_on()
    app.settle()
    assert taken(app) == [10, 20, 30]


@pytest.mark.parametrize("on_error", ["skip", "dead_letter"])
def test_a_bad_record_is_left_out_wherever_its_offset_lies(stepped, on_error):
    app = stepped(in_order_taken(on_error), partitions=2)
    mine = [("mine", b"1")]
    send(app, 0, 10, 50, headers=mine)
    send(app, 0, 30, value="bad and out of order", headers=mine)
    send(app, 0, 70, headers=mine)
    send(app, 1, 20, headers=mine)
    send(app, 1, 25, value="bad", headers=mine)
    send(app, 1, 60, 40, headers=mine)
    app.start()
    app.settle()
    assert taken(app) == [10, 20, 50, 60, 40, 70]
    assert sum(ORDER in dict(each.headers()) for each in app.cluster.topics[TOPIC].history) == 2
    letters = app.cluster.topics["app-dead-letters"].history if on_error == "dead_letter" else []
    assert [each.value() for each in letters] == [b"bad", b"bad and out of order"] * (on_error == "dead_letter")
    for message in (*letters, *app.cluster.topics["out"].history):
        assert [header for header in message.headers() if not header[0].startswith("__streams")] == mine


def test_a_reader_that_parks_behind_held_records_goes_on_once_its_record_is_skipped(stepped):
    app = stepped(in_order_taken(), partitions=2)
    send(app, 0, 10, 30, 50)
    send(app, 1, 20)
    send(app, 1, 25, value="bad")
    send(app, 1, 40)
    worker = app.start()
    (problem,) = app.run_until(lambda: worker.worker.status().problems)
    app.run_until(lambda: taken(app) == [10, 20])
    restart(app)
    administration.skip(app.config, TOPIC, problem.failure.partition, problem.failure.offset, ports=app.ports)
    app.settle()
    assert taken(app) == [10, 20, 30, 40, 50]


def test_a_records_own_header_is_not_taken_for_its_sort_time(stepped):
    app = stepped(in_order_taken(), partitions=2)
    own = [(ORDER, bytes(8))]
    send(app, 0, 20, headers=own)
    send(app, 1, 10)
    app.start()
    app.settle()
    assert [(each.value(), each.headers()) for each in app.cluster.topics["out"].history] == [
        (b"10", None),
        (b"20", own),
    ]


def test_switching_order_off_in_mid_backlog_loses_and_doubles_nothing(stepped):
    app = stuck_at_45(stepped)
    send(app, 0, 1)  # which is out of order, and so has a header
    app.run_until(lambda: len(app.cluster.topics[TOPIC].history) == 16)
    restart(app, OFF)
    app.run_until(lambda: len(app.read()) == 16)
    skip_poison(app)
    app.settle()
    assert taken(app) == [*range(0, 50, 5), *range(50, 100, 10), 1, *range(55, 100, 10)]
    assert not any(each.headers() for each in app.cluster.topics["out"].history)


def written_without_order(stepped, builder):
    """Both writers are half way, and the reader has taken only their first record. It is slow to start again."""
    app = stepped(builder, partitions=2)
    send(app, 1, 0)
    app.start(OFF)
    app.settle()
    for partition in (0, 1):
        withhold(app, partition, TOPIC)
    send(app, 0, 4000, 2000)
    app.run_until(lambda: unread(app) == 2)
    send(app, 1, 1000)
    app.run_until(lambda: unread(app) == 3)
    app.workers[0].kill(noticed=True)
    send(app, 0, 6000, 8000)
    send(app, 1, 3000, 5000, 7000)
    worker = app.start(IN_SMALL_STEPS)
    worker.faults.withheld |= {
        (topic, n) for topic in app.cluster.topics if topic.endswith("changelog") for n in (0, 1)
    }
    app.run_until(lambda: "0_0" in running(worker))
    run_for(app, 1)
    assert unread(app) == 3, "nothing is added until the reader has noted where those end"
    worker.faults.withheld.clear()
    app.settle()
    return app


def test_records_with_no_sort_times_keep_their_writers_order_and_later_ones_are_sorted(stepped):
    app = written_without_order(stepped, in_order_taken())
    assert taken(app) == [0, 4000, 2000, 1000, 3000, 5000, 6000, 7000, 8000]


def test_records_with_no_sort_times_go_by_their_timestamps_before_a_window(stepped):
    builder = StreamsBuilder()
    by_second(gathered(builder).group_by_key(), "counts").to("out")
    app = written_without_order(stepped, builder)
    assert (dict(app.read()), dropped(app)) == ({str(time): "1" for time in range(0, 9000, 1000)}, 0)


@pytest.mark.parametrize("state", ["keep", "clear"])
def test_a_reset_reads_everything_again_in_order(stepped, state):
    app = stepped(in_order_taken(), IN_SMALL_STEPS, partitions=2)
    send(app, 0, *range(0, 100, 10))
    send(app, 1, 35, 65)
    app.start()
    app.settle()
    app.reset("again", state=state)
    app.run_until(lambda: len(app.read()) == 24)
    assert taken(app) == 2 * sorted([*range(0, 100, 10), 35, 65])


@pytest.mark.parametrize("stays", ["an empty input", "a repartition"])
def test_a_reset_that_keeps_the_state_orders_the_replay_though_an_offset_of_the_writer_stays(stepped, stays):
    builder = StreamsBuilder()
    stream = builder.stream("in", key=str, value=str)
    if stays == "a repartition":
        stream = stream.select_key(lambda _key, value: value, key=str).repartition(name="first")
    else:
        stream = stream.merge(builder.stream("empty", key=str, value=str))
    logged(stream.select_key(lambda _key, _value: "all", key=str).repartition(name="all"))
    app = stepped(builder, partitions=2)
    send(app, 0, *range(0, 40, 2))
    send(app, 1, *range(1, 40, 2))
    app.start()
    app.settle()
    app.reset("again", state="keep")
    app.run_until(lambda: len(app.read()) == 80)
    assert taken(app) == 2 * list(range(40))


def two_in_a_row(builder, **first):
    stream = builder.stream("in", key=str, value=str).select_key(lambda _key, value: value, key=str)
    return (
        stream.repartition(name="first", **first)
        .select_key(lambda _key, _value: "all", key=str)
        .repartition(name="all")
    )


def two_side_by_side(builder):
    even = builder.stream("in", key=str, value=str).select_key(lambda _key, _value: "all", key=str)
    odd = even.filter(lambda _key, value: int(value) % 2 == 1).repartition(name="first")
    return odd.merge(even.filter(lambda _key, value: int(value) % 2 == 0).repartition(name="all"))


@pytest.mark.parametrize(
    ("topology", "partitions", "unread_in"),
    [
        (gathered, 2, "all"),
        (two_in_a_row, 2, "first"),
        (partial(two_in_a_row, partitions=3), 1, "first"),
        (two_side_by_side, 2, "first"),
    ],
    ids=["one", "a chain", "a chain with one first writer", "a merge"],
)
def test_records_that_are_unread_at_a_reset_go_before_the_replay_and_do_not_disorder_it(
    stepped, topology, partitions, unread_in
):
    builder = StreamsBuilder()
    logged(topology(builder))
    app = stepped(builder, IN_SMALL_STEPS, partitions=partitions)
    app.start()
    app.settle()
    topic = f"app-{unread_in}-repartition"
    for partition in range(3):
        withhold(app, partition, topic)
    for time in range(40):
        send(app, time // 3 % partitions, time)
    run_for(app, 3)
    assert unread(app, topic) >= 20
    app.reset("again", state="keep")
    restart(app)
    app.run_until(lambda: len(app.read()) > 1)
    restart(app)
    app.run_until(lambda: len(app.read()) == 80)
    before, replay = taken(app)[:40], taken(app)[40:]
    assert replay == list(range(40))
    # Their own order is kept as far as their first reader.
    assert (before if topology in (gathered, two_side_by_side) else sorted(before)) == replay


def test_a_reader_that_starts_again_does_not_hold_all_that_nobody_paced_while_it_was_stopped(stepped):
    app = stepped(in_order_taken(), LITTLE_MEMORY, partitions=2)
    send(app, 0, 1000)
    worker = app.start()
    app.settle()
    for partition in (0, 1):
        withhold(app, partition, TOPIC)
        send(app, partition, *range(partition, 400, 2), headers=LARGE)
    app.run_until(lambda: unread(app) == 400)
    worker = restart(app)
    held = []

    def has_taken_all():
        tasks = (each.task for each in worker.session.tasks.held.values() if each.task is not None)
        held.extend(len(task._attempt.inputs[TOPIC].unread()) for task in tasks if TOPIC in task.topics)
        return len(app.read()) == 401

    app.run_until(has_taken_all)
    assert max(held) <= 2 * SHARE + 8
    for partition in (0, 1):
        assert [time for time in taken(app)[1:] if time % 2 == partition] == list(range(partition, 400, 2))


def test_after_a_reset_to_the_end_a_writers_records_do_not_overtake_those_that_are_still_unread(stepped):
    app = stepped(in_order_taken(), partitions=2)
    app.start()
    app.settle()
    go_on = [withhold(app, partition, TOPIC) for partition in (0, 1)]
    send(app, 0, 90)
    send(app, 0, 95, value="poison")
    app.run_until(lambda: unread(app) == 1)
    app.reset("onwards", state="keep", to="latest")
    send(app, 0, 30)
    run_for(app, 5)
    for each in go_on:
        each()
    app.settle()
    assert taken(app) == [90, 30]


def test_held_records_are_not_purged(stepped):
    app = stuck_at_45(stepped)
    restart(app, {"repartition.purge.interval.ms": 0})
    app.run_until(lambda: any(log.start > 0 for log in app.cluster.topics[TOPIC].logs))
    restart(app)
    skip_poison(app)
    app.settle()
    assert taken(app) == list(range(0, 100, 5))
