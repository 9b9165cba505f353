"""What the registry serdes do before they meet a registry. tests/integration/schemas has the rest."""

import json

import pytest

from tailrace import StreamsBuilder, serdes
from tailrace.errors import TopologyError, UnavailableError
from tailrace.topology import Blueprint
from tailrace.topology.differences import differences

FIRST = {"type": "record", "name": "Id", "fields": [{"name": "id", "type": "long"}]}
SECOND = {**FIRST, "fields": [*FIRST["fields"], {"name": "region", "type": "string", "default": ""}]}


def lock(key, value):
    builder = StreamsBuilder()
    builder.stream("rows", key=serdes.avro(key), value=serdes.avro(value)).group_by_key().reduce(max, name="rows")
    return Blueprint(builder.build(), "app").lock()


def test_a_stored_value_may_evolve_and_a_stored_key_may_not():
    assert differences(lock(FIRST, FIRST), lock(FIRST, SECOND)) == []
    assert differences(lock(FIRST, FIRST), lock(SECOND, FIRST))[0].loses_state


def test_reformatting_a_schema_changes_nothing(tmp_path):
    (file := tmp_path / "id.avsc").write_text(json.dumps(FIRST, indent=4), "utf-8-sig", newline="\r\n")

    assert lock(file, FIRST) == lock(json.dumps(FIRST), FIRST) == lock(FIRST, FIRST)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: serdes.avro("order.avsc"), "Path of a file"),
        (lambda: serdes.avro({"type": "recrod"}), "recrod"),
        (lambda: serdes.avro(FIRST, config={"auto.register": False}), r"auto\.register"),
        (lambda: serdes.json_schema({"type": "objekt"}), "objekt"),
        (lambda: serdes.protobuf(dict), "message class"),
    ],
)
def test_a_mistake_raises_where_the_serde_is_made(make, complaint):
    with pytest.raises(TopologyError, match=complaint):
        make()


def test_a_missing_url_is_not_the_records_fault():
    with pytest.raises(UnavailableError, match=r"schema\.registry\.url"):
        serdes.avro(FIRST).bind(serdes.SerdeContext("t", False)).serialize({"id": 1})


@pytest.mark.parametrize("make", [serdes.avro, serdes.json_schema])
def test_a_schema_file_that_is_not_json_is_named_with_its_line(make, tmp_path):
    (file := tmp_path / "order.avsc").write_text('{\n  // an order\n  "type": "string"\n}')

    with pytest.raises(TopologyError, match=r"order\.avsc is not valid JSON: .*line 2"):
        make(file)
