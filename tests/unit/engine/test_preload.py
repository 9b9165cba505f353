"""`preload=True`: a new application's streams meet a table that has all its rows, however new those are."""

from tailrace import StreamsBuilder
from tailrace.testing import TopologyTestDriver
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


def test_an_abort_does_not_take_back_the_rows_that_the_streams_waited_for(stepped):
    app = stepped(orders_with_prices(), {"commit.interval.ms": 10_000})
    send_backlog(app, bad=50)
    worker = app.start()
    app.settle()
    assert worker.worker.counters.aborts == 1
    assert len(app.read()) == ROWS - 1
