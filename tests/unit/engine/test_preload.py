"""`preload=True`: a new application's streams meet a table that has all its rows, however new those are."""

import pytest

from tailrace import StreamsBuilder
from tailrace.engine.topics.preloading import loading_topics
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.harness.driving import values

ROWS = 100


def checked(value):
    if value == "bad":
        raise ValueError(value)
    return value


def orders_with_prices():
    builder = StreamsBuilder(on_error="skip")
    prices = builder.table("prices", key=str, value=str, preload=True)
    orders = builder.stream("orders", key=str, value=str)
    orders.to("seen")  # so that a bad order has produced something before it fails
    orders.map_values(checked).join(prices, lambda _order, price: price).to("out", value=str)
    return builder


def send_backlog(app, *, bad=None):
    """Every price is newer than every order."""
    for number in range(ROWS):
        app.send("orders", f"k{number}", "bad" if number == bad else "good", 1000 + number)
        app.send("prices", f"k{number}", number, 5000 + number)


def test_a_backlog_in_the_test_driver_finds_the_table_loaded():
    with TopologyTestDriver(orders_with_prices()) as driver:
        for number in range(ROWS):
            driver.input("orders").write(f"k{number}", "good", 1000 + number)
            driver.input("prices").write(f"k{number}", str(number), 5000 + number)
        driver.settle()
        assert values(driver) == [str(number) for number in range(ROWS)]


def test_a_table_is_loaded_first_again_after_a_reset(stepped):
    app = stepped(orders_with_prices())
    send_backlog(app)
    app.start()
    app.settle()
    assert len(app.read()) == ROWS
    app.reset("again")
    app.settle()
    assert len(app.read()) == 2 * ROWS


def test_a_reset_that_keeps_the_state_does_not_cut_the_wait_short(stepped):
    app = stepped(orders_with_prices())
    send_backlog(app)
    worker = app.start()
    worker.faults.withheld.add(("prices", 0))
    app.run_until(lambda: ("prices", 0) in app.cluster.offsets["app"])
    app.reset("meanwhile", state="keep")
    worker.faults.withheld.clear()
    app.settle()
    assert len(app.read()) == ROWS


def test_an_abort_does_not_take_back_the_rows_that_the_streams_waited_for(stepped):
    app = stepped(orders_with_prices(), {"commit.interval.ms": 10_000})
    send_backlog(app, bad=50)
    worker = app.start()
    app.settle()
    assert worker.worker.counters.aborts == 1
    assert len(app.read()) == ROWS - 1


def regrouped(builder):
    prices = builder.table("prices", key=str, value=str, preload=True)
    return prices.group_by(lambda key, price: (key, price), key=str, value=str).count(name="n").map_values(str)


def rekeyed_twice(builder):
    prices = builder.table("prices", key=str, value=str, preload=True).to_stream()
    return prices.repartition(name="first").repartition(name="second").to_table(name="rows", value=str)


def joined_by_foreign_key(builder):
    prices = builder.table("prices", key=str, value=str, preload=True)
    rates = builder.table("rates", key=str, value=str, preload=True)
    return prices.join(rates, lambda price, _rate: price, on=lambda *_: "eur", name="fk", value=str)


@pytest.mark.parametrize("table", [regrouped, rekeyed_twice, joined_by_foreign_key])
class TestATableThatOtherTasksFeed:
    @pytest.fixture
    def builder(self, table):
        builder = StreamsBuilder()
        builder.stream("orders", key=str, value=str).join(table(builder), lambda _order, row: row).to("out", value=str)
        return builder

    @pytest.mark.slow
    def test_on_two_workers(self, stepped, builder):
        app = stepped(builder, {"max.poll.records": 5}, partitions=2)
        send_backlog(app)
        if "rates" in app.cluster.topics:
            app.send("rates", "eur", 1, 9000)
        app.start(), app.start()
        app.settle()
        assert len(app.read()) == ROWS

    def test_in_the_test_driver(self, builder, table):
        with TopologyTestDriver(builder, partitions=2) as driver:
            for number in range(10):
                driver.input("orders").write(f"k{number}", "good", 1000)
                driver.input("prices").write(f"k{number}", "1", 5000)
            if table is joined_by_foreign_key:
                driver.input("rates").write("eur", "1", 9000)
            driver.settle()
            assert values(driver) == ["1"] * 10


def test_a_stream_that_has_only_looked_rows_up_holds_no_other_stream_back():
    builder = StreamsBuilder()
    prices = builder.table("prices", preload=True)
    builder.stream("orders").join(prices, lambda order, _price: order).repartition().merge(builder.stream("other"))
    assert loading_topics(Blueprint(builder.build(), "app")) == {"prices": ()}
