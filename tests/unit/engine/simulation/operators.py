"""Every operator of the DSL: where it may be drawn, its options, and what is still promised after it.

Each takes the program that is being built, the flow so far and one choice for each option, and gives the next flow.
In the reference program, functions share nothing, change nothing in place and never raise.
"""

import io
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from tailrace import DELETE, JoinWindows, SessionWindows, SlidingWindows, TimeWindows, serdes, stores
from tests.unit.engine.simulation import processors
from tests.unit.engine.simulation.flow import FOREVER, REJECTED, TICK, BadRecord, Flow, Promise, mixed, number
from tests.unit.engine.simulation.values import SERDES, TYPES, Frozen, FrozenStruct, has_fields, with_n


class Operator(NamedTuple):
    apply: Callable
    fits: Callable
    choices: dict
    weight: float


OPERATORS = {}
STORED = {"store": ("rocksdb", "rocksdb", "memory"), "cache": (None, None, False, True)}
KINDS = ("join", "left_join", "outer_join")
TYPED = (*[None] * len(TYPES), *TYPES)
TOTALS = ("count", "reduce", "aggregate")


def operator(fits, weight=1.0, **choices):
    def register(apply):
        OPERATORS[apply.__name__] = Operator(apply, fits, choices, weight)
        return apply

    return register


def stream(flow):
    return not flow.is_table


def unfolded_stream(flow):
    """After `cache=True`, a step that looks at each update gives results that depend on the commits."""
    return stream(flow) and not flow.asked_to_fold


def ordered_stream(flow):
    return stream(flow) and flow.is_ordered


def joinable_stream(flow):
    return ordered_stream(flow) and flow.in_first_task


def table(flow):
    return flow.is_table and not flow.is_windowed


def ordered_table(flow):
    return table(flow) and flow.is_ordered


def stored(program, store, cache, ticks_to_live=None):
    options = {"name": program.name, "store": store, "cache": cache, "ttl": ticks_to_live and ticks_to_live * TICK}
    return {name: value for name, value in options.items() if value is not None}


# Stateless steps


@operator(unfolded_stream, how=("filter", "filter_not", "drop_nulls", "flat_map_values", "peek", "print"))
def sift(program, flow, how):
    arguments = {
        "filter": [lambda _key, value: number(value) % 4 != 0],
        "filter_not": [lambda _key, value: number(value) % 4 == 1],
        "drop_nulls": [],
        "flat_map_values": [lambda value: [mixed(value, copy) for copy in range(number(value) % 3)]],
        "peek": [lambda _key, value: number(value)],
        "print": ["label", io.StringIO()],
    }
    sifted = getattr(flow.it, how)(*arguments[how])
    return flow.then(flow.it if how == "print" else sifted, may_fold=flow.may_fold and how == "print")


@operator(stream, in_place=(False, True))
def map_values(program, flow, in_place):
    def bump(value):
        value = with_n(program.changeable(value) if has_fields(value) else {}, number(value) + 1)
        return value if isinstance(value, dict) else {"n": number(value)}  # this step states no type

    return flow.then(flow.it.map_values(bump if in_place else mixed))


@operator(lambda flow: not flow.is_windowed, weight=3, kind=tuple(TYPES))
def give_a_type(program, flow, kind):
    """It goes with the values into the stores and topics that follow, until a step replaces them."""
    typed = flow.it.map_values(lambda v: None if v is None else TYPES[kind](mixed(v)["n"]), value=SERDES[kind])
    return flow.then(typed)


@operator(unfolded_stream, weight=2, how=("select_key", "map", "flat_map"))
def rekey(program, flow, how):
    functions = {
        "select_key": lambda _key, value: f"g{number(value) % 3}",
        "map": lambda _key, value: (f"g{number(value) % 3}", mixed(value)),
        "flat_map": lambda _key, value: [(f"g{(number(value) + copy) % 3}", mixed(value)) for copy in range(2)],
    }
    rekeyed = getattr(flow.it, how)(functions[how])
    return flow.moved(program.partitions).then(rekeyed, has_input_keys=False, may_fold=False)


