"""Writes to a SteppedApp as other producers do: with their own partitioners, and their own spellings of a key."""

import json
from dataclasses import dataclass

from tailrace.coordination.formats import Plan, decode
from tailrace.partitioner import PARTITIONERS
from tailrace.testing.memory import SteppedWorker


@dataclass(frozen=True)
class Sku:
    shop: str
    item: int


SPELLINGS = {
    "declared": lambda fields: json.dumps(fields, separators=(",", ":")),
    "spaced": json.dumps,
    "sorted": lambda fields: json.dumps(fields, separators=(",", ":"), sort_keys=True),
}


def sku(item, spelling="declared"):
    return SPELLINGS[spelling]({"shop": "north", "item": item})


def put(app, topic, key, value, partitioner="murmur2", timestamp=None):
    """`partitioner` is a name or a function. A value that is no bytes is written as JSON."""
    key = key.encode() if isinstance(key, str) else key
    value = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
    place = PARTITIONERS.get(partitioner, partitioner)
    partition = -1 if key is None else place(key, len(app.cluster.topics[topic].logs))
    app.cluster.write(topic, key, value, timestamp, partition=partition)


def plan_of(app):
    return decode(app.cluster.topics["app-plan"].history[-1].value(), Plan)


def problems_of(app):
    return [each for worker in app.workers if worker.is_alive for each in worker.worker.status().problems]


def deploy(app, builder, properties=None, *, keep_disks=True):
    """Stops every worker, and starts one of this topology on each disk."""
    configs = [worker.worker.config for worker in app.workers]
    for worker in app.workers:
        worker.stop()
    app.run_until(lambda: not any(worker.is_alive for worker in app.workers))
    for worker in () if keep_disks else app.workers:
        app.wipe(worker)
    topology = builder.build()
    app.workers[:] = [SteppedWorker(app.cluster, topology, each.with_properties(properties or {})) for each in configs]
    for worker in app.workers:
        worker.start()
    app.blueprint = app.workers[0].worker.blueprint
