"""The four kinds of window, on every update and on close."""

from tests.conformance.scripts import Send, traffic

from .aggregations import cogrouped
from .case import LONG, STORAGES, append, ms, start, table_case, text

GRACES = [0, 3]
OUTPUTS = ("out", "bounds")
TIME_EDGES = (
    "a@9 a@10 a@9 b@12 a@9 b@13 a@9 a@19 a@20 a@10 b@22 a@19 b@23 a@19",
    "a@1 a@10 a@100 -@200 a@100 a=-@101 a@300",
)
SLIDING_EDGES = (
    "a@1 a@3 a@5 a@6 a@6 a@11 a@12 a@17 b@18 a@18 a@24 b@40",
    "a@2 a@1 b@3 a@3 a@10 a@10 a@15 a@16 a@3 a@100",
)
SESSION_EDGES = (
    "a@1 a@1 a@6 a@12 a@7 b@17 a@12 b@18 a@12 b@20 a@12 b@21 a@12 b@40",
    "a@10 a@20 a@15 a@15 a@9 a=-@21 -@90 a@22 b@50",
)


def spelt_out(window, value):
    return f"{window.key}[{window.start},{window.end}]", None if value is None else f"{value}"


def publish(table):
    """Sends results with their windowed keys' own bytes, and again with both bounds spelt out."""
    results = table.to_stream()
    results.to("out")
    results.map(spelt_out, value=str).to("bounds")


def merge(_key, first, second):
    return f"({first}|{second})"


def aggregate(builder, windows, **options):
    grouped = text(builder).group_by_key().windowed_by(windows)
    publish(grouped.aggregate(start, append, name="totals", value=str, **options))


def emitting(emit):
    return {"emit": emit, "retention": LONG if emit == "close" else None}


EVERY_WAY = {"grace": GRACES, "emit": ["update", "close"]}


@table_case(each=EVERY_WAY, edges=TIME_EDGES, outputs=OUTPUTS, java_lends_headers=True)
def tumbling(library, builder, grace, emit):
    aggregate(builder, library.TimeWindows(ms(10), grace=ms(grace)), **emitting(emit))


@table_case(
    each={"advance": [5, 3], "emit": ["update", "close"]}, edges=TIME_EDGES, outputs=OUTPUTS, java_lends_headers=True
)
def hopping(library, builder, advance, emit):
    aggregate(builder, library.TimeWindows(ms(10), advance=ms(advance), grace=ms(3)), **emitting(emit))


@table_case(each={"storage": STORAGES}, outputs=OUTPUTS)
def tumbling_count_after_a_key_change(library, builder, storage):
    regrouped = text(builder).group_by(lambda key, _value: None if key is None else key[:1])
    publish(regrouped.windowed_by(library.TimeWindows(ms(10), grace=ms(3))).count(name="counts", store=storage))


@table_case(outputs=OUTPUTS, random=traffic(null_values=0))
def hopping_reduce(library, builder):
    grouped = text(builder).group_by_key().windowed_by(library.TimeWindows(ms(10), advance=ms(5), grace=ms(0)))
    publish(grouped.reduce(lambda total, value: f"{total}+{value}", name="reduced"))


@table_case(outputs=OUTPUTS, java_cache=True)  # see count_then_filter
def tumbling_then_filter(library, builder):
    counts = text(builder).group_by_key().windowed_by(library.TimeWindows(ms(20), grace=ms(0))).count(name="counts")
    publish(counts.filter(lambda _window, count: count != 2))


@table_case(outputs=OUTPUTS, java_cache=True)  # see count_then_filter
def tumbling_then_suppress(library, builder):
    grouped = text(builder).group_by_key().windowed_by(library.TimeWindows(ms(10), grace=ms(3)))
    publish(grouped.count(name="counts").suppress(for_=ms(4), name="calm"))


