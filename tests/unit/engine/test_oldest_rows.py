"""A backlog joins each key's oldest row where the table's topic cannot tell what the row was."""

from datetime import timedelta
from functools import partial

import pytest

from tailrace import StreamsBuilder
from tailrace.ports import AbortNeeded
from tailrace.testing import TopologyTestDriver
from tailrace.times import DAY_MS
from tests.harness.stepped import START_MS, running

YESTERDAY, TODAY = START_MS - DAY_MS, START_MS - 60_000
HOUR = timedelta(hours=1)
KEYS = [f"k{number}" for number in range(6)]


def table(builder, topic="prices", **options):
    return builder.table(topic, key=str, value=str, **options)


def rekeyed(rows):
    return rows.select_key(lambda key, _price: key.lower(), key=str).to_table(name="rekeyed")


def regrouped(builder):
    groups = table(builder).group_by(lambda key, price: (key.lower(), price), key=str, value=str)
    return groups.reduce(lambda total, price: total + price, lambda total, price: total.replace(price, ""), name="all")


def by_foreign_key(builder):
    return table(builder).join(
        table(builder, "rates"), lambda price, _: price, on=lambda *_: "EUR", value=str, name="fk"
    )


def joined(builder, **options):
    return table(builder, versioned=HOUR).join(table(builder, "stock"), lambda price, _: price, value=str, **options)


TABLES = {
    "plain": table,
    "ttl": lambda builder: table(builder, ttl=HOUR),
    "versioned": lambda builder: table(builder, versioned=HOUR),
    "preloaded and versioned": lambda builder: table(builder, versioned=HOUR, preload=True),
    "derived": lambda builder: table(builder).filter(lambda _key, price: price != "").map_values(str),
    "stored later": lambda builder: table(builder).map_values(str, value=str, name="mapped"),
    "joined": joined,
    "joined and stored": lambda builder: joined(builder, name="both"),
    "by foreign key": by_foreign_key,
    "rekeyed table": lambda builder: rekeyed(table(builder, name="raw").to_stream()),
    "rekeyed stream": lambda builder: rekeyed(builder.stream("prices", key=str, value=str)),
    "regrouped": regrouped,
}
SPELLS_KEYS_ANEW = ("rekeyed table", "rekeyed stream", "regrouped")


def priced(make_table, *, rekey=False, on_error="fail", **join):
    builder = StreamsBuilder(on_error)
    orders = builder.stream("orders", key=str, value=str)
    orders = orders.select_key(lambda key, _order: key, key=str) if rekey else orders
    orders.left_join(make_table(builder), lambda _order, price: str(price), name="priced", **join).to("out", value=str)
    return builder


def load_today(app, spell=str):
    """Each key's second row comes before the next key's first."""
    for number, key in enumerate(KEYS):
        for topic, value, delay in [("prices", "old", 0), ("stock", "some", 0), ("prices", "new", 1)]:
            if topic in app.cluster.topics:
                app.send(topic, spell(key), value, TODAY + 10 * number + delay)
    if "rates" in app.cluster.topics:
        app.send("rates", "EUR", "1", TODAY)


def order_each(app, timestamp):
    for key in KEYS:
        app.send("orders", key, "order", timestamp)


@pytest.mark.parametrize(
    "name", [name if name in ("plain", "regrouped") else pytest.param(name, marks=pytest.mark.slow) for name in TABLES]
)
def test_a_backlog_joins_the_oldest_rows_of_a_table_that_was_loaded_today(stepped, name):
    app = stepped(priced(TABLES[name]), partitions=3)
    load_today(app, str.upper if name in SPELLS_KEYS_ANEW else str)
    order_each(app, YESTERDAY)
    app.start()
    app.settle()
    assert sorted(app.read()) == [(key, "old") for key in KEYS]
    order_each(app, None)
    app.settle()
    assert sorted(app.read()[len(KEYS) :]) == [(key, "new") for key in KEYS]


@pytest.mark.parametrize("name", ["plain", "versioned"])
def test_so_does_a_rekeyed_backlog(stepped, name):
    app = stepped(priced(TABLES[name], rekey=True), partitions=3)
    load_today(app)
    order_each(app, YESTERDAY)
    app.start()
    app.settle()
    assert sorted(app.read()) == [(key, "old") for key in KEYS]


def test_so_does_one_that_waits_out_a_grace(stepped):
    app = stepped(priced(TABLES["versioned"], grace=timedelta(seconds=1)))
    load_today(app)
    order_each(app, YESTERDAY)
    order_each(app, START_MS)
    app.start()
    app.settle()
    assert app.read() == [(key, "old") for key in KEYS]


HISTORY = [("a", "a1", 100), ("a", "a2", 200), ("b", "b1", 300), ("a", None, 400), ("c", "c1", 900)]
ORDERS = [("a", 50), ("b", 60), ("unknown", 70), ("a", 150), ("b", 160), ("a", 250), ("b", 350), ("a", 450)]


@pytest.mark.parametrize("batch", [1, 500])
@pytest.mark.parametrize(
    ("policy", "options", "expected"),
    [
        ("delete", {}, "a1 b1 None a1 None a2 b1 None"),
        ("compact", {}, "a1 b1 None a1 b1 a2 b1 None"),
        ("compact", {"preload": False}, "None None None a1 None a2 b1 None"),
    ],
)
def test_time_stays_strict_wherever_the_topic_can_tell(stepped, policy, options, expected, batch):
    app = stepped(priced(lambda builder: table(builder, **options)), {"max.poll.records": batch})
    app.cluster.topics["prices"].settings["cleanup.policy"] = policy
    for key, price, time in HISTORY:
        app.send("prices", key, price, YESTERDAY + time)
    for key, time in ORDERS:
        app.send("orders", key, "order", YESTERDAY + time)
    app.start()
    app.settle()
    assert [price for _, price in app.read()] == expected.split()


