"""Joins of a stream: with a stream, a table or a global table."""

from functools import partial

from tests.conformance.scripts import traffic

from .case import both, case, ms, text
from .tables import KINDS, source_table

PAIRS = traffic(["in", "right"], keys=["a", "a", "ab", ""], lateness=25)
WINDOW_EDGES = (
    "a@10 right:a@15 right:a@16 right:a@5 right:a@4 right:b@20 b@25 b@26 b@15 b@14 c@60",
    "a@1 b@5 right:c@6 right:d@7 e@9 e@10 right:f@11 f@14 right:-@15 -@16 g=-@30 g@29 g@30 right:a@2 h@90",
)
SHAPES = {"even": (5, 5, 0), "grace": (5, 5, 3), "before": (7, 2, 3), "after": (1, 6, 0)}


def join_windows(library, shape):
    before, after, grace = map(ms, SHAPES[shape])
    if before == after:
        return library.JoinWindows(before, grace=grace)
    return library.JoinWindows(before=before, after=after, grace=grace)


def clear_of_the_grace(script, how, shape):
    """Leaves out the records that only the grace keeps waiting for a partner, since Java gives those at once."""
    before, after, grace = SHAPES[shape]
    ahead = {"join": {}, "left_join": {"in": after}, "outer_join": {"in": after, "right": before}}[how]
    now, kept = 0, []
    for send in script:
        now = max(now, send.timestamp)
        if send.topic not in ahead or not 0 < now - send.timestamp - ahead[send.topic] <= grace:
            kept.append(send)
    return kept


# Java skips its scan for unmatched records on a stale hint, so that they leave late. The hint is cleared at each input.
@case(
    each={"how": ["join", "left_join", "outer_join"], "shape": list(SHAPES)},
    random=PAIRS,
    edges=WINDOW_EDGES,
    around_java=clear_of_the_grace,
    java_clear_join_hints=True,
    java_lends_headers=True,
)
def stream_stream(library, builder, how, shape):
    join = getattr(text(builder), how)
    join(text(builder, "right"), both, window=join_windows(library, shape), name="pairs", value=str).to("out")


@case(
    each={"how": ["join", "left_join", "outer_join"]},
    random=PAIRS,
    around_java=partial(clear_of_the_grace, shape="grace"),
    java_clear_join_hints=True,
    java_lends_headers=True,
)
def stream_stream_after_key_changes(library, builder, how):
    left, right = (text(builder, topic).select_key(lambda key, _value: key and key[0]) for topic in ("in", "right"))
    getattr(left, how)(right, both, window=join_windows(library, "grace"), name="pairs", value=str).to("out")


@case()
def stream_with_itself(library, builder):
    source = text(builder)
    source.join(source, both, window=join_windows(library, "grace"), name="pairs", value=str).to("out")


@case(
    each={"how": ["join", "left_join"], "kind": KINDS},
    random=PAIRS,
    edges=("right:a@10 right:a@20 a@9 a@10 a@19 a@20 right:a=-@25 a@24 a@25 right:b@40 a@24 a@29 a@30 b@39 b@40",),
)
def stream_table(_library, builder, how, kind):
    getattr(text(builder), how)(source_table(builder, kind, "right"), both, value=str).to("out")


@case(each={"how": ["join", "left_join"]}, random=PAIRS)
def stream_table_after_a_key_change(_library, builder, how):
    moved = text(builder).select_key(lambda key, _value: key and key[0])
    getattr(moved, how)(source_table(builder, "named", "right"), both, name="enriched", value=str).to("out")


@case(random=PAIRS)
def stream_with_a_derived_table(_library, builder):
    """An unmaterialized step is worked out again at each look-up."""
    rows = source_table(builder, "unnamed", "right").filter(lambda _key, value: not value.endswith("1"))
    text(builder).left_join(rows.map_values(str.upper, value=str), both, value=str).to("out")


@case()
def stream_with_its_own_count(_library, builder):
    source = text(builder)
    source.left_join(source.group_by_key().count(name="counts"), both, value=str).to("out")


def _with_grace(how, random):
    @case(
        each={"how": [how], "grace": [0, 5]},
        random=random,
        edges=("a@10 right:a@9 b@14 b@15 a@10 a@11 right:b@15 c@30",),
    )
    def stream_table_with_grace(_library, builder, how, grace):
        rows = source_table(builder, "versioned", "right")
        getattr(text(builder), how)(rows, both, grace=ms(grace), name="patient", value=str).to("out")


_with_grace("join", PAIRS)
_with_grace("left_join", traffic(["in", "right"], null_keys=0))  # Java throws on a null key here


@case(each={"how": ["join", "left_join"]}, random=traffic(["in", "right"], values=["a", "ab", "b", "", "none"]))
def stream_global(_library, builder, how):
    rows = builder.global_table("right", value=str, name="rows")
    join = getattr(text(builder), how)
    join(rows, both, on=lambda _key, value: None if value == "none" else value, value=str).to("out")