def sliding_traffic(difference, grace, topics=("in",)):
    """Leaves out records that are late for their own window but not for all: Java miscounts after those."""

    def make(seed, length):
        script, newest = [], -1
        for step in traffic(topics)(seed, length):
            assert isinstance(step, Send)
            if not newest - grace - difference <= step.timestamp < newest - grace:
                script.append(step)
                if step.key is not None and step.value is not None:
                    newest = max(newest, step.timestamp)
        return script

    return make


def _sliding(grace):
    @table_case(
        each={"grace": [grace], "emit": ["update", "close"]},
        random=sliding_traffic(5, grace),
        edges=SLIDING_EDGES,
        outputs=OUTPUTS,
        java_repeats_results=True,
        java_lends_headers=True,
    )
    def sliding(library, builder, grace, emit):
        aggregate(builder, library.SlidingWindows(ms(5), grace=ms(grace)), emit=emit, retention=LONG)


for _grace in (0, 3, 30):
    _sliding(_grace)


# In order, Java's default retention is enough.
@table_case(each={"how": ["count", "reduce"]}, random=traffic(lateness=0), outputs=OUTPUTS, java_repeats_results=True)
def sliding_by(library, builder, how):
    grouped = text(builder).group_by_key().windowed_by(library.SlidingWindows(ms(5), grace=ms(3)))
    publish(grouped.count(name="counts") if how == "count" else grouped.reduce(max, name="reduced", store="memory"))


@table_case(each={"grace": GRACES}, edges=SESSION_EDGES, outputs=OUTPUTS)
def session(library, builder, grace):
    aggregate(builder, library.SessionWindows(ms(5), grace=ms(grace)), merger=merge, retention=LONG)


def closing_session_traffic(seed, length):
    """Leaves out records near a closed session. With a long retention, Java would reopen what it has called final."""
    script, newest = [], -1
    for step in traffic()(seed, length):
        if not any(each.key == step.key and step.timestamp - 5 <= each.timestamp < newest - 5 - 3 for each in script):
            script.append(step)
            newest = newest if step.key is None else max(newest, step.timestamp)
    return script


@table_case(
    random=closing_session_traffic,
    edges=("a@1 a@6 b@14 a@11 b@19 c@20 a@17 -@90 b@28 c@29",),
    outputs=OUTPUTS,
    java_lends_headers=True,
)
def session_on_close(library, builder):
    aggregate(builder, library.SessionWindows(ms(5), grace=ms(3)), merger=merge, emit="close", retention=LONG)


@table_case(each={"storage": STORAGES}, outputs=OUTPUTS)
def session_count(library, builder, storage):
    grouped = text(builder).group_by_key().windowed_by(library.SessionWindows(ms(5), grace=ms(20)))
    publish(grouped.count(name="counts", store=storage, retention=LONG))


@table_case(outputs=OUTPUTS, random=traffic(null_values=0, lateness=0))  # in order, Java's default retention is enough
def session_reduce(library, builder):
    grouped = text(builder).group_by_key().windowed_by(library.SessionWindows(ms(5), grace=ms(1)))
    publish(grouped.reduce(lambda total, value: f"({total}+{value})", name="reduced"))


# Java keeps a clock for each input of a cogroup, so here the grace outlasts all lateness.
@table_case(
    each={"kind": ["hopping", "sliding", "session"]},
    random=traffic(["in", "second"]),
    outputs=OUTPUTS,
    java_repeats_results=True,
)
def windowed_cogroup(library, builder, kind):
    windows, options = {
        "hopping": (library.TimeWindows(ms(10), advance=ms(5), grace=ms(30)), {}),
        "sliding": (library.SlidingWindows(ms(5), grace=ms(30)), {"retention": LONG}),
        "session": (library.SessionWindows(ms(5), grace=ms(30)), {"merger": merge}),
    }[kind]
    publish(cogrouped(builder).windowed_by(windows).aggregate(start, name="totals", value=str, **options))