def test_an_abort_and_a_lost_disk_change_nothing_and_later_rows_are_not_joined(stepped, tmp_path):
    app = stepped(priced(table), {"max.poll.records": 1, "commit.interval.ms": 20})
    load_today(app)
    for _ in range(3):
        order_each(app, YESTERDAY)
    app.send("orders", "later", "order", YESTERDAY)
    worker = app.start()

    def abort_once(point):
        if point == "commit" and app.read() and not worker.worker.counters.aborts:
            raise AbortNeeded("once")

    worker.faults.at = abort_once
    app.run_until(lambda: worker.worker.counters.aborts and len(app.read()) > 3)
    worker.kill(noticed=True)
    assert len(app.read()) < 3 * len(KEYS)
    app.send("prices", "later", "too late")
    app.start()
    app.settle()
    assert app.read() == [*[(key, "old") for key in KEYS] * 3, ("later", "None")]

    assert list(tmp_path.glob("**/~oldest"))
    order_each(app, None)
    app.settle()
    assert not list(tmp_path.glob("**/~oldest"))


def test_records_that_come_after_the_first_start_are_no_backlog(stepped):
    app = stepped(priced(TABLES["versioned"]))
    load_today(app)
    worker = app.start()
    app.run_until(lambda: running(worker))
    app.settle()
    worker.kill(noticed=True)
    order_each(app, YESTERDAY)
    app.start()
    app.settle()
    assert app.read() == [(key, "None") for key in KEYS]


def test_a_reset_meets_the_rows_that_compaction_has_left(stepped):
    app = stepped(priced(table), partitions=2)
    app.cluster.topics["prices"].settings["cleanup.policy"] = "compact"
    for key in KEYS:
        app.send("prices", key, "old", YESTERDAY - 1)
    order_each(app, YESTERDAY)
    worker = app.start()
    app.settle()
    for key in KEYS[1:]:
        app.send("prices", key, "new")
    app.settle()
    worker.stop()
    app.run_until(lambda: not worker.is_alive)
    app.cluster.compact()
    app.reset("again")
    worker.start()
    app.run_until(lambda: len(app.read()) == 2 * len(KEYS))
    assert sorted(app.read()[len(KEYS) :]) == [("k0", "old"), *((key, "new") for key in KEYS[1:])]


def test_the_table_itself_gives_each_update_once_and_a_bad_row_fails_once():
    seen = []
    builder = StreamsBuilder("skip")
    rows = builder.stream("prices", key=str).peek(lambda _key, price: seen.append(price)).to_table(name="rows")
    rows.to_stream().to("updates")
    builder.stream("orders", key=str).join(rows, lambda _order, price: price).to("out")
    with TopologyTestDriver(builder) as driver:
        for price, time in [(b"{", 99), (1, 100), (2, 200)]:
            driver.input("prices").write("tea", price, time)
        driver.input("orders").pipe("tea", "order", 5)
        assert [(each.value, each.timestamp) for each in driver.output("out").read()] == [(1, 5)]
        assert [each.value for each in driver.output("updates").read()] == seen == [1, 2]
        assert driver.dropped == {"skipped": 1}


@pytest.mark.parametrize(
    ("name", "is_cleaned", "expected"),
    [
        ("plain", True, "first None last last"),
        pytest.param("versioned", True, "first None last last", marks=pytest.mark.slow),
        pytest.param("joined and stored", True, "first None last last", marks=pytest.mark.slow),
        pytest.param("preloaded", True, "first None last last", marks=pytest.mark.slow),
        pytest.param("repartitioned", True, "first None last last", marks=pytest.mark.slow),
        pytest.param("rekeyed table", True, "first None last last", marks=pytest.mark.slow),
        pytest.param("repartitioned", False, "first None None first", marks=pytest.mark.slow),
        pytest.param("plain", False, "first None None first", marks=pytest.mark.slow),
    ],
)
def test_after_an_outage_a_key_whose_rows_were_compacted_away_unread_still_joins(stepped, name, is_cleaned, expected):
    tables = TABLES | {"preloaded": partial(table, preload=True), "repartitioned": partial(table, repartition=True)}
    app = stepped(priced(tables[name]), {"max.poll.records": 1, "commit.interval.ms": 20}, partitions=2)
    app.cluster.topics["prices"].settings["cleanup.policy"] = "compact"
    for key in ("known", "new") if "stock" in app.cluster.topics else ():
        app.send("stock", key, "some")
    app.send("prices", "known", "first")
    worker = app.start()
    app.settle()
    worker.kill(noticed=True)
    for topic, key, value in [
        ("orders", "known", 0),
        ("orders", "unknown", 1),
        ("orders", "new", 2),
        ("prices", "new", "first"),
        ("orders", "new", 3),
        ("prices", "new", "last"),
        ("prices", "known", "last"),
    ]:
        app.cluster.clock.advance(300_000)
        app.send(topic, key, value)
    if is_cleaned:
        app.cluster.compact()
    worker = app.start()
    app.run_until(lambda: "new" in dict(app.read()))
    worker.kill(noticed=True)
    app.start()
    app.settle()
    in_order = sorted(app.read(), key=lambda result: ["known", "unknown", "new"].index(result[0]))
    assert [price for _, price in in_order] == expected.split()
