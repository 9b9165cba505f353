"""What Java wrote, with Connect's JsonConverter, Debezium's types and Apicurio's Avro serializer, is read exactly."""

import json
import random
import subprocess
from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest

from benchmarks.java import java_command
from tailrace import serdes
from tailrace.dev import jvm
from tailrace.dev.broker import KAFKA_VERSION
from tailrace.dev.registry import VERSION as REGISTRY_VERSION
from tests.harness.workers import app  # noqa: F401

LIBRARIES = (
    *(f"org.apache.kafka:{name}:{KAFKA_VERSION}" for name in ("connect-json", "connect-api", "kafka-clients")),
    "io.debezium:debezium-core:3.4.3.Final",
    f"io.apicurio:apicurio-registry-serdes-avro-serde:{REGISTRY_VERSION}",
    "org.slf4j:slf4j-simple:1.7.36",
)
# The first test's time includes its fixtures: a registry's start, and up to 300 s for Java.
pytestmark = pytest.mark.timeout(720)

FORMS = ("enveloped", "bare", "avro")
PARTITIONS = 3
TOTALLING = """
    import os
    from decimal import Decimal
    from typing import TypedDict
    from tailrace import StreamsBuilder, serdes

    class Id(TypedDict):
        id: int

    class Row(TypedDict, total=False):
        customer_id: int
        total: Decimal
        country: str

    class Change(TypedDict):
        after: Row | None

    SERDES = {
        "enveloped": (serdes.connect_json(Id), serdes.connect_json(Change), Row),
        "bare": (serdes.connect_json(Id), serdes.connect_json(Change, scales={"total": 2}), Row),
        "avro": (serdes.avro(), serdes.avro(), serdes.avro()),
    }
    builder = StreamsBuilder()
    for form, (key, change, row) in SERDES.items():
        prefix = f"{os.environ['PREFIX']}.{form}"
        orders, customers = (
            builder.table(f"{prefix}.{table}", key=key, value=change, name=f"{form}-{table}")
            .map_values(lambda change: change["after"], value=row)
            for table in ("orders", "customers")
        )
        (
            orders.join(
                customers,
                lambda order, customer: order | customer,
                on=lambda _, order: {"id": order["customer_id"]},
                name=f"{form}-sales",
                value=row,
            )
            .group_by(lambda _, sale: (sale["country"], sale), key=str, value=row)
            .aggregate(
                Decimal,
                lambda _, sale, total: total + sale["total"],
                lambda _, sale, total: total - sale["total"],
                name=f"{form}-totals",
            )
            .to_stream()
            .to(f"{prefix}.totals")
        )
"""


def history():
    """Lines for Capture.java, and each country's total at their end."""
    draw, lines, tables = random.Random(7), [], {"customers": {}, "orders": {}}
    for _ in range(300):
        if draw.random() < 0.3:
            table, key, row = "customers", draw.randrange(20), (draw.choice(["SE", "KE", "JP", "ÅL"]),)
        else:
            total = Decimal(draw.randrange(-(10**4), 10**20)).scaleb(-2)
            table, key, row = "orders", draw.randrange(100), (draw.randrange(20), total)
        rows = tables[table]
        op = "c" if key not in rows else draw.choice("uud")
        rows[key] = row
        lines.append(" ".join(map(str, (table, op, key, *row))))
        if op == "d":
            del rows[key]
    totals = defaultdict(Decimal)
    for customer, total in tables["orders"].values():
        if customer in tables["customers"]:
            totals[tables["customers"][customer][0]] += total
    return lines, dict(totals)


@pytest.fixture(scope="module")
def prefix(kafka, real_registry, tmp_path_factory):
    """That of the topics which Java has filled."""
    prefix = kafka.unique("shop")
    for name in ("types", *(f"{form}.{each}" for form in FORMS for each in ("orders", "customers", "totals"))):
        kafka.create_topic(f"{prefix}.{name}", PARTITIONS)
    directory = tmp_path_factory.mktemp("java")
    (changes := directory / "changes").write_text("\n".join(history()[0]), "utf-8")
    arguments = (prefix, kafka.bootstrap, real_registry.url.replace("ccompat/v6", "registry/v2"), str(changes))
    options = [*jvm.QUICK_START, f"-Djava.io.tmpdir={directory}"]
    source = Path(__file__).with_name("Capture.java")
    subprocess.run(java_command(source, *arguments, jvm_options=options, artifacts=LIBRARIES), check=True, timeout=300)
    return prefix


def test_tables_join_and_total_exactly(kafka, real_registry, prefix, app):  # noqa: F811
    right = history()[1]
    assert len(right) == 4
    written = [message.value() for message in kafka.read(f"{prefix}.avro.orders")]
    assert len({value[:5] for value in written if value is not None}) == 2, "two versions of the schema"

    pod = app(TOTALLING, {"schema.registry.url": real_registry.url}, PREFIX=prefix).start()

    def totals():
        return {form: kafka.latest(f"{prefix}.{form}.totals", value=lambda v: Decimal(json.loads(v))) for form in FORMS}

    def is_done(status):
        """The totals are read last, since that takes a consumer for each topic, and CPU from the application."""
        return status.lag == 0 and not status.problems and totals() == dict.fromkeys(FORMS, right)

    pod.wait_for(is_done, "the right totals", timeout=180)
    assert totals() == dict.fromkeys(FORMS, right)


def test_each_logical_type_has_the_value_that_java_gave_it(kafka, prefix):
    amount, day = Decimal("-12345678901234567890123456789.10"), date(1969, 7, 20)
    millis, micros = time(20, 17, 40, 123000), time(20, 17, 40, 123456)
    right = {
        **dict.fromkeys(("decimal", "variable"), amount),
        **dict.fromkeys(("connect_date", "date", "iso_date"), day),
        **dict.fromkeys(("connect_time", "time"), millis),
        **dict.fromkeys(("micro_time", "nano_time", "iso_time"), micros),
        **dict.fromkeys(("connect_timestamp", "timestamp"), datetime.combine(day, millis, UTC)),
        **{f"{kind}_timestamp": datetime.combine(day, micros, UTC) for kind in ("micro", "nano", "zoned", "iso")},
        "zoned_time": micros.replace(tzinfo=UTC),
        "duration": timedelta(days=1, hours=2, minutes=3, seconds=4.5),
        "bytes": b"\xff\0",
        "map": {7: amount},
    }
    kinds = {name: type(value) for name, value in right.items()} | {"map": dict[int, Decimal]}
    serde = serdes.connect_json(msgspec.defstruct("Row", list(kinds.items()), forbid_unknown_fields=True))

    rows = [msgspec.structs.asdict(serde.deserialize(each.value())) for each in kafka.read(f"{prefix}.types")]

    assert rows == [right, right]
