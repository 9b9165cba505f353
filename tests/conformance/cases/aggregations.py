"""Aggregations without windows: of streams, of tables, and of several streams at once."""

from tests.conformance.scripts import traffic

from .case import STORAGES, append, start, table_case, text
from .tables import KINDS, ROWS, source_table


@table_case(each={"storage": STORAGES})
def count(_library, builder, storage):
    text(builder).group_by_key().count(name="counts", store=storage).to_stream().to("out")


@table_case(random=traffic(values=["", "one", "one two one", "two three"], null_values=0))
def word_count(_library, builder):
    words = text(builder).flat_map_values(str.split, value=str)
    words.group_by(lambda _key, word: word).count(name="counts").to_stream().to("out")


@table_case(random=ROWS)
def reduce(_library, builder):
    regrouped = text(builder).group_by(lambda key, value: None if key == "b" else value)
    regrouped.reduce(lambda total, value: total[-6:] + value, name="reduced").to_stream().to("out")


@table_case(random=ROWS)
def aggregate_with_deletes(library, builder):
    def add(key, value, total):
        return library.DELETE if value == "x" else append(key, value, total)

    text(builder).group_by_key().aggregate(start, add, name="totals", value=str).to_stream().to("out")


@table_case(random=ROWS)
def aggregate_as_json(_library, builder):
    lengths = (
        text(builder).group_by_key().aggregate(lambda: 0, lambda _key, value, total: total + len(value), name="sums")
    )
    lengths.to_stream().to("out")


@table_case(outputs=("out", "latest"))
def two_aggregations_of_one_grouping(_library, builder):
    grouped = text(builder).group_by_key()
    grouped.count(name="counts").to_stream().to("out")
    grouped.reduce(lambda _total, value: value, name="latest").to_stream().to("latest")


# With no cache, Java passes on the initializer's value as a new row's old one. Its cache, which the driver flushes at
# every record, passes on null.
@table_case(java_cache=True)
def count_then_filter(_library, builder):
    counts = text(builder).group_by_key().count(name="counts")
    counts.filter(lambda _key, count: count % 4 in {0, 3}).to_stream().to("out")


@table_case(java_cache=True)
def count_of_counts(_library, builder):
    counts = text(builder).group_by_key().count(name="counts")
    parities = counts.group_by(lambda key, count: (str(count % 2), key), value=str)
    parities.count(name="parities", cache=False).to_stream().to("out")


@table_case(each={"kind": KINDS}, random=ROWS)
def table_count(_library, builder, kind):
    regrouped = source_table(builder, kind).group_by(lambda key, value: (value, key), value=str)
    regrouped.count(name="counts").to_stream().to("out")


@table_case(random=ROWS)
def table_reduce(_library, builder):
    regrouped = source_table(builder, "named").group_by(lambda key, value: (str(len(value)), key + value), value=str)
    reduced = regrouped.reduce(lambda t, v: f"{t[-12:]}+{v}", subtractor=lambda t, v: f"{t[-12:]}-{v}", name="reduced")
    reduced.to_stream().to("out")


@table_case(random=ROWS)
def table_aggregate_with_nulls_and_deletes(library, builder):
    def regroup(key, value):
        return None if value == "x" else str(len(value) > 1), None if value == "long" else key + value

    def subtract(_key, value, total):
        return library.DELETE if value.startswith("b") else f"{total}-{value}"

    regrouped = source_table(builder, "named").group_by(regroup, value=str)
    regrouped.aggregate(start, append, subtractor=subtract, name="totals", value=str).to_stream().to("out")


@table_case(random=ROWS)
def table_filter_then_count(_library, builder):
    kept = source_table(builder, "named").filter(lambda _key, value: value != "x").map_values(str.upper, value=str)
    kept.group_by(lambda key, value: (value[:1], key), value=str).count(name="counts").to_stream().to("out")


def cogrouped(builder):
    first, second = text(builder).group_by_key(), text(builder, "second").group_by_key()
    return first.cogroup(append).cogroup(second, lambda _key, value, total: f"{total}*{value}")


@table_case(random=traffic(["in", "second"]))
def cogroup(_library, builder):
    cogrouped(builder).aggregate(start, name="totals", value=str).to_stream().to("out")


@table_case(random=traffic(["in", "second"], values=["a", "b", "c"]))
def cogroup_after_a_key_change(_library, builder):
    first, second = text(builder).group_by(lambda _key, value: value), text(builder, "second").group_by_key()
    totals = first.cogroup(append).cogroup(second, append).aggregate(start, name="totals", value=str)
    totals.to_stream().to("out")
