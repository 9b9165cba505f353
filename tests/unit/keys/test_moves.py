"""State that lies by its producers' spelling, as `repartition=False` leaves it, moves to its keys' own partitions."""

import json
from collections import Counter
from datetime import timedelta

import pytest

from tailrace import JoinWindows, StreamsBuilder, TimeWindows, stores
from tailrace.coordination.offset_notes import is_owing
from tailrace.engine.moves import move, rows
from tailrace.testing.memory.faults import Killed
from tests.harness.foreign import Sku, deploy, plan_of, problems_of, put, sku
from tests.harness.stepped import START_MS

pytestmark = pytest.mark.slow

ITEMS = range(24)
MINUTE, HOUR = 60_000, timedelta(hours=1)
PAST = START_MS - 100 * MINUTE


def by_item(app, topic="out", value=json.loads):
    """Each key's latest value."""
    return {json.loads(key)["item"]: each for key, each in app.read(topic, value)}


def started(stepped, topology, workers=2, **options):
    app = stepped(topology(False), partitions=4, **options)
    for _ in range(workers):
        app.start()
    return app


def send(app, topic, value=1, spellings=("declared",), **options):
    for item in ITEMS:
        for spelling in spellings:
            put(app, topic, sku(item, spelling), value(item) if callable(value) else value, **options)


def obstacle(app):
    return app.run_until(lambda: next((p.message for p in problems_of(app) if p.severity == "error"), None))


def totals(repartition):
    builder = StreamsBuilder()
    grouped = builder.stream("in", key=Sku, repartition=repartition).group_by_key()
    grouped.count(name="counts").to_stream().to("out")
    grouped.reduce(lambda total, value: total + value, name="sums").to_stream().to("sums")
    return builder


@pytest.mark.parametrize("keep_disks", [True, False])
def test_totals_that_two_spellings_had_split_become_one(stepped, keep_disks):
    app = started(stepped, totals)
    send(app, "in", 10, ("declared", "spaced", "sorted"))
    app.settle()
    assert set(by_item(app, value=int.from_bytes).values()) != {3}
    deploy(app, totals(None), keep_disks=keep_disks)
    send(app, "in", 5, ["spaced"])
    app.settle()
    assert by_item(app, value=int.from_bytes) == dict.fromkeys(ITEMS, 4)
    assert by_item(app, "sums") == dict.fromkeys(ITEMS, 35)
    assert plan_of(app).version == 2


@pytest.mark.parametrize("commits", range(3))
def test_a_move_whose_worker_is_killed_half_way_is_finished_by_another(stepped, monkeypatch, commits):
    app = started(stepped, totals)
    send(app, "in", 10, ("declared", "spaced"))
    app.settle()
    commit, left = move.Move.commit, iter(range(2 * commits, -1, -1))

    def commit_or_die(self, *offsets):
        if self.producer is not None and next(left, None) == 0:
            raise Killed
        commit(self, *offsets)

    monkeypatch.setattr(rows, "ROWS_PER_TRANSACTION", 15)
    monkeypatch.setattr(move.Move, "commit", commit_or_die)
    deploy(app, totals(None))
    send(app, "in", 5)
    app.settle()
    assert [worker.is_alive for worker in app.workers].count(True) == 1
    assert by_item(app, value=int.from_bytes) == dict.fromkeys(ITEMS, 3)
    assert by_item(app, "sums") == dict.fromkeys(ITEMS, 25)


def lists(repartition):
    builder = StreamsBuilder()
    grouped = builder.stream("in", key=Sku, repartition=repartition).group_by_key()
    grouped.aggregate(list, lambda _, value, seen: [*seen, value], name="seen").to_stream().to("out")
    return builder


def test_totals_that_cannot_be_added_up_stop_the_move_before_it_has_changed_anything(stepped):
    app = started(stepped, lists, workers=1)
    send(app, "in", 1, ["declared"], timestamp=PAST)
    send(app, "in", 2, ["spaced"], timestamp=PAST + 1)
    app.settle()
    logged = len(app.cluster.topics["app-seen-changelog"].history)
    deploy(app, lists(None))
    assert "store seen has two rows for one key" in obstacle(app)
    assert len(app.cluster.topics["app-seen-changelog"].history) == logged

    deploy(app, lists(None), {"tailrace.allow.state.loss": True})
    send(app, "in", 3)
    app.settle()
    assert {tuple(seen[-2:]) for seen in by_item(app).values()} == {(2, 3)}


def unlogged(repartition):
    builder = StreamsBuilder()
    grouped = builder.stream("in", key=Sku, repartition=repartition).group_by_key()
    grouped.count(name="counts", changelog=False).to_stream().to("out")
    return builder


def test_a_new_application_has_nothing_to_move_and_warns_of_nothing(stepped):
    app = stepped(unlogged(None), partitions=4)
    send(app, "in")
    app.start()
    app.run_until(lambda: problems_of(app) or len(app.read()) == len(ITEMS))
    assert problems_of(app) == []


class Tally:
    def init(self, context):
        self.context, self.store = context, context.store("tally")

    def process(self, record):
        self.store.put("all", (self.store.get("all") or 0) + 1)


def with_a_processor(repartition):
    builder = StreamsBuilder()
    stream = builder.stream("in", key=Sku, repartition=repartition)
    stream.group_by_key().count(name="counts").to_stream().to("out")
    stream.process_values(Tally, stores.key_value("tally", str, int))
    return builder


