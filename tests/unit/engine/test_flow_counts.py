"""The counts from which the console draws each sink's rate, and a global table's."""

from tailrace import StreamsBuilder


def test_each_sink_and_each_global_table_has_a_count_of_its_own(stepped):
    def fail(_key, value):
        if value == 3:
            raise ValueError(value)

    builder = StreamsBuilder(on_error="dead_letter")
    builder.global_table("rates", name="rates")
    numbers = builder.stream("in")
    numbers.to("out", name="all")
    numbers.filter(lambda _key, value: value % 2 == 0).to("out", name="even")
    numbers.filter(lambda _key, value: value == 1).to(lambda _key, _value: "out", name="routed")
    numbers.peek(fail)  # which aborts what the sinks have written
    app = stepped(builder, partitions=2)
    worker = app.start()
    for number in range(6):
        app.send("in", "key", number, partition=number % 2)
        app.send("rates", f"key{number}", number, partition=number % 2)
    app.settle()

    counters = worker.worker.counters
    assert (counters.records_out_by_step, counters.aborts > 0) == ({"all": 5, "even": 3, "routed": 1}, True)
    assert (counters.records_out["out"], counters.global_records_in) == (9, {"rates": 6})
