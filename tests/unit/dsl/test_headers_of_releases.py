"""What time releases has its own headers or none, and never those of the record that moved time on."""

import pytest

from tailrace import JoinWindows, Processor, Record, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows
from tests.harness.backlog import PARTITIONS, every_pace, one_quick, open_driver, poison, take_all, with_aborts
from tests.harness.driving import ms


class Reminding(Processor):
    def process(self, record):
        self.context.set_timer(record.key, record.timestamp + 5)

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, 1, timestamp))


class Reporting(Processor):
    def init(self, context):
        self.keys = []
        context.schedule(ms(50), lambda now: [context.forward(Record(key, 1, now)) for key in self.keys if now > 50])

    def process(self, record):
        self.context.forward(Record(record.key, 1, record.timestamp))
        self.keys += [record.key] * (record.timestamp < 50)


async def echo(value):
    return value


def left(value, _other):
    return value


def closed(stream, windows=None):
    return stream.group_by_key().windowed_by(windows or TimeWindows(ms(10), grace=ms(0))).count(emit="close")


WITH_NONE = {
    "a tumbling window": lambda b, s: closed(s).to_stream(),
    "a hopping window": lambda b, s: closed(s, TimeWindows(ms(10), advance=ms(5), grace=ms(0))).to_stream(),
    "a sliding window": lambda b, s: closed(s, SlidingWindows(ms(10), grace=ms(0))).to_stream(),
    "a session": lambda b, s: closed(s, SessionWindows(ms(10), grace=ms(0))).to_stream(),
    "a window, deferred": lambda b, s: closed(s).to_stream().map_async(echo),
    "a window, suppressed": lambda b, s: closed(s).suppress(ms(0)).to_stream(),
    "two windows that close together": lambda b, s: closed(s).join(closed(s), left).to_stream(),
    "two that close apart": lambda b, s: closed(s).join(closed(s, TimeWindows(ms(10), grace=ms(5))), left).to_stream(),
    "a left join": lambda b, s: s.left_join(b.stream("other"), left, JoinWindows(ms(10), grace=ms(0))),
    "an outer join": lambda b, s: b.stream("other").outer_join(
        s, lambda _left, right: right, JoinWindows(ms(10), grace=ms(0))
    ),
    "an expired row": lambda b, s: s.to_table(ttl=ms(10)).to_stream().filter(lambda _key, value: value is None),
    "an expired total": lambda b, s: s.group_by_key().count(ttl=ms(10)).to_stream().filter(lambda _k, n: n is None),
    "a timer": lambda b, s: s.process(Reminding),
    "a schedule": lambda b, s: s.process(Reporting),
}
WITH_THEIR_OWN = {
    "suppress": lambda b, s: s.to_table().suppress(ms(10)).to_stream(),
    "a join with a grace": lambda b, s: s.left_join(b.table("rows", versioned=ms(500)), left, grace=ms(10)),
}


@every_pace
@pytest.mark.parametrize("step", one_quick(WITH_NONE | WITH_THEIR_OWN))
def test_no_header_crosses_from_one_key_to_another(step, config, per_commit):
    builder = StreamsBuilder(on_error="skip")
    stream = with_aborts(builder.stream("in", repartition=False))  # its keys are placed by hand
    (WITH_NONE | WITH_THEIR_OWN)[step](builder, stream).to("out")
    stream.to("copies")
    early, late = ([f"{name}{partition}" for partition in range(PARTITIONS)] for name in ("early", "late"))

    with open_driver(builder, config) as driver:
        for keys, time in ((early, 17), (late, 100)):
            for partition, key in enumerate(keys):
                driver.input("in").write(key, 1, time, {"tenant": key.encode()}, partition)
        poison(driver, 100)
        take_all(driver, per_commit)
        results, copies = (
            {(getattr(record.key, "key", record.key), *record.headers) for record in driver.output(topic).read()}
            for topic in ("out", "copies")
        )

    own = {key: (key, ("tenant", key.encode())) for key in early + late}
    assert results - {(key,) for key in late} == {own[key] if step in WITH_THEIR_OWN else (key,) for key in early}
    assert copies == set(own.values())
