"""A replay does not make again the `map_async` calls that its abort cut off."""

from collections import Counter

import pytest

from tailrace import Processor, StreamsBuilder, UnavailableError, stores
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import as_one_batch, ms, pipe, values


@pytest.mark.slow
def test_each_record_is_called_for_once_although_one_in_a_hundred_fails():
    calls = Counter()

    async def look_up(number):
        calls[number] += 1
        if number % 100 == 50:
            raise LookupError(number)
        return number

    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").map_async(look_up).to("out")
    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, " ".join(f"k={number}" for number in range(2000)))
        assert values(driver) == [number for number in range(2000) if number % 100 != 50]
    assert calls == dict.fromkeys(range(2000), 1)


def test_a_call_is_made_again_if_the_skip_has_changed_its_value():
    async def echo(total):
        return total

    def refuse_13(value):
        if value == 13:
            raise ValueError(value)
        return value

    builder = StreamsBuilder(on_error="skip")
    numbers = builder.stream("in")
    numbers.process(RunningTotal, stores=[stores.key_value("totals")]).map_async(echo).to("out")
    numbers.map_async(echo).map_values(refuse_13).to("other")
    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, "k=1 k=13 k=2 k=4")
        assert values(driver) == [1, 3, 7]


class RunningTotal(Processor):
    def process(self, record):
        totals = self.context.store("totals")
        totals.put(record.key, total := (totals.get(record.key) or 0) + record.value)
        self.context.forward(record.replace(value=total))


def test_a_later_step_that_changes_a_result_does_not_change_it_for_the_replay():
    async def wrap(number):
        return [number]

    def extend(items):
        items.append(1 // items[0])
        return items

    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").map_async(wrap).map_values(extend).to("out")
    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, "k=1 k=0 k=2")
        assert values(driver) == [[1, 1], [2, 0]]


def test_a_service_that_was_unavailable_is_asked_again():
    outages = [UnavailableError("down")]

    async def look_up(number):
        if outages:
            raise outages.pop()
        return number

    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").map_async(look_up).to("out")
    with TopologyTestDriver(builder) as driver:
        with pytest.raises(UnavailableError, match="down"):
            pipe(driver, "k=1")
        driver.advance_wall_clock(ms(1000))
        assert values(driver) == [1]


def test_a_value_keeps_its_digits_though_it_had_to_wait_for_earlier_calls():
    async def echo(value):
        return value

    builder, amounts = StreamsBuilder(), [f"[{number}.234567890123456789]" for number in range(6)]
    builder.stream("in").map_async(echo, concurrency=1).to("out")
    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, " ".join(f"k={amount}" for amount in amounts))
        assert [record.value.decode() for record in driver.output("out").read(raw=True)] == amounts