@operator(unfolded_stream, weight=0.5)
def branch_and_merge(program, flow):
    low, odd, rest = flow.it.branch(lambda _, value: number(value) < 3, lambda _, value: number(value) % 2 == 1)
    return flow.then(low.map_values(mixed).merge(odd.map_values(lambda value: mixed(value, 1)), rest.map_values(mixed)))


@operator(joinable_stream, weight=0.5, side=("branch", "topic"))
def merge(program, flow, side):
    return flow.then(flow.it.map_values(mixed).merge(program.side_stream(side)))


@operator(unfolded_stream, how=("plain", "fewer partitions", "partitioner", "through", "rejecting"))
def repartition(program, flow, how):
    def is_good(_key, value):
        return number(value) % 4 != 2

    def reject(key, value):
        if not is_good(key, value):
            raise BadRecord("behind a repartition")

    if how == "through" and program.case.exactly_once:  # otherwise it is an output, and may repeat records
        moved = flow.it.through(program.topic("through"))
    elif how == "rejecting" and program.case.on_error != "fail" and not flow.may_fold:
        earlier = flow.it.filter(is_good) if program.is_reference else flow.it
        moved = earlier.repartition(name=program.name).peek(reject)
    else:
        options = {
            "fewer partitions": {"partitions": 1},
            "partitioner": {"partitioner": lambda key, _value, count: sum((key or "").encode()) % count},
        }
        moved = flow.it.repartition(name=program.name, **options.get(how, {}))
    return flow.moved(program.partitions).then(moved, has_state=False)


@operator(unfolded_stream, how=("map_async", "map_batch"), at_once=(100, 1, 3), retries=(0, 0, 1))
def defer(program, flow, how, at_once, retries):
    tried = set()

    async def call(value):
        result = mixed(value)
        if retries and not program.is_reference and result["n"] not in tried:
            tried.add(result["n"])
            raise BadRecord("at the first attempt")
        return result

    if how == "map_async":
        deferred = flow.it.map_async(call, concurrency=at_once, retries=retries)
    else:
        deferred = flow.it.map_batch(lambda batch: [mixed(value) for value in batch], size=at_once)
    # Between two steps with state, a repartition topic comes with it.
    return (flow.moved(program.partitions) if flow.has_state else flow).then(deferred, may_fold=False)


# Aggregations


def add_up(program, flow, grouped, total, shares, kind, **options):
    """Where order is certain, the total depends on it."""

    def reduce(so_far, value):
        if not has_fields(so_far):
            return so_far + number(value)
        if flow.is_ordered and number(value) == 2:
            return value
        if number(value) == 0:
            return so_far  # in the reference run too, since a copy of untyped JSON would be written anew
        return with_n(program.changeable(so_far), number(so_far) + number(value))

    def aggregate(_key, value, so_far):
        if flow.is_ordered and number(value) == 7 and "emit" not in options:
            return DELETE
        n = mixed(so_far, value)["n"] if flow.is_ordered else number(so_far) + number(value)
        return with_n(program.changeable(so_far), n)

    def merge(_key, one, other):
        return with_n(program.changeable(one), number(one) + number(other))

    merger = [merge] if options.pop("merges", False) else []
    if total == "aggregate":
        zero = partial(TYPES.get(kind, dict), n=0)
        initializer = program.constant(zero()) if shares else zero
        return grouped.aggregate(initializer, aggregate, *merger, value=SERDES.get(kind), **options)
    return grouped.count(**options) if total == "count" else grouped.reduce(reduce, **options)


def group(program, flow, regroup, total, shares=False):
    """If it `shares`, its values are the same few objects again and again."""
    records = flow.it.drop_nulls() if total == "reduce" and not flow.asked_to_fold else flow.it
    if shares:
        constants = [program.constant({"n": n}) for n in range(3)]
        records = records.map_values(lambda value: constants[number(value) % 3]())
    elif total == "reduce" and (flow.asked_to_fold or regroup or not flow.is_ordered):
        # A key's first value is its first total, so none may be null, or have fields that tell it from the others.
        records = records.map_values(lambda value: {"n": number(value)})
    if not regroup:
        return flow, records.group_by_key()
    moved = flow.moved(program.partitions)
    return moved.then(None, has_input_keys=False), records.group_by(lambda _key, value: f"g{number(value) % 3}")


