"""Each task's status says whom it waits for in the end, and why."""

import pytest

from tailrace import StreamsBuilder
from tailrace.coordination import administration
from tailrace.times import DAY_MS
from tests.unit.engine.order.programs import (
    TOPIC,
    gathered,
    in_order_taken,
    logged,
    run_for,
    send,
    taken,
    tasks,
    waits,
    withhold,
)
from tests.unit.engine.order.test_writers import LARGE, LITTLE_MEMORY, SHARE

pytestmark = pytest.mark.slow


def reader_of(app, topic=TOPIC, subtopology=1):
    app.run_until(lambda: topic in app.cluster.topics and app.cluster.topics[topic].history)
    return f"{subtopology}_{app.cluster.topics[topic].history[0].partition()}"


def test_every_task_that_a_parked_writer_holds_up_names_it_and_all_go_on_once_it_does(stepped):
    builder = StreamsBuilder()
    logged(gathered(builder, name="first").select_key(lambda key, _value: key, key=str).repartition(name="all"))
    app = stepped(builder, LITTLE_MEMORY, partitions=2)
    send(app, 0, *range(1, 2 * SHARE), headers=LARGE)
    send(app, 1, 0)
    send(app, 1, 0, value="poison")
    app.start()
    app.start()
    middle = reader_of(app, "app-first-repartition")
    app.run_until(lambda: waits(app) == {"0_0": ("0_1", "parked"), middle: ("0_1", "parked")})
    writer, reader = tasks(app)["0_0"], tasks(app)[middle]
    assert (writer.waiting.paused, reader.waiting.paused, reader.waiting.topic) == (
        True,
        False,
        "app-first-repartition",
    )
    assert DAY_MS / 1000 < reader.event_time_lag_seconds < DAY_MS / 1000 + 60

    administration.skip(app.config, "in", 1, 1, ports=app.ports)
    app.settle()
    run_for(app, 5)
    assert (taken(app), waits(app)) == (list(range(2 * SHARE)), {})
    assert {task.event_time_lag_seconds for task in tasks(app).values()} == {0}


def test_a_writer_names_the_parked_reader_that_it_waits_for(stepped):
    app = stepped(in_order_taken(), LITTLE_MEMORY, partitions=2)
    send(app, 0, 0, value="bad")
    send(app, 0, *range(1, 2 * SHARE), headers=LARGE)
    app.start()
    reader = reader_of(app)
    app.run_until(lambda: waits(app) == {"0_0": (reader, "parked")})


def test_a_writer_behind_an_open_transaction_holds_back_its_readers(stepped):
    app = stepped(in_order_taken(), partitions=2)
    transaction = app.cluster.take_over("upstream")
    send(app, 1, 10, transaction=transaction)
    send(app, 0, 20)
    app.start()
    reader = reader_of(app)
    app.run_until(lambda: waits(app) == {reader: ("0_1", "open_transaction")})
    transaction.end(commit=True)
    app.settle()
    assert taken(app) == [10, 20]


def test_a_writer_is_behind_while_it_commits_and_not_running_once_it_stops(stepped):
    app = stepped(in_order_taken(), {"max.poll.records": 1}, partitions=2)
    send(app, 0, 100_000)
    send(app, 1, *range(2000))
    app.start()
    reader = reader_of(app)
    app.run_until(lambda: waits(app) == {reader: ("0_1", "behind")})
    withhold(app, 1)
    app.run_until(lambda: waits(app) == {reader: ("0_1", "not_running")})
    before = tasks(app)[reader].waiting.seconds
    run_for(app, 5)
    assert tasks(app)[reader].waiting.seconds >= before + 4
