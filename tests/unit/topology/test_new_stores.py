"""What a store that an upgrade adds begins with."""

import pytest

from tailrace import StreamsBuilder
from tailrace.topology import Blueprint
from tailrace.topology.differences import differences


def blueprint(added=lambda *_: None):
    builder = StreamsBuilder()
    customers, orders = builder.table("customers"), builder.stream("orders")
    customers.to_stream().to("copies")
    added(builder, customers, orders, orders.group_by_key().count(name="totals"))
    return Blueprint(builder.build(), "app")


def first(key, _value):
    return key[0], key


UPGRADES = {
    "is filled from customers": [
        lambda _builder, customers, orders, _totals: orders.join(customers, max).to("out"),
        lambda _builder, customers, *_: customers.filter(max, name="some"),
    ],
    "starts empty": [
        lambda _builder, _customers, orders, _totals: orders.group_by_key().count(name="more"),
        lambda _builder, customers, *_: customers.to_stream().group_by_key().count(name="updates"),
        lambda builder, *_: builder.table("new", name="new").group_by(first).count(name="initials"),
    ],
    "would lack the rows that table customers already has": [
        lambda _builder, customers, *_: customers.group_by(first).count(name="initials"),
        lambda builder, customers, *_: customers.join(builder.table("countries"), max, on=max, name="located"),
    ],
    "would lack the rows that table totals already has": [
        lambda *made: made[-1].group_by(first).count(name="initials"),
        lambda *made: made[-1].map_values(str, name="texts"),
    ],
}


@pytest.mark.parametrize(("said", "added"), [(said, each) for said, upgrades in UPGRADES.items() for each in upgrades])
def test_a_store_that_would_miss_a_tables_rows_holds_the_upgrade(said, added):
    new = blueprint(added)
    found = differences(blueprint().lock(), new.lock(), new)
    assert any(said in each.message for each in found), found
    assert any(each.loses_state for each in found) == ("would lack" in said)