@operator(
    stream,
    weight=3,
    total=TOTALS,
    regroup=(False, True),
    shares=(False, True),
    kind=TYPED,
    ttl=(None, None, 5),
    **STORED,
)
def aggregate(program, flow, total, regroup, shares, kind, ttl, store, cache):
    flow, grouped = group(program, flow, regroup, total, shares)
    options = stored(program, store, cache, ttl if flow.is_ordered else None)
    return flow.then_table(add_up(program, flow, grouped, total, shares, kind, **options), cache, fails_alone=True)


KEYS = {
    "frozen": (Frozen, Frozen),
    "frozen struct": (FrozenStruct, FrozenStruct),
    "tuple": (tuple[str, int], lambda n: ("g", n)),
    "dict": (dict, lambda n: {"n": n, "group": True}),
    "long": (serdes.Long, int),
}
"""Each one's serde, and how to make one from a number."""


@operator(stream, weight=0.7, key=tuple(KEYS), total=TOTALS, **STORED)
def aggregate_by_typed_key(program, flow, key, total, store, cache):
    serde, make = KEYS[key]
    records = flow.it.map_values(lambda value: {"n": number(value)})
    grouped = records.group_by(lambda _key, value: make(number(value) % 3), key=serde)
    flow = flow.moved(program.partitions)
    totals = add_up(program, flow, grouped, total, False, None, **stored(program, store, cache))
    return flow.then_table(totals, cache, has_input_keys=False, is_finished=True)


@operator(lambda flow: not flow.has_steps, weight=0.7, time=("none", "processing"), regroup=(False, True), **STORED)
def count_without_event_time(program, flow, time, regroup, store, cache):
    """In place of the main topic. No step here needs a time, so a record that has none is like any other."""
    if time == "none":
        records = program.builder.stream(program.topic("undated"))
        records = records.process_values(partial(processors.ExpectsTime, lambda _context: -1))
    else:
        records = program.builder.stream(program.topic("copy"), timestamp="processing")
        records = records.process_values(partial(processors.ExpectsTime, lambda context: context.wall_time))
    flow, grouped = group(program, Flow(records, Promise.ORDER if time == "none" else Promise.BAG), regroup, "count")
    return flow.then_table(grouped.count(**stored(program, store, cache)), cache, is_finished=True)


@operator(lambda flow: not flow.has_steps, weight=0.7, **STORED)
def count_foreign_spellings(program, flow, store, cache):
    """In place of the main topic. Its keys are JSON, which only the reference gets in one spelling."""
    records = program.builder.stream(program.topic("spelt"), key=dict)
    counts = records.group_by_key().count(**stored(program, store, cache))
    return Flow(records).moved(program.partitions).then_table(counts, cache, has_input_keys=False, is_finished=True)


def windows_of(shape, grace):
    return {
        "tumbling": lambda: TimeWindows(4 * TICK, grace=grace),
        "hopping": lambda: TimeWindows(6 * TICK, advance=2 * TICK, grace=grace),
        "session": lambda: SessionWindows(2 * TICK, grace=grace),
        "sliding": lambda: SlidingWindows(3 * TICK, grace=grace),
        "short session": lambda: SessionWindows(3 * TICK, grace=grace, max_length=5 * TICK),
    }[shape]()


