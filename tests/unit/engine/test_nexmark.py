"""Each query of the Nexmark example gives what its SQL gives in DuckDB, on real workers with Kafka in memory."""

import json
import runpy
from collections import Counter
from pathlib import Path

import duckdb
import pytest

from tests.harness.stepped import SteppedApp

EXAMPLE = Path(__file__).parents[3] / "examples" / "nexmark"
SECONDS, PER_SECOND, DISORDER_MS = 240, 15, 9_000
STILL_OPEN_MS = 90_000  # a window that ends this near the end of the input may not have closed at every step
TICK_MS = 500

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def events():
    return runpy.run_path(str(EXAMPLE / "generator.py"))["events"](1, SECONDS, PER_SECOND, DISORDER_MS)


@pytest.fixture(scope="module")
def database(events, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        for topic in ("people", "auctions", "bids"):
            file = directory / f"{topic}.json"
            file.write_text(json.dumps([event.value for event in events if event.topic == topic]))
            connection.execute(f"CREATE TABLE {topic} AS FROM read_json(?)", [str(file)])
        connection.execute((EXAMPLE / "queries.sql").read_text())
        yield connection


def send(app, event):
    app.send(event.topic, event.key, json.dumps(event.value), event.value["time"])


def as_a_backlog(app, events):
    for event in events:
        send(app, event)
    app.start()
    app.start()


def live(app, events):
    """Each event is sent when the wall clock reaches its time of arrival."""
    workers, clock = [app.start(), app.start()], app.cluster.clock
    app.run_until(lambda: all(worker.worker.status().settled for worker in workers))
    ahead = clock.wall_ms() - events[0].arrival
    for event in events:
        while event.arrival + ahead > clock.wall_ms():
            app.step()
            clock.advance(TICK_MS)
        send(app, event)


RUNS = {"one partition": (1, as_a_backlog), "live on four": (4, live), "a backlog on four": (4, as_a_backlog)}


@pytest.fixture(scope="module", params=RUNS.values(), ids=RUNS)
def app(request, events, tmp_path_factory):
    partitions, run = request.param
    builder = runpy.run_path(str(EXAMPLE / "nexmark.py"))["builder"]
    app = SteppedApp(tmp_path_factory.mktemp("app"), builder, {"num.standby.replicas": 0}, partitions)
    try:
        run(app, events)
        app.settle()
        yield app
    finally:
        for worker in app.workers:
            worker.kill()


def normal(key, value):
    return key, json.dumps(json.loads(value))


@pytest.mark.parametrize("query", ["q1", "q3", "q4", "q5", "q7", "q8", "q11"])
def test_a_query_equals_its_sql(app, database, events, query):
    given, rows = app.read(query), database.execute(f"FROM {query}").fetchall()
    if query in ("q3", "q4"):  # these are tables, where the last update of each key counts
        given = [(key, value) for key, value in dict(given).items() if value is not None]
    closed_by = events[-1].value["time"] - STILL_OPEN_MS
    results = Counter(normal(key, value) for key, value in given)
    right = Counter(normal(key, value) for key, value, _ in rows)
    due = Counter(normal(key, value) for key, value, end in rows if end <= closed_by)

    assert due.total() >= 5
    assert results - right == Counter(), "wrong, or given twice"
    assert due - results == Counter(), "missing"


def test_nothing_is_dropped_but_the_duplicates_of_q8(app):
    assert {reason for worker in app.workers for reason in worker.worker.counters.dropped} == {"duplicate"}
