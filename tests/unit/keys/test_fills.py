"""A store that an upgrade adds to a table with structured keys is given the rows that the table already has."""

import json
from datetime import timedelta

import pytest

from tailrace import StreamsBuilder
from tailrace.engine.moves import fills, move
from tailrace.testing.memory.faults import Killed
from tests.harness.foreign import Sku, deploy, problems_of, put, sku
from tests.harness.stepped import START_MS

pytestmark = pytest.mark.slow

ITEMS = range(24)
PAST = START_MS - 60_000
ROWS = {item: item + 100 * (item % 2) for item in ITEMS if item != 2}
LOOKED_UP = {item: ROWS.get(item) for item in ITEMS}


def shop(added=None, *, has_store=False, on_error="fail"):
    builder = StreamsBuilder(on_error)
    products = builder.table("products", key=Sku)
    products.to_stream().to("copies")
    if has_store:
        products.map_values(str, name="texts")
    orders = builder.stream("orders").select_key(lambda _, item: Sku("north", item), key=Sku).repartition(name="orders")
    if added is not None:
        orders.left_join(added(products), lambda _, row: row).to("out")
    return builder


def stocked(stepped, **options):
    """Odd items have a later row under another spelling, and item 2 has been deleted."""
    app = stepped(shop(**options), partitions=4)
    if "added" not in options:
        app.cluster.create_topic("out", 4)
    for item in ITEMS:
        put(app, "products", sku(item), item, timestamp=PAST)
    for item in ITEMS[1::2]:
        put(app, "products", sku(item, "spaced"), item + 100, timestamp=PAST + 1)
    put(app, "products", sku(2, "sorted"), None, timestamp=PAST + 2)
    app.start(), app.start()
    app.settle()
    return app


def looked_up(app):
    app.settle()
    for item in ITEMS:
        put(app, "orders", None, item)
    app.settle()
    return {json.loads(key)["item"]: row for key, row in app.read("out", json.loads)}


def same(products):
    return products.filter(lambda *_: True, name="added")


@pytest.mark.parametrize("has_store", [False, True])
def test_the_store_is_filled_and_later_steps_do_not_see_the_old_rows_again(stepped, has_store):
    def small(products):
        return products.map_values(lambda row: row * 2).filter(lambda _, row: row < 230, name="added")

    app = stocked(stepped, has_store=has_store)
    copies = len(app.read("copies"))
    deploy(app, shop(small, has_store=has_store))
    assert looked_up(app) == {item: ROWS[item] * 2 if ROWS.get(item, 999) < 115 else None for item in ITEMS}
    assert len(app.read("copies")) == copies


def test_a_versioned_store_is_filled_with_its_history(stepped):
    def versioned(added):
        builder = StreamsBuilder()
        products = builder.stream("products", key=Sku)
        products.to("copies")
        orders = builder.stream("orders", key=Sku, repartition=True)
        orders.to("out")
        if added:
            orders.join(products.to_table(name="added", versioned=timedelta(days=1)), lambda _, row: row).to("out")
        return builder

    app = stepped(versioned(False), partitions=4)
    put(app, "products", sku(1), "old", timestamp=PAST)
    put(app, "products", sku(1, "spaced"), "new", timestamp=PAST + 10)
    app.start()
    app.settle()
    deploy(app, versioned(True))
    app.settle()
    for timestamp in (PAST + 5, PAST + 15):
        put(app, "orders", sku(1), 0, timestamp=timestamp)
    app.settle()
    assert [row for _, row in app.read("out", json.loads) if row] == ["old", "new"]


def test_a_fill_whose_worker_is_killed_half_way_is_made_again(stepped, monkeypatch):
    app = stocked(stepped, has_store=True)
    commit, left = move.Move.commit, iter([1, 0])

    def commit_or_die(self, *offsets):
        if self.producer is not None and next(left, None) == 0:
            raise Killed
        commit(self, *offsets)

    monkeypatch.setattr(fills, "ROWS_PER_TRANSACTION", 10)
    monkeypatch.setattr(move.Move, "commit", commit_or_die)
    deploy(app, shop(same, has_store=True))
    assert looked_up(app) == LOOKED_UP
    assert [worker.is_alive for worker in app.workers].count(True) == 1


def without_its_store(stepped):
    """An upgrade has removed the store, whose changelog keeps its rows for a rollback."""
    app = stocked(stepped, added=same, has_store=True)
    app.cluster.topics["products"].settings |= {"cleanup.policy": "compact", "delete.retention.ms": "1"}
    deploy(app, shop(has_store=True), {"tailrace.allow.state.loss": True})
    put(app, "products", sku(0), "changed")
    put(app, "products", sku(2), None)  # its first tombstone has another spelling, which compaction does not match
    put(app, "products", sku(4), None)
    app.settle()
    assert any(log.read(0) for log in app.cluster.topics["app-added-changelog"].logs)
    return app


def looked_up_after_rollback(app):
    deploy(app, shop(same, has_store=True), {"tailrace.allow.state.loss": False})
    return looked_up(app)


def test_a_store_that_comes_back_after_a_rollback_is_given_what_it_has_missed(stepped):
    assert looked_up_after_rollback(without_its_store(stepped)) == LOOKED_UP | {0: "changed", 4: None}


def test_it_also_loses_a_row_whose_tombstone_was_compacted_away_meanwhile(stepped):
    app = without_its_store(stepped)
    for _ in range(2):
        app.cluster.compact()
        app.cluster.clock.advance(10)
    assert sku(4) not in [each.key() for log in app.cluster.topics["products"].logs for each in log.read(0)]
    assert looked_up_after_rollback(app) == LOOKED_UP | {0: "changed", 4: None}


def test_but_it_keeps_the_rows_that_may_only_have_aged_out_of_the_topic(stepped):
    app = without_its_store(stepped)
    for log in app.cluster.topics["products"].logs:
        log.delete_before(log.stable_end)
    assert looked_up_after_rollback(app) == LOOKED_UP


def test_an_old_row_that_a_new_step_fails_on_is_left_out_only_if_the_policy_allows(stepped):
    def inverse(products):
        return products.map_values(lambda row: row + 0 // row, name="added")

    app = stocked(stepped)
    deploy(app, shop(inverse))
    problem = app.run_until(lambda: next((each for each in problems_of(app) if each.severity == "error"), None))
    assert "Store added must be given its table's rows, but fails on the record at products/" in problem.message
    deploy(app, shop(inverse, on_error="skip"))
    assert looked_up(app) == LOOKED_UP | {0: None}