@operator(
    stream,
    weight=4,
    shape=("tumbling", "hopping", "session", "sliding", "short session"),
    total=TOTALS,
    emit=("update", "close"),
    grace=(0, 2),
    retention=(None, 30),
    late=(False, True),
    regroup=(False, False, True),
    shares=(False, False, True),
    kind=TYPED,
    **STORED,
)
def window(program, flow, shape, total, emit, grace, retention, late, regroup, shares, kind, store, cache):
    flow, grouped = group(program, flow, regroup, total, shares)
    options = stored(program, store, cache)
    if flow.is_ordered:
        late_topic = program.output("late", flow.then(None, may_fold=False)) if late else None
        windowed = grouped.windowed_by(windows_of(shape, grace * TICK), late_topic)
        options |= {"retention": retention and retention * TICK}
    else:  # which records are late would depend on their order, so none may be
        shape, emit = {"sliding": "hopping", "short session": "session"}.get(shape, shape), "update"
        windowed = grouped.windowed_by(windows_of(shape, FOREVER))
    totals = add_up(program, flow, windowed, total, shares, kind, merges="session" in shape, emit=emit, **options)
    closes = emit == "close"
    return flow.then_table(totals, False if closes else cache, is_windowed=True, is_closed=closes, fails_alone=True)


@operator(
    lambda flow: not flow.has_steps,
    weight=0.7,
    shape=("tumbling", "session", "sliding"),
    regroup=(False, True),
    until=("close", "suppress"),
)
def idle_window(program, flow, shape, regroup, until):
    """In place of the main topic. In the end every window has come out, although no record has closed the last."""
    records = program.builder.stream(program.topic("idle"), idle=timedelta(seconds=1))
    flow, grouped = group(program, Flow(records), regroup, "count")
    windowed = grouped.windowed_by(windows_of(shape, TICK) if flow.is_ordered else windows_of("tumbling", FOREVER))
    if until == "suppress" and not regroup:
        totals = windowed.count(name=program.name).suppress(4 * TICK, name=f"{program.name}-held")
    else:
        totals = windowed.count(name=program.name, emit="close")
    return flow.then_table(totals, False, promise=Promise.BAG, is_windowed=True, is_finished=True)


@operator(
    joinable_stream,
    side=("branch", "topic"),
    shape=(None, "tumbling", "session", "sliding"),
    emit=("update", "close"),
    **STORED,
)
def cogroup(program, flow, side, shape, emit, store, cache):
    both = flow.it.group_by_key().cogroup(lambda _key, value, total: mixed(total, value))
    both = both.cogroup(program.side_stream(side).group_by_key(), lambda _key, value, total: mixed(value, total))
    both = both if shape is None else both.windowed_by(windows_of(shape, TICK))
    merger = [lambda _key, one, other: mixed(one, other)] if shape == "session" else []
    closes = shape is not None and emit == "close"
    options = stored(program, store, cache) | ({"emit": "close"} if closes else {})
    totals, changes = both.aggregate(lambda: {"n": 0}, *merger, **options), {"is_windowed": shape is not None}
    return flow.then_table(totals, False if closes else cache, is_closed=closes, fails_alone=True, **changes)


@operator(table, weight=2, total=TOTALS, **STORED)
def regroup_table(program, flow, total, store, cache):
    grouped = flow.it.group_by(lambda _key, value: (f"g{number(value) % 3}", number(value)), value=int)
    options = stored(program, store, cache)
    if total == "count":
        totals = grouped.count(**options)
    elif total == "reduce":
        totals = grouped.reduce(lambda so_far, n: so_far + n, lambda so_far, n: so_far - n, **options)
    else:
        totals = grouped.aggregate(int, lambda _, n, so_far: so_far + n, lambda _, n, so_far: so_far - n, **options)
    after = flow.moved(program.partitions).then_table(totals, cache, has_input_keys=False)
    return after if flow.is_ordered else after.then(totals, promise=Promise.LAST_NONZERO, is_finished=True)


@operator(lambda flow: flow.fails_alone and flow.is_ordered, weight=5, by=("map_values", "map_async", "map_batch"))
def reject_results(program, flow, by):
    """An update, or what time releases, fails by itself further on. The record that caused it is kept."""

    def check(value):
        if value is None or number(value) % 3 != 2 or not (flow.is_table or "timer" in value):
            return value
        if program.is_reference:
            return REJECTED
        raise BadRecord(REJECTED)

    async def call(value):
        return check(value)

    if program.case.on_error == "fail":
        return flow
    functions = {"map_values": check, "map_async": call, "map_batch": lambda batch: [check(each) for each in batch]}
    results = flow.it.to_stream() if flow.is_table else flow.it
    return flow.then(getattr(results, by)(functions[by]), is_table=False, is_finished=True)


