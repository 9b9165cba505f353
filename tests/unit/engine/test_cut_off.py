"""A standby that hears nothing from Kafka must not pass for up to date."""

import time
from types import SimpleNamespace

import pytest

from tailrace import StreamsBuilder
from tailrace.config import Config
from tailrace.engine.copies.directory import StateDirectory
from tailrace.engine.copies.mirror import Mirror
from tailrace.engine.replicas import Replica, Replicas
from tailrace.engine.tasks.task import TaskOptions
from tailrace.spec.status import Counters
from tailrace.state import MemoryBudget, Provenance, TaskState
from tailrace.topology import Blueprint, TaskId

RETENTION_MS = 3_600_000


@pytest.fixture
def replicas(tmp_path):
    config = Config.parse({"application.id": "app", "bootstrap.servers": "127.0.0.1:1", "state.dir": str(tmp_path)})
    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).group_by_key().count(name="n")
    blueprint, directory, task = Blueprint(builder.build(), "app"), StateDirectory(config), TaskId(0, 0)
    made = Replicas(config, blueprint, TaskOptions.of(config), directory, 0, Counters())
    place = directory.of_task(task), blueprint.subtopologies[0].stores, MemoryBudget(64 << 20)
    mirror = Mirror(str(task), *place, 0)
    mirror.state, mirror.progress, mirror.trusted = TaskState(*place), SimpleNamespace(lag=0), True
    made.held = {task: Replica(task, mirror)}
    made.stage = SimpleNamespace(site=SimpleNamespace(tombstone_retention_ms=lambda _: RETENTION_MS))
    yield made
    made.close()


@pytest.mark.parametrize(("age", "follows"), [(RETENTION_MS // 2, True), (RETENTION_MS + 1, False)])
def test_it_is_not_stamped_and_is_judged_afresh_once_tombstones_may_be_gone(replicas, age, follows):
    mirror = replicas.held[TaskId(0, 0)].mirror
    store, stamp = mirror.stores["n"], int(time.time() * 1000) - age
    store.provenance = Provenance(1, "id", stamp)
    replicas.record_progress(in_trouble=True)
    assert (store.provenance.caught_up_at, mirror.progress is not None, mirror.trusted) == (stamp, follows, follows)
    replicas.record_progress(in_trouble=False)
    assert (store.provenance.caught_up_at > stamp) is follows
