"""Where Java 4.4 breaks its own rules. Each case has a model to agree with, and a first edge that shows the defect."""

from functools import partial

from tests.conformance import models
from tests.conformance.scripts import traffic

from .case import append, both, case, ms, start, table_case, text
from .joins import PAIRS
from .tables import ROWS, source_table
from .windows import spelt_out


def publish(table):
    table.to_stream().map(spelt_out, value=str).to("out")


def _outer_join(name, edge, before, after, grace, **options):
    def define(library, builder):
        window = library.JoinWindows(before=ms(before), after=ms(after), grace=ms(grace))
        text(builder).outer_join(text(builder, "right"), both, window=window, name="pairs", value=str).to("out")

    define.__name__ = name
    model = partial(models.outer_join, before=before, after=after, grace=grace)
    case(model=model, random=PAIRS, edges=(edge,), **options)(define)


_outer_join("unmatched_records_leave_on_time", "a@1 b@5 c@8 d@10 e@14 f@16 g@17", before=5, after=5, grace=3)
# Java's hints are cleared, so that the defect above cannot be what these two show.
_outer_join(
    "a_record_out_of_order_waits_for_its_grace", "b@40 a@10 right:a@12", 5, 5, grace=50, java_clear_join_hints=True
)
_outer_join("a_window_to_one_side_is_kept_whole", "a@10 b@16 right:a@16", 0, 6, grace=0, java_clear_join_hints=True)


@table_case(model=partial(models.session_counts, gap=5, grace=0, emit="update"), edges=("a@1 b@6 a@6", "a@1 b@11 a@6"))
def a_session_is_kept_while_it_can_merge(library, builder):
    publish(text(builder).group_by_key().windowed_by(library.SessionWindows(ms(5), grace=ms(0))).count(name="counts"))


@table_case(model=partial(models.time_windows, size=10, advance=10, grace=0, emit="close"), edges=("a@1 a@10 a@100",))
def a_jump_in_time_loses_no_window(library, builder):
    grouped = text(builder).group_by_key().windowed_by(library.TimeWindows(ms(10), grace=ms(0)))
    publish(grouped.aggregate(start, append, name="totals", value=str, emit="close"))


@table_case(model=partial(models.session_counts, gap=5, grace=3, emit="close"), edges=("a@1 b@9 a@6 c@100",))
def a_session_merges_until_it_closes(library, builder):
    grouped = text(builder).group_by_key().windowed_by(library.SessionWindows(ms(5), grace=ms(3)))
    publish(grouped.count(name="counts", emit="close"))


def _sliding(name, edge, grace, emit):
    def define(library, builder):
        grouped = text(builder).group_by_key().windowed_by(library.SlidingWindows(ms(5), grace=ms(grace)))
        publish(grouped.count(name="counts", emit=emit))

    define.__name__ = name
    model = partial(models.sliding_counts, difference=5, grace=grace, emit=emit)
    table_case(model=model, random=traffic(keys=["a", "ab"], lateness=12), edges=(edge,))(define)


_sliding("sliding_windows_count_late_records", "b@20 a@18 a@21", grace=0, emit="update")
_sliding("sliding_windows_emit_once", "a@17 a@18 a@24", grace=3, emit="update")
_sliding("sliding_windows_all_close", "a@10 a@12 a@100", grace=3, emit="close")


@case(model=models.keyless_left_join, random=traffic(["in", "right"], null_keys=1), edges=("-@10",))
def a_left_join_with_grace_takes_null_keys(_library, builder):
    rows = source_table(builder, "versioned", "right")
    text(builder).left_join(rows, both, grace=ms(5), name="patient", value=str).to("out")


@table_case(model=models.keys_by_parity_of_count, edges=("a@1 a@2 b@3",))
def a_new_row_has_no_old_value(_library, builder):
    counts = text(builder).group_by_key().count(name="counts")
    parities = counts.group_by(lambda key, count: (str(count % 2), key), value=str).count(name="parities")
    parities.to_stream().map_values(str, value=str).to("out")


@table_case(
    model=partial(models.time_windows, size=10, advance=5, grace=3, emit="update"),
    random=traffic(["in", "second"]),
    edges=("a@30 second:a@1",),
)
def a_cogroup_has_one_clock(library, builder):
    grouped = text(builder).group_by_key().cogroup(append).cogroup(text(builder, "second").group_by_key(), append)
    windowed = grouped.windowed_by(library.TimeWindows(ms(10), advance=ms(5), grace=ms(3)))
    publish(windowed.aggregate(start, name="totals", value=str))


@table_case(model=partial(models.keys_by_suppressed_value, wait=5), random=ROWS, edges=("a=x@1 a=y@2 b=x@3 c=z@30",))
def a_suppression_retracts_what_it_let_through(_library, builder):
    calm = source_table(builder, "named").suppress(for_=ms(5), name="calm")
    counts = calm.group_by(lambda key, value: (value, key), value=str).count(name="per-value")
    counts.to_stream().map_values(str, value=str).to("out")


@case(model=lambda script: [[(send.key, send.value, send.timestamp)] for send in script], edges=("-@1",))
def a_repartition_keeps_records_with_no_key(_library, builder):
    text(builder).repartition(name="moved").to("out")