@operator(joinable_stream, weight=0.4)
def count_without_changelog(program, flow):
    counts = flow.it.group_by_key().count(name=program.name, changelog=False)
    return flow.then_table(counts, None, promise=Promise.AT_MOST, is_finished=True)


@operator(ordered_stream, by=(False, True), store=STORED["store"])
def deduplicate(program, flow, by, store):
    options = stored(program, store, None)
    if not by:
        return flow.then_stateful(flow.it.deduplicate(4 * TICK, **options))
    if program.partitions > 1 and not flow.has_input_keys:
        return flow
    # An id includes its key, so its records keep their order. When it is forgotten depends on the other tasks' records.
    within = 6 * TICK if program.partitions == 1 else FOREVER
    first = flow.it.deduplicate(within, by=lambda key, value: f"{key}/{number(value) % 3}", **options)
    return flow.moved(program.partitions).then_stateful(first)


# Tables


@operator(lambda flow: not flow.has_steps, weight=5, **STORED)
def compacted_table(program, flow, store, cache):
    """In place of the main topic. Compaction may remove any update but a key's last before it is read."""
    rows = program.builder.table(program.topic("compacted"), **stored(program, store, cache))
    return Flow(rows, Promise.LAST).then_table(rows, cache, in_first_task=False, has_own_task=True)


@operator(ordered_stream, weight=2, keeps=("latest", "ttl", "versions"), **STORED)
def to_table(program, flow, keeps, store, cache):
    options = stored(program, store, cache, 5 if keeps == "ttl" else None)
    program.main_feeds_a_table = True
    rows = flow.it.to_table(versioned=8 * TICK if keeps == "versions" else None, **options)
    return flow.then_table(rows, cache, is_versioned=keeps == "versions")


@operator(
    lambda flow: flow.is_table,
    how=("map_values", "filter", "filter_not"),
    named=(False, True),
    ttl=(None, None, 5),
    **STORED,
)
def change_rows(program, flow, how, named, ttl, store, cache):
    def change(value):
        return None if number(value) % 5 == 4 else mixed(value)

    step = partial(getattr(flow.it, how), change if how == "map_values" else lambda _, value: number(value) % 3 == 1)
    if not named or flow.is_windowed:
        return flow.then(step())
    return flow.then_table(step(**stored(program, store, cache, ttl if flow.is_ordered else None)), cache)


@operator(
    lambda flow: flow.is_table and flow.is_ordered and not (flow.is_closed or flow.is_versioned),
    weight=2.5,
    max_records=(None, 2),
    store=STORED["store"],
)
def suppress(program, flow, max_records, store):
    held = flow.it.suppress(4 * TICK, max_records, **stored(program, store, None))
    return flow.then_stateful(held, fails_alone=True)


