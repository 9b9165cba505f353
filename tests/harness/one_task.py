"""One task on a log in memory, for tests that choose its batches, its budget and what the log refuses."""

from contextlib import closing

from tailrace.engine.tasks.task import ReplayNeeded, Task, TaskOptions
from tailrace.state import MemoryBudget, TaskState
from tailrace.testing.log import MemoryLog
from tailrace.topology import Blueprint, TaskId


def run_task(builder, records, directory, *, batch=10_000, largest_record=1000, budget=None):
    """Takes `records` (key, value, timestamp) from "in" until all are committed, and gives the values in "out".

    The wall clock moves at every turn, so no replay sees the time that the first attempt did.
    """
    blueprint, log = Blueprint(builder.build(), "app"), MemoryLog({}, 1, largest_record)
    for key, value, timestamp in records:
        log.append(log.message("in", 0, key.encode(), value.encode(), timestamp, None))
    with closing(TaskState(directory, blueprint.subtopologies[0].stores, budget or MemoryBudget())) as state:
        task, committed = Task(TaskId(0, 0), blueprint, state, log, {}, TaskOptions(), topics=["in"]), 0
        task.enqueue("in", log.read("in", 0))
        for now in range(1000, 2000, 10):
            try:
                task.process(now, batch)
                committed = task.prepare_commit()["in"][0]
                log.commit()
                task.finish_commit()
            except ReplayNeeded:
                log.abort()
                task.rollback()
                task.enqueue("in", log.read("in", 0, committed))
    assert committed == len(records), task.failure or "it is still replaying"
    return [message.value().decode() for message in log.read("out", 0)]
