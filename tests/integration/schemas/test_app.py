"""Registry serdes in a running app: on its topics, in its store, across an upgrade and through an outage."""

import json
import textwrap

from tailrace.serdes import SerdeContext, avro
from tests.harness.commands import tailrace
from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.workers import App

FIRST = {"type": "record", "name": "Sum", "fields": [{"name": "cents", "type": "long"}]}
SECOND = {**FIRST, "fields": [*FIRST["fields"], {"name": "upgraded", "type": "boolean", "default": False}]}
SUMMING = """
    import json, os
    from tailrace import StreamsBuilder, serdes

    builder = StreamsBuilder(on_error="skip")
    (
        builder.stream(os.environ["INPUT"], value=serdes.avro(os.environ["SCHEMA"]))
        .group_by_key()
        .reduce(lambda total, each: {**total, "cents": total["cents"] + each["cents"]}, name="sums")
        .to_stream()
        .to(os.environ["OUTPUT"])
    )
"""


def test_an_outage_skips_nothing_and_a_store_evolves(kafka, registry, real_registry, tmp_path):
    source, sink = kafka.create_topic(), kafka.create_topic()
    direct = SerdeContext(source, False, {"schema.registry.url": real_registry.url})
    one_cent, as_written = avro(FIRST).bind(direct).serialize({"cents": 1}), avro().bind(direct).deserialize
    properties = {"schema.registry.url": registry.url}

    with App(kafka.bootstrap, tmp_path, SUMMING, properties, INPUT=source, OUTPUT=sink) as app:
        pod = app.pod()
        for schema, total in ((FIRST, {"cents": 10}), (SECOND, {"cents": 20, "upgraded": False})):
            kafka.produce(source, [("ada", b"not avro"), *[("ada", one_cent)] * 10])
            registry.fault, registry.refused = (503, b"busy"), 0
            pod.environment["SCHEMA"] = json.dumps(schema)
            pod.start()
            wait_until(lambda: registry.refused >= 2, "the app to ask again")
            pod.wait_for_problem("ServiceUnavailable")
            wait_until(lambda: f"Schema Registry at {registry.url} answered HTTP 503" in pod.log)

            registry.fault = None
            wait_for_value(lambda: kafka.latest(sink, value=as_written), {"ada": total})
            pod.wait_for(lambda status: [problem.reason for problem in status.problems] == ["RecordsLeftOut"])
            pod.stop()


def test_dev_brings_a_registry_and_encodes_the_samples(tmp_path):
    tailrace("init", ".", cwd=tmp_path)
    (tmp_path / "app.py").write_text(textwrap.dedent(SUMMING))
    (tmp_path / "samples/orders.jsonl").write_text('{"key": "ada", "value": {"cents": 2}}\n' * 2)
    variables = {"INPUT": "orders", "OUTPUT": "sums", "SCHEMA": json.dumps(FIRST)}
    with (tmp_path / "streamapp.yaml").open("a") as manifest:
        manifest.write("    schemaRegistry: {url: 'http://registry.invalid'}\n")
        manifest.write(f"  env: {json.dumps([{'name': name, 'value': value} for name, value in variables.items()])}\n")

    assert tailrace("dev", "--once", cwd=tmp_path).stdout.endswith('sums\tada\t{"cents": 4}\n')