@operator(lambda flow: flow.is_table and flow.is_ordered and not (flow.is_windowed and flow.asked_to_fold), weight=3)
def to_stream(program, flow):
    if not flow.is_windowed:
        return flow.then(flow.it.to_stream(), is_table=False)
    updates = flow.it.to_stream().map(lambda window, total: (window.key, mixed(total, window.start // 1000)))
    changes = {"is_table": False, "is_windowed": False, "is_closed": False, "may_fold": False}
    return flow.moved(program.partitions).then(updates, **changes)


# Joins


@operator(
    joinable_stream,
    weight=2,
    kind=KINDS,
    side=("branch", "topic"),
    before=(2, 0),
    after=(2, 0, 5),
    grace=(0, 2),
    store=STORED["store"],
)
def join_stream(program, flow, kind, side, before, after, grace, store):
    near = JoinWindows(before=before * TICK, after=after * TICK, grace=grace * TICK)
    joined = getattr(flow.it, kind)(program.side_stream(side), mixed, window=near, **stored(program, store, None))
    return flow.then_stateful(joined)


@operator(
    joinable_stream,
    weight=3,
    kind=KINDS[:2],
    side=("branch", "topic", "preloaded"),
    keeps=("latest", "ttl", "versions", "versions and grace"),
)
def join_table(program, flow, kind, side, keeps):
    options = {"latest": {}, "ttl": {"ttl": 8 * TICK}}.get(keeps, {"versioned": 12 * TICK})
    grace = {"grace": 2 * TICK, "name": program.name} if keeps == "versions and grace" else {}
    return flow.then_stateful(getattr(flow.it, kind)(program.side_table(side, **options), mixed, **grace))


@operator(joinable_stream, weight=0.7, kind=KINDS[:2])
def join_preloaded_totals(program, flow, kind):
    """The stream also waits for the rows that other tasks pass on."""
    # A schedule would show the order in which those arrive.
    keys = None if program.has("stream_schedule") else "abcd"
    rows = program.side_table("preloaded")
    grouped = rows.group_by(lambda key, value: (key if keys is None else keys[number(value) % 4], 1), value=int)
    return flow.then_stateful(getattr(flow.it, kind)(grouped.count(name=f"{program.name}-totals"), mixed))


@operator(unfolded_stream, kind=KINDS[:2], on=(False, True), store=STORED["store"])
def join_global_table(program, flow, kind, on, store):
    rows = program.builder.global_table(program.topic("global"), name=f"{program.name}-global", store=store)
    lookup = {"on": lambda _key, value: (None, "a", "b", "c")[number(value) % 4]} if on else {}
    return flow.then_stateful(getattr(flow.it, kind)(rows, mixed, **lookup))


@operator(
    lambda flow: ordered_table(flow) and flow.in_first_task,
    weight=5,
    kind=KINDS,
    side=("branch", "topic"),
    ttl=(None, None, 5),
    **STORED,
)
def join_tables(program, flow, kind, side, ttl, store, cache):
    joined = getattr(flow.it, kind)(program.side_table(side), mixed, **stored(program, store, cache, ttl))
    return flow.then_table(joined, cache)


@operator(table, weight=2, kind=KINDS, by_foreign_key=(False, True, True), **STORED)
def join_compacted_table(program, flow, kind, by_foreign_key, store, cache):
    left, name = flow.it, program.name
    if not flow.has_own_task:  # the other side arrives at its own pace, and would move time on for earlier steps
        left = left.to_stream().repartition(program.partitions, name=f"{name}-apart").to_table(name=f"{name}-left")
    right = program.builder.table(program.topic("compacted"), name=f"{name}-right")
    options = stored(program, store, cache)
    if by_foreign_key:
        kind, options["on"] = kind.replace("outer", "left"), lambda _key, value: (None, *"abcd")[number(value) % 5]
    changes = {"promise": Promise.LAST, "in_first_task": False, "has_own_task": True, "has_input_keys": False}
    return flow.then_table(getattr(left, kind)(right, mixed, **options), cache, **changes)


@operator(table, kind=KINDS, by_foreign_key=(False, True), **STORED)
def join_table_placed_by_crc32(program, flow, kind, by_foreign_key, store, cache):
    """Its rows arrive while the application runs, so the left side's state is moved to meet them, among the faults."""
    name, options = program.name, stored(program, store, cache)
    left = flow.it.to_stream().repartition(program.partitions, name=f"{name}-apart").to_table(name=f"{name}-left")
    right = program.builder.table(program.topic("crc32"), name=f"{name}-right")
    if by_foreign_key:
        kind, options["on"] = kind.replace("outer", "left"), lambda _key, value: (None, *"abcd")[number(value) % 5]
    changes = {"promise": Promise.LAST, "in_first_task": False, "has_input_keys": False, "is_finished": True}
    return flow.then_table(getattr(left, kind)(right, mixed, **options), cache, **changes)


@operator(joinable_stream, weight=0.7, kind=KINDS, side=("branch", "topic", "same"))
def join_closed_windows(program, flow, kind, side):
    others = flow.it if side == "same" else program.side_stream(side)
    left, right = (
        records.group_by_key().windowed_by(windows_of("tumbling", TICK)).count(name=name, emit="close")
        for records, name in [(flow.it, f"{program.name}-left"), (others, f"{program.name}-right")]
    )
    return flow.then_table(getattr(left, kind)(right, mixed), False, is_windowed=True, is_closed=True, fails_alone=True)


# Processors


@operator(
    ordered_stream,
    weight=3,
    kind=tuple(processors.STORES),
    timers=(False, True),
    how=("process_values", "process"),
    store=STORED["store"],
)
def process(program, flow, kind, timers, how, store):
    make = partial(processors.RemembersAndWaits if timers else processors.Remembers, program.name, kind)
    own = processors.STORES[kind](program.name, store=store)
    processed = getattr(flow.it, how)(make, stores=[own], name=f"{program.name}-processor")
    return (flow.moved(program.partitions) if how == "process" else flow).then_stateful(processed, fails_alone=timers)


@operator(ordered_stream, weight=0.7, max_entries=(2, 1, 3))
def evict(program, flow, max_entries):
    """After a restore or an abort, an LRU store goes by its rows' timestamps. Here those are in the order of use."""
    clock, rows = stores.key_value(f"{program.name}-clock"), stores.lru(program.name, max_entries)
    dated = flow.it.process_values(partial(processors.PutsInOrder, clock.name), stores=[clock])
    return flow.then_stateful(dated.process_values(partial(processors.Remembers, rows.name, "lru"), stores=[rows]))


@operator(ordered_stream, weight=2, kind=tuple(processors.STORES), own_source=(False, True), store=STORED["store"])
def by_hand(program, flow, kind, own_source, store):
    """A processor routes records to a sink and to two others, which share a store and a sink."""
    name, global_topic = program.name, program.topic("global")
    if own_source := own_source and not flow.has_steps:
        topic = program.topic("copy")
    else:
        flow.it.peek(lambda _key, _value: None, name=f"{name}-entry")
    flow = flow.then_stateful(None, is_finished=True)
    routed, remembered = program.output("routed", flow), program.output("remembered", flow)
    children = left, right, direct = [f"{name}-{child}" for child in ("left", "right", "direct")]

    def some_partitions(_key, value, count):
        return [None, [], range(count), 0][number(value) % 4]

    def add(topology):
        if own_source:
            topology.add_source(f"{name}-entry", topic)
        shared, router = processors.STORES[kind](name, store=store), f"{name}-router"
        topology.add_global_store(stores.key_value(f"{name}-settings", store=store), global_topic)
        topology.add_processor(router, partial(processors.Routes, children, f"{name}-settings"), [f"{name}-entry"])
        topology.add_processor(left, partial(processors.Remembers, name, kind), [router], [shared])
        topology.add_processor(right, partial(processors.RemembersAndWaits, name, kind), [router], [name])
        topology.add_sink(direct, routed, [router], partitioner=some_partitions)
        topology.add_sink(f"{name}-sink", remembered, [left, right])

    program.additions.append(add)
    return flow


@operator(ordered_table, weight=2.5, **STORED)
def process_rows(program, flow, store, cache):
    name = f"{program.name}-own"
    make = partial(processors.Remembers, name, "key_value")
    rows = flow.it.process_values(make, stores=[stores.key_value(name)], **stored(program, store, cache))
    return flow.then_table(rows, cache)


@operator(ordered_stream, made_by=("init", "record"), cancels=(False, True))
def stream_schedule(program, flow, made_by, cancels):
    """Schedules start afresh after a restart: one that `init` makes fires once more, and any other is gone."""
    make = partial(processors.Ticks, program.name, made_by, cancels)
    ticks = flow.it.process(make, stores=[stores.key_value(program.name)])
    promise = Promise.AT_LEAST if made_by == "init" else Promise.UNTIL_RESTART
    return flow.then_stateful(ticks, promise=promise, has_input_keys=False, is_finished=True)


@operator(stream, weight=0.7, by=("timer", "schedule"))
def wall_clock(program, flow, by):
    make = partial(processors.DelaysByTimer if by == "timer" else processors.DelaysBySchedule, program.name)
    program.waiting_rooms.append(program.name)
    delayed = flow.it.process(make, stores=[stores.key_value(program.name)])
    return flow.then_stateful(delayed, promise=Promise.BAG)
