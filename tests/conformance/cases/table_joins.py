"""Joins of two tables, by primary and by foreign key."""

from tests.conformance.scripts import traffic

from .case import both, table_case, text
from .tables import KINDS, source_table

PAIRS = traffic(["in", "right"], null_values=0.3)
HOWS = ["join", "left_join", "outer_join"]


@table_case(each={"how": HOWS, "kind": KINDS}, random=PAIRS)
def table_table(_library, builder, how, kind):
    left, right = source_table(builder, kind), source_table(builder, kind, "right")
    getattr(left, how)(right, both, value=str).to_stream().to("out")


@table_case(each={"how": HOWS}, random=PAIRS)
def table_table_materialized(_library, builder, how):
    left, right = source_table(builder, "named"), source_table(builder, "named", "right")
    joined = getattr(left, how)(right, both, name="joined", value=str)
    joined.filter(lambda _key, value: not value.endswith("1")).to_stream().to("out")


@table_case(each={"how": HOWS}, random=traffic(["in", "right"], values=["x", "y"], null_values=0.3))
def table_table_then_count(_library, builder, how):
    """The join must work out old values too."""
    joined = getattr(source_table(builder, "named"), how)(source_table(builder, "named", "right"), both, value=str)
    joined.group_by(lambda key, value: (value, key), value=str).count(name="counts").to_stream().to("out")


@table_case(each={"how": HOWS}, random=traffic(["in", "right", "third"], null_values=0.3))
def table_table_looked_up(_library, builder, how):
    joined = getattr(source_table(builder, "named"), how)(source_table(builder, "named", "right"), both, value=str)
    text(builder, "third").left_join(joined, both, value=str).to("out")


@table_case(random=traffic(["in", "right", "third"], null_values=0.3))
def three_tables(_library, builder):
    first, second, third = (source_table(builder, "named", topic) for topic in ("in", "right", "third"))
    first.left_join(second, both, value=str).outer_join(third, both, value=str).to_stream().to("out")


def foreign_key(_key, value):
    return None if value.startswith("none") else value.partition(".")[0]


REFERENCES = traffic(
    ["in", "in", "right"], values=["a.1", "a.2", "ab.1", "b.1", ".1", "z.1", "none.1", "none.2"], null_values=0.2
)
FOREIGN_EDGES = (
    "k=a.1@1 right:a=x@2 k=a.2@3 k=b.1@4 right:b=y@5 j=b.1@6 right:b=z@4 right:b=-@7 k=none.1@8 k=-@9 k=-@10 j=-@11",
    "right:a=x@9 k=none.1@1 k=a.1@2 k=none.1@3 k=none.2@4 k=-@5 k=a.1@6 k=-@7 right:a=y@8",
)


@table_case(each={"how": ["join", "left_join"], "kind": KINDS}, random=REFERENCES, edges=FOREIGN_EDGES)
def foreign_key_join(_library, builder, how, kind):
    left, right = source_table(builder, kind), source_table(builder, kind, "right")
    getattr(left, how)(right, both, on=foreign_key, name="joined", value=str).to_stream().to("out")


@table_case(random=REFERENCES)
def foreign_key_join_then_filter(_library, builder):
    left, right = source_table(builder, "named"), source_table(builder, "named", "right")
    joined = left.join(right, both, on=lambda key, _value: key[:1], name="joined", value=str)
    joined.filter(lambda _key, value: value.endswith("1")).to_stream().to("out")
