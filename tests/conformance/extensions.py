"""Cases for the operators that Java lacks. They take part only in the test of boundaries."""

from tests.conformance.cases import Case
from tests.conformance.cases.aggregations import cogrouped
from tests.conformance.cases.case import append, both, ms, start, text
from tests.conformance.cases.processors import KEYED
from tests.conformance.cases.windows import OUTPUTS, merge, publish
from tests.conformance.scripts import traffic

EXTENSIONS: dict[str, Case] = {}


def extension(**options):
    def register(define):
        EXTENSIONS[define.__name__] = Case(define.__name__, define, **options)

    return register


@extension()
def deduplicate_by_key(_library, builder):
    text(builder).deduplicate(within=ms(10)).to("out")


@extension(random=traffic(values=["x", "y", "z"], null_values=0))
def deduplicate_by_value(_library, builder):
    text(builder).deduplicate(within=ms(10), by=lambda _key, value: value).to("out")


@extension(folds=True)
def aggregate_with_ttl(_library, builder):
    text(builder).group_by_key().aggregate(start, append, name="totals", value=str, ttl=ms(12)).to_stream().to("out")


@extension(random=traffic(["in", "right"]))
def table_with_ttl(_library, builder):
    text(builder).left_join(builder.table("right", value=str, name="rows", ttl=ms(12)), both, value=str).to("out")


@extension(folds=True)
def aggregate_in_place(_library, builder):
    """The cache holds the very list that the aggregator changes."""

    def add(_key, value, total):
        total.append(value)
        return total

    text(builder).group_by_key().aggregate(list, add, name="totals").to_stream().to("out")


@extension(folds=True, outputs=OUTPUTS)
def sessions_with_a_longest_length(library, builder):
    windows = library.SessionWindows(ms(8), grace=ms(3), max_length=ms(15))
    grouped = text(builder).group_by_key().windowed_by(windows)
    publish(grouped.aggregate(start, append, merger=merge, name="totals", value=str))


@extension(outputs=(*OUTPUTS, "late"))
def late_records_are_kept(library, builder):
    grouped = text(builder).group_by_key().windowed_by(library.TimeWindows(ms(10), grace=ms(0)), late="late")
    publish(grouped.count(name="counts", emit="close"))


@extension(outputs=OUTPUTS, random=traffic(["in", "second"]))
def cogroup_on_close(library, builder):
    windowed = cogrouped(builder).windowed_by(library.SessionWindows(ms(5), grace=ms(3)))
    publish(windowed.aggregate(start, merger=merge, name="totals", value=str, emit="close"))


@extension(random=KEYED)
def timers(library, builder):
    class Silence(library.Processor):
        def process(self, record):
            if record.value is None:
                self.context.cancel_timer(record.key)
            else:
                self.context.set_timer(record.key, record.timestamp + 8)

        def on_timer(self, key, timestamp):
            self.context.forward(library.Record(key, "silent", timestamp, []))

    text(builder).process(Silence, name="silence", value=str).to("out")


@extension(folds=True, random=traffic(null_values=0))
def batches_then_state(_library, builder):
    shouted = text(builder).map_batch(lambda values: [value.upper() for value in values], size=4, wait=ms(1), value=str)
    shouted.group_by_key().aggregate(start, append, name="totals", value=str).to_stream().to("out")


@extension(random=KEYED)
def state_then_async_calls(_library, builder):
    async def shout(value):
        return f"{value}!"

    text(builder).deduplicate(within=ms(5)).map_async(shout, concurrency=3, value=str).to("out")
