"""Whole jobs, killed in mid-stream on a real broker, give what the test driver gives when nothing goes wrong."""

import json
import random
import time
from collections import defaultdict
from pathlib import Path

import pytest

from tailrace.config import Config
from tailrace.engine.blueprints import blueprint_for
from tailrace.loading import load_topology
from tailrace.spec.manifest import load_manifest
from tailrace.testing import TopologyTestDriver
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker import every_operator

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples"
HOUR_MS = 3_600_000
FOREVER = {"retention.ms": -1}


def crash(pod, step, send):
    file = Path(pod.app.environment["CRASH_FILE"])
    pod.wait_for(lambda status: status.ready and status.lag == 0 and status.commits > 0, "it to catch up")
    file.write_text(step)
    send()
    wait_until(lambda: not pod.running, f"the pod to die at {step!r}")
    assert not file.exists(), pod.log


def by_key(records, only_the_last):
    """Each key's values in order; or its last one, with a deletion counting as never having been there."""
    values = defaultdict(list)
    for key, value in records:
        values[key].append(value)
    folded = {key: each[-1:] if only_the_last(key) else each for key, each in values.items()}
    return {key: each for key, each in folded.items() if each != [None] or not only_the_last(key)}


def on_kafka(kafka, topic):
    return [(message.key(), message.value()) for message in kafka.read(topic)]


def in_driver(driver, topic):
    return [(record.key, record.value) for record in driver.output(topic).read(raw=True)]


def test_every_stateful_operator_survives_a_kill_and_a_lost_disk(kafka, app, tmp_path):
    source, sink = kafka.create_topic(partitions=2), kafka.create_topic()
    chance, start = random.Random(7), int(time.time() * 1000) // HOUR_MS * HOUR_MS - HOUR_MS
    records = [
        (
            f"key{chance.randrange(6)}",
            json.dumps({"kind": chance.randrange(4), "n": chance.randrange(6)}).encode(),
            start + number * 200 - chance.randrange(3000),
        )
        for number in range(400)
    ]

    def results(output):
        return by_key(output, lambda key: key.split()[0].decode() in every_operator.TABLES)

    with TopologyTestDriver(every_operator.build(source, sink), partitions=2) as driver:
        for record in records:
            driver.input(source).write(*record)
        driver.settle()
        expected = results(in_driver(driver, sink))
    assert len({key.split()[0] for key in expected}) == 24, "an operator has no results to compare"

    topology = f"import crashing, every_operator\nbuilder = every_operator.build({source!r}, {sink!r})"
    pod = app(topology, {"session.timeout.ms": 3000}, search_path=[HERE], CRASH_FILE=tmp_path / "crash").start()
    kafka.produce(source, records[:100])
    crash(pod, "offsets sent", lambda: kafka.produce(source, records[100:200]))
    crash(pod.start(), "committed", lambda: kafka.produce(source, records[200:300]))
    pod.wipe()
    kafka.produce(source, records[300:])
    pod.start().wait_for(lambda status: status.ready and status.lag == 0, timeout=120)
    wait_for_value(lambda: results(on_kafka(kafka, sink)), expected)
    # Some of the records are late on purpose.
    assert [problem for problem in pod.status().problems if problem.reason != "LateRecords"] == []


@pytest.mark.parametrize(
    "name", ["fraud-alerts", "cdc-enrichment", "silent-sensors", "batched-scoring", "deduplication", "sessions"]
)
def test_an_example_killed_midway(kafka, app, tmp_path, name):
    spec, prefix = load_manifest(EXAMPLES / name / "streamapp.yaml").spec, kafka.unique()
    config = Config.parse({"application.id": "example", "bootstrap.servers": kafka.bootstrap, **spec.config})
    topology = load_topology(spec.topology, EXAMPLES / name)
    blueprint = blueprint_for(topology, config)
    outputs = [*blueprint.output_topics, *filter(None, [config.named_dead_letter_topic])]
    tables = {topic for _, source in blueprint.graph.sources() if source.preload for topic in source.topics}
    tables |= set(blueprint.graph.global_topics.values())
    samples = recent_samples(EXAMPLES / name / "samples")
    loaded, streamed = [s for s in samples if s[0] in tables], [s for s in samples if s[0] not in tables]

    def results(read):
        return {topic: by_key(read(topic), lambda _: name == "cdc-enrichment") for topic in outputs}

    with TopologyTestDriver(topology, spec.config, wall_clock=int(time.time() * 1000)) as driver:
        for topic, record in loaded + streamed:
            driver.input(topic).pipe(*record)
        expected = results(lambda topic: in_driver(driver, topic))
    assert any(expected.values())

    def send(records):
        for topic, record in records:
            kafka.produce(f"{prefix}-{topic}", [record])

    # The broker is shared, so the job runs as it is written, but on topics of its own.
    code = (EXAMPLES / name / f"{spec.topology.partition(':')[0]}.py").read_text() + "\nimport crashing\n"
    for topic in (*blueprint.input_topics, *outputs):
        own = kafka.create_topic(f"{prefix}-{topic}", config=FOREVER)
        code = code.replace(f'"{topic}"', f'"{own}"')
    properties = {key: f"{prefix}-{value}" if value in outputs else value for key, value in spec.config.items()}
    middle = len(streamed) // 2
    send(loaded + streamed[:middle])
    pod = app(code, properties, search_path=[HERE], CRASH_FILE=tmp_path / "crash").start()
    crash(pod, "offsets sent", lambda: send(streamed[middle:]))
    pod.start().wait_for(lambda status: status.ready and status.lag == 0)
    wait_for_value(lambda: results(lambda topic: on_kafka(kafka, f"{prefix}-{topic}")), expected)


def recent_samples(directory):
    """(topic, record) pairs, moved by whole hours to just before now, so that no changelog's retention has passed."""
    files = sorted(directory.glob("*.jsonl"))
    rows = [(file.stem, json.loads(line)) for file in files for line in file.read_text().splitlines()]
    shift = (int(time.time() * 1000) - max(row["timestamp"] for _, row in rows)) // HOUR_MS * HOUR_MS

    def encoded(item):
        return item if item is None or isinstance(item, str) else json.dumps(item, separators=(",", ":")).encode()

    return [(topic, (encoded(row["key"]), encoded(row["value"]), row["timestamp"] + shift)) for topic, row in rows]
