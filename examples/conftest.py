"""`sampled` is the test driver of the example beside a test, after it has taken that example's samples."""

import json
from datetime import UTC, datetime

import pytest

from tailrace.loading import load_topology
from tailrace.spec.manifest import load_manifest
from tailrace.testing import TopologyTestDriver

TODAY = datetime(2026, 2, 1, tzinfo=UTC)


def as_bytes(item):
    return None if item is None else json.dumps(item, separators=(",", ":")).encode()


@pytest.fixture
def sampled(request):
    directory = request.path.parent
    spec = load_manifest(directory / "streamapp.yaml").spec
    records = [
        (path.stem, json.loads(line))
        for path in sorted((directory / "samples").glob("*.jsonl"))
        for line in path.read_text().splitlines()
    ]
    records = in_order_of_arrival(records)
    with TopologyTestDriver(load_topology(spec.topology, directory), spec.config, wall_clock=TODAY) as driver:
        for topic, record in records:
            key, value = (
                item if isinstance(item, str) else as_bytes(item) for item in (record["key"], record["value"])
            )
            driver.input(topic).pipe(key, value, record["timestamp"])
        yield driver


def in_order_of_arrival(records):
    """By time across topics, with each topic's own order kept."""
    latest, arrivals = {}, []
    for topic, record in records:
        latest[topic] = max(record["timestamp"], latest.get(topic, 0))
        arrivals.append((latest[topic], topic, record))
    return [(topic, record) for _, topic, record in sorted(arrivals, key=lambda arrival: arrival[0])]