@pytest.mark.parametrize(
    ("topology", "cause"), [(unlogged, "store counts has no changelog"), (with_a_processor, "which is a processor's")]
)
def test_rows_that_cannot_follow_their_keys_stop_the_move_and_the_application_can_go_on(stepped, topology, cause):
    app = started(stepped, topology, workers=1)
    send(app, "in")
    app.settle()
    deploy(app, topology(None))
    assert cause in obstacle(app)
    assert "pass repartition=False where the topology reads in" in obstacle(app)
    deploy(app, topology(False))
    send(app, "in")
    app.settle()
    assert by_item(app, value=int.from_bytes) == dict.fromkeys(ITEMS, 2)


def lookups(repartition, **table):
    builder = StreamsBuilder()
    products = builder.table("products", key=Sku, name="products", repartition=repartition, **table)
    orders = builder.stream("orders").select_key(lambda _, item: Sku("north", item), key=Sku)
    orders.left_join(products, lambda _, row: row, name="priced").to("out")
    return builder


def test_a_tables_rows_move_and_so_do_the_records_on_their_way_to_them(stepped):
    app = started(stepped, lookups, workers=1)
    send(app, "products", lambda item: item * 100, timestamp=PAST)
    app.settle()
    for log in app.cluster.topics["products"].logs:
        log.delete_before(log.end)
    deploy(app, lookups(None))
    for item in ITEMS:
        put(app, "app-priced-repartition", sku(item, "sorted"), item, "CRC32")
    app.settle()
    assert Counter(value for _, value in app.read()) == Counter(str(item * 100) for item in ITEMS)


def test_a_versioned_table_moves_with_its_history(stepped):
    app = started(stepped, lambda repartition: lookups(repartition, versioned=10 * HOUR))
    send(app, "products", "old", timestamp=PAST)
    send(app, "products", "new", timestamp=PAST + 2 * MINUTE)
    send(app, "products", None, timestamp=PAST + 4 * MINUTE)
    app.settle()
    deploy(app, lookups(None, versioned=10 * HOUR))
    for minute in (1, 3, 5):
        for item in ITEMS:
            put(app, "orders", None, item, timestamp=PAST + minute * MINUTE)
    app.settle()
    assert Counter(value for _, value in app.read()) == dict.fromkeys(['"old"', '"new"', None], len(ITEMS))


def by_foreign_key(repartition):
    builder = StreamsBuilder()
    stock = builder.table("stock", key=Sku, name="stock", repartition=repartition)
    products = builder.table("products", key=Sku, name="products", repartition=repartition)
    joined = stock.join(products, lambda _, row: row, on=lambda _, item: Sku("north", item), name="joined")
    joined.to_stream().to("out")
    return builder


def test_subscriptions_find_both_of_their_tables_again(stepped):
    app = started(stepped, by_foreign_key)
    send(app, "stock", lambda item: 23 - item, ["spaced"])
    send(app, "products", "old")
    app.settle()
    assert len(by_item(app)) < len(ITEMS)
    deploy(app, by_foreign_key(None))
    send(app, "products", lambda item: item)
    app.settle()
    assert by_item(app) == {item: 23 - item for item in ITEMS}


def stream_join(repartition):
    builder = StreamsBuilder()
    left, right = (builder.stream(topic, key=Sku, repartition=repartition) for topic in ("left", "right"))
    left.left_join(right, lambda one, other: [one, other], window=JoinWindows(10 * timedelta(minutes=1))).to("out")
    return builder


def test_a_joins_waiting_records_meet_their_partners_and_do_not_also_come_out_alone(stepped):
    app = started(stepped, stream_join)
    send(app, "left", 1, ("declared", "spaced"), timestamp=PAST)
    app.settle()
    deploy(app, stream_join(None))
    send(app, "right", 2, ["sorted"], timestamp=PAST + 1)
    send(app, "right", 3, timestamp=PAST + 50 * MINUTE)
    app.settle()
    assert Counter(value for _, value in app.read()) == {"[1,2]": 2 * len(ITEMS)}


def windows(repartition):
    builder = StreamsBuilder()
    grouped = builder.stream("in", key=Sku, repartition=repartition).group_by_key()
    counts = grouped.windowed_by(TimeWindows(timedelta(minutes=1))).count(emit="close", name="counts", retention=HOUR)
    counts.to_stream().map(lambda key, count: (f"{key.key.item} {(key.start - PAST) // MINUTE}", count)).to("out")
    return builder


def test_each_window_is_given_once_and_whole(stepped):
    app = started(stepped, windows)
    send(app, "in", timestamp=PAST)
    send(app, "in", timestamp=PAST + 2 * MINUTE)
    app.settle()
    deploy(app, windows(None))
    send(app, "in", timestamp=PAST + 2 * MINUTE + 1)
    send(app, "in", timestamp=PAST + 5 * MINUTE)
    app.settle()
    expected = [(f"{item} {minute}", count) for item in ITEMS for minute, count in ((0, "1"), (2, "2"))]
    assert sorted(app.read()) == sorted(expected)


def test_a_release_that_is_under_way_must_be_finished_first(stepped):
    app = started(stepped, windows, workers=1, properties={"statestore.uncommitted.max.bytes": 1})
    send(app, "in", timestamp=PAST)
    app.settle()
    send(app, "in", timestamp=PAST + 2 * MINUTE)
    app.run_until(lambda: any(map(is_owing, app.cluster.offsets["app"].values())))
    app.workers[0].kill(noticed=True)
    app.start(topology=windows(None).build())
    assert "part way through giving out what one record has released" in obstacle(app)


def test_tasks_that_disagree_on_the_time_must_catch_up_first(stepped):
    app = started(stepped, windows, workers=1)
    send(app, "in", timestamp=PAST)
    put(app, "in", sku(0), 1, timestamp=PAST + 2 * MINUTE)
    app.settle()
    deploy(app, windows(None))
    assert "still open in one task and closed in another" in obstacle(app)
