"""One task on a log in memory, for tests that choose its batches, its budget and what the log refuses."""

from contextlib import closing

from tailrace.config import Config
from tailrace.engine.collector import RecordCollector
from tailrace.engine.notes.writer import NoteWriter
from tailrace.engine.task.attempt import TaskOptions
from tailrace.engine.task.stream_task import StartingPoint, StreamTask
from tailrace.engine.task.verdicts import ReplayNeeded
from tailrace.processors.clocks import WallTime
from tailrace.state import MemoryBudget, TaskState
from tailrace.testing.memory import MemoryCluster, MemoryKafka
from tailrace.topology import Blueprint, TaskId


def new_task(blueprint, state, output, partition=0):
    """It reads "in" from the start."""
    start = StartingPoint(blueprint, {"in": (0, "")}, NoteWriter({"in": "id"}, {}))
    return StreamTask(TaskId(0, partition), start, state, output, TaskOptions())


def run_task(builder, records, directory, *, batch=10_000, largest_record=1000, budget=None):
    """Takes `records` (key, value, timestamp) from "in" until all are committed, and gives the values in "out".

    The wall clock moves at every turn, so no replay sees the time that the first attempt did.
    """
    blueprint, cluster = Blueprint(builder.build(), "app"), MemoryCluster()
    for topic in ("in", "out", *blueprint.output_topics, TaskOptions().dead_letter_topic, *blueprint.internal_topics):
        cluster.create_topic(topic)
    for key, value, timestamp in records:
        cluster.write("in", key.encode(), value.encode(), timestamp)
    framing = 100
    properties = {"application.id": "app", "bootstrap.servers": "127.0.0.1:1"}
    config = Config.parse(properties | {"message.max.bytes": largest_record + framing})
    log, producer = cluster.log(("in", 0)), MemoryKafka(cluster, config).producer("app", lambda: True)
    with closing(TaskState(directory, blueprint.subtopologies[0].stores, budget or MemoryBudget())) as state:
        task = new_task(blueprint, state, RecordCollector(producer, (), lambda _topic: 1, lambda: 0))
        task.enqueue("in", log.read(0))
        for now in range(1000, 2000, 10):
            try:
                task.process(now, batch, WallTime(now, now))
                producer.commit({("in", 0): task.prepare_commit()["in"]}, b"app")
                task.post_commit()
            except ReplayNeeded:
                producer.abort()
                task.rollback()
                task.enqueue("in", log.read(task.committed_offset("in")))
    assert task.committed_offset("in") == len(records), task.failure or "it is still replaying"
    return [message.value().decode() for message in cluster.topics["out"].history]
