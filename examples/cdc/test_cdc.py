"""A real database is changed at random. Its own `GROUP BY` says what the totals must be."""

import base64
import json
import random
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from tailrace.loading import load_topology
from tailrace.testing import TopologyTestDriver

COUNTRIES = ["SE", "KE", "JP"]
ID = {"type": "int32", "field": "id"}
MONEY = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
COLUMNS = {
    "customers": [ID, {"type": "string", "field": "country"}],
    "orders": [ID, {"type": "int32", "field": "customer_id"}, {**MONEY, "field": "total"}],
}


def debezium(table, op, before, after):
    """The keys and values that Debezium writes for one change to a row."""

    def enveloped(name, fields, payload):
        schema = {"type": "struct", "fields": fields, "optional": False, "name": f"shop.public.{table}.{name}"}
        return json.dumps({"schema": schema, "payload": payload}, separators=(",", ":")).encode()

    def written(row):
        if row is None or "total" not in row:
            return row
        cents = row["total"].to_bytes(row["total"].bit_length() // 8 + 1, signed=True)
        return {**row, "total": base64.b64encode(cents).decode()}

    fields = [{"type": "struct", "fields": COLUMNS[table], "optional": True, "field": f} for f in ("before", "after")]
    event = {"before": written(before), "after": written(after), "op": op}
    key = enveloped("Key", [ID], {"id": (after or before)["id"]})
    value = enveloped("Envelope", [*fields, {"type": "string", "field": "op"}], event)
    return [(key, value), (key, None)] if op == "d" else [(key, value)]


class Shop:
    def __init__(self, database, seed):
        self.database, self.random = database, random.Random(seed)
        database.row_factory = sqlite3.Row
        database.executescript(
            "CREATE TABLE customers (id PRIMARY KEY, country); CREATE TABLE orders (id PRIMARY KEY, customer_id, total)"
        )

    def change(self):
        draw = self.random
        if draw.random() < 0.35:
            table, row = "customers", {"id": draw.randrange(8), "country": draw.choice(COUNTRIES)}
        else:
            cents = draw.randrange(-500, 10**12)
            table, row = "orders", {"id": draw.randrange(25), "customer_id": draw.randrange(8), "total": cents}
        found = self.database.execute(f"DELETE FROM {table} WHERE id = :id RETURNING *", row).fetchall()
        before = dict(found[0]) if found else None
        if before is not None and draw.random() < 0.3:
            return table, "d", before, None
        self.database.execute(f"INSERT INTO {table} VALUES ({', '.join(f':{name}' for name in row)})", row)
        return table, "c" if before is None else "u", before, row

    def snapshot(self):
        tables = ("orders", "customers")
        return [(t, "r", None, dict(row)) for t in tables for row in self.database.execute(f"SELECT * FROM {t}")]

    def revenue(self):
        query = "SELECT country, count(*), sum(total) FROM orders JOIN customers c ON c.id = customer_id GROUP BY 1"
        return {country: (count, Decimal(cents) / 100) for country, count, cents in self.database.execute(query)}


def revenue(driver):
    totals = driver.store("revenue").all()
    return {country: (each.orders, each.total) for country, each in totals if each.orders != 0 or each.total != 0}


def test_the_samples_total_by_country(sampled):
    assert revenue(sampled) == {"KE": (2, Decimal("62.50")), "SE": (1, Decimal("0.10"))}


@pytest.mark.slow
@pytest.mark.parametrize("partitions", [4, {"shop.public.orders": 3, "shop.public.customers": 2}])
def test_the_totals_are_the_databases_own(partitions):
    topology = load_topology("cdc:builder", Path(__file__).parent)
    with (
        closing(sqlite3.connect(":memory:")) as database,
        TopologyTestDriver(topology, partitions=partitions) as driver,
    ):
        shop = Shop(database, seed=1)

        def capture(changes):
            for table, *change in changes:
                for key, value in debezium(table, *change):
                    driver.input(f"shop.public.{table}").write(key, value)
            driver.settle()
            assert revenue(driver) == shop.revenue() != {}

        for _ in range(40):
            shop.change()
        capture(shop.snapshot())
        for _ in range(3):
            capture([shop.change() for _ in range(40)])
        driver.restart()
        capture(shop.snapshot())  # a connector that has lost its offsets sends every row again
        capture([shop.change() for _ in range(40)])
