"""Code that is only tried out leaves the schema registry as it is."""

import json
import uuid

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tailrace import StreamsBuilder, serdes
from tailrace.cli.explaining.explanation import Explanation
from tailrace.engine.blueprints import blueprint_for
from tailrace.sandbox import Sandbox
from tailrace.serdes.registry.client import registry_for
from tailrace.testing.memory import MemoryKafka

pytestmark = pytest.mark.slow


def avro(*names):
    fields = [{"name": name, "type": "long", "default": 0} for name in names]
    return serdes.avro({"type": "record", "name": "Row", "fields": fields}), lambda cents: {"cents": cents}


def json_schema():
    schema = {"title": "Row", "type": "object", "properties": {"cents": {"type": "integer"}}}
    return serdes.json_schema(schema), lambda cents: {"cents": cents}


def protobuf_with_an_import():
    pool, field = descriptor_pool.DescriptorPool(), descriptor_pb2.FieldDescriptorProto
    money = descriptor_pb2.FileDescriptorProto(name="money.proto", syntax="proto3")
    money.message_type.add(name="Money").field.add(name="cents", number=1, type=field.TYPE_INT32)
    row = descriptor_pb2.FileDescriptorProto(name="row.proto", syntax="proto3", dependency=["money.proto"])
    row.message_type.add(name="Row").field.add(name="paid", number=1, type=field.TYPE_MESSAGE, type_name=".Money")
    for file in (money, row):
        pool.Add(file)
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Row"))
    return serdes.protobuf(message), lambda cents: message(paid={"cents": cents})


def latest_rows(serde, make):
    builder = StreamsBuilder()
    rows = builder.stream("in", value=int).map_values(make, value=serde).repartition(name="moved")
    rows.to_table(name="rows").to_stream().to("out", value=serde)
    return builder


def explained(app, builder, message):
    blueprint = blueprint_for(builder.build(), app.config)
    with Sandbox(blueprint, MemoryKafka(app.cluster, app.config), clock=app.cluster.clock) as sandbox:
        return Explanation.of(blueprint, sandbox, message).document()


def versions(app):
    registry = registry_for(app.config.properties)
    return {subject: registry.get_versions(subject) for subject in registry.get_subjects()}


@pytest.mark.parametrize("form", [lambda: avro("cents"), json_schema, protobuf_with_an_import])
def test_a_schema_that_the_registry_lacks_is_written_and_read_without_it(stepped, form):
    builder = latest_rows(*form())
    app = stepped(builder, {"schema.registry.url": f"mock://{uuid.uuid4()}"})
    document = explained(app, builder, app.send("in", "ann", 17))
    (output,) = document["outputs"]
    assert document["verdict"] == "passed" and '"cents": 17' in json.dumps(output["value"])
    assert versions(app) == {}


def test_a_changed_schema_adds_no_version_and_a_known_one_keeps_its_id(stepped):
    deployed = latest_rows(*avro("cents"))
    app = stepped(deployed, {"schema.registry.url": f"mock://{uuid.uuid4()}"})
    message = app.send("in", "ann", 17)
    app.start()
    app.settle()
    before = versions(app)

    (output,) = explained(app, latest_rows(*avro("cents", "tip")), message)["outputs"]
    assert (output["value"], versions(app)) == ({"cents": 17, "tip": 0}, before)

    with Sandbox(app.blueprint, MemoryKafka(app.cluster, app.config), clock=app.cluster.clock) as sandbox:
        assert sandbox.run(message).sent[-1].value() == app.cluster.topics["out"].history[0].value()
