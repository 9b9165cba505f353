"""A global table's record that cannot be decoded is named, and costs no record that reads it."""

import pytest

from tailrace import Processor, StreamsBuilder
from tests.harness.stepped import START_MS


class Gets(Processor):
    def process(self, record):
        self.context.forward(record.replace(value=self.context.store("rates").get(record.key)))


class Scans(Processor):
    def process(self, record):
        self.context.forward(record.replace(value=next(self.context.store("rates").prefix(record.key))[1]))


READERS = {
    "join": lambda payments, rates: payments.join(rates, lambda _amount, rate: rate, name="convert"),
    "get": lambda payments, _rates: payments.process_values(Gets, name="convert"),
    "scan": lambda payments, _rates: payments.process_values(Scans, name="convert"),
}


@pytest.mark.parametrize(
    ("reader", "on_error"), [("join", "fail"), ("join", "skip"), ("get", "dead_letter"), ("scan", "skip")]
)
def test_the_task_waits_for_the_row_to_be_replaced(stepped, caplog, reader, on_error):
    builder = StreamsBuilder(on_error=on_error)
    payments = builder.stream("payments")
    payments.to("seen")  # so that the failure needs an abort
    READERS[reader](payments, builder.global_table("rates", name="rates")).to("out")
    app = stepped(builder, partitions=2)
    app.send("rates", "usd", 1)
    app.send("rates", "eur", "{not json", START_MS)
    for currency in ("usd", "eur", "usd"):
        app.send("payments", currency, 10, partition=1)
    worker = app.start()

    (problem,) = app.run_until(lambda: worker.worker.status().problems)
    assert (problem.reason, problem.task, problem.failure.step) == ("RecordFailed", "0_1", "convert")
    assert (problem.failure.topic, problem.failure.offset) == ("rates", None)
    assert "global topic rates, dated 2027-01-15T08:00:00Z" in problem.message
    assert not any(word in problem.message for word in ("payments", "skip", "eur"))
    assert "the record of topic rates with the key b'eur'" in caplog.text
    assert "topic payments" not in caplog.text

    app.send("rates", "eur", 2)
    app.settle()
    assert (app.read(), len(app.read("seen"))) == ([("usd", "1"), ("eur", "2"), ("usd", "1")], 3)
    app.run_until(lambda: not worker.worker.status().problems)
