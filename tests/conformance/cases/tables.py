"""Tables: sources, row-by-row steps and suppression."""

from tests.conformance.scripts import traffic

from .case import STORAGES, case, ms, table_case, text

ROWS = traffic(values=["", "x", "y", "long", "longer"], null_values=0.25)


def is_long(_key, value):
    return len(value) > 1


def source_table(builder, kind, topic="in"):
    options = {"unnamed": {}, "named": {"name": topic}, "versioned": {"name": topic, "versioned": ms(10)}}[kind]
    return builder.table(topic, value=str, **options)


KINDS = ["unnamed", "named", "versioned"]


@table_case(each={"kind": KINDS}, random=ROWS, edges=("a=x@20 a=y@10 a=z@9 b=x@9 a=-@15 a=-@21 a=w@20 c=-@21",))
def table(_library, builder, kind):
    source_table(builder, kind).to_stream().to("out")


@table_case(random=ROWS)
def table_in_memory_without_changelog(_library, builder):
    builder.table("in", value=str, name="rows", store="memory", changelog=False).filter(is_long).to_stream().to("out")


@table_case(each={"kind": KINDS}, random=ROWS, outputs=("out", "rest"))
def table_filter(_library, builder, kind):
    rows = source_table(builder, kind)
    rows.filter(is_long).to_stream().to("out")
    rows.filter_not(is_long).to_stream().to("rest")


@table_case(each={"kind": KINDS}, random=ROWS)
def table_filter_materialized(_library, builder, kind):
    kept = source_table(builder, kind).filter(is_long, name="kept")
    kept.filter_not(lambda _key, value: value == "long").to_stream().to("out")


@table_case(each={"kind": KINDS, "name": [None, "mapped"]}, random=ROWS)
def table_map_values(_library, builder, kind, name):
    mapped = source_table(builder, kind).map_values(
        lambda value: None if value == "x" else value * 2, value=str, name=name
    )
    mapped.filter(lambda _key, value: len(value) > 2).to_stream().to("out")


@table_case(each={"name": [None, "shouted"]}, random=ROWS)
def table_process_values(library, builder, name):
    class Shout(library.Processor):
        def process(self, record):
            self.context.forward(
                record.replace(value=None if record.value is None else f"{record.key}:{record.value}!")
            )

    source_table(builder, "named").process_values(Shout, value=str, name=name).to_stream().to("out")


@table_case(each={"storage": STORAGES}, random=ROWS)
def to_table(_library, builder, storage):
    text(builder).to_table(name="rows", store=storage).filter(is_long).to_stream().to("out")


@table_case(random=ROWS)
def to_table_after_a_key_change(_library, builder):
    text(builder).map(lambda key, value: (value, key), value=str).to_table(name="rows").to_stream().to("out")


@table_case(each={"limit": [0, 5]}, random=ROWS, edges=("a@1 b@5 a@5 b@6 c@9 c@10 a@4 d@11 d=-@12 e@30",))
def suppress(_library, builder, limit):
    source_table(builder, "named").suppress(for_=ms(limit), name="calm").to_stream().to("out")


@table_case(edges=("b@1 a@1 c@1 d@2 a@2 e@40",))
def suppress_max_records(_library, builder):
    counts = text(builder).group_by_key().reduce(lambda _total, value: value, name="latest")
    counts.suppress(for_=ms(20), max_records=2, name="calm").to_stream().to("out")


@case(random=traffic(["in", "rows"], values=["", "x", "y", "long"]))
def suppress_then_look_up(_library, builder):
    """A join sees a suppressed table as it was last emitted."""
    calm = source_table(builder, "named", "rows").suppress(for_=ms(5), name="calm")
    text(builder).left_join(calm, lambda left, right: f"{left}&{right}", value=str).to("out")
