"""A copy that has been frozen or cut off must not pass for up to date, or it would read on past missed tombstones."""

from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest

from tailrace import StreamsBuilder
from tailrace.engine.restore.changelog_reader import SILENCE_MS, ChangelogReader, Destination
from tailrace.engine.restore.state_manager import StateManager
from tailrace.engine.topics.assessment import Setup
from tailrace.engine.topics.monitor import Ends
from tailrace.spec.status import Counters
from tailrace.state import MemoryBudget, Provenance, TaskState
from tailrace.testing.memory import SimulatedClock
from tailrace.topology import Blueprint

HOUR = 3_600_000
CHANGELOG = ("app-n-changelog", 0)
BUILDER = StreamsBuilder()
BUILDER.stream("in", key=str, value=str).group_by_key().count(name="n")
BLUEPRINT = Blueprint(BUILDER.build(), "app")
SETUP = Setup(1, BLUEPRINT.partitioning({"in": 1}), {}, {}, {})


@pytest.fixture
def manager(tmp_path):
    """It has read ten offsets, and was last up to date at the first hour."""
    place = tmp_path, BLUEPRINT.subtopologies[0].stores, MemoryBudget(64 << 20)
    made = StateManager("0_0", *place, 0, SimulatedClock())
    made.state, made.trusted = TaskState(*place), True
    made.stores["n"].provenance, made.stores["n"].positions = Provenance(1, "id", HOUR), {0: 10}
    yield made
    made.close()


@pytest.mark.parametrize(
    ("ends", "up_to_date_at"),
    [
        pytest.param(Ends(5 * HOUR, {CHANGELOG: 10}), 5 * HOUR, id="at the end"),
        pytest.param(Ends(5 * HOUR, {CHANGELOG: 11}), 5 * HOUR, id="short of its own marker"),
        pytest.param(Ends(5 * HOUR, {CHANGELOG: 12}), HOUR, id="behind"),
        pytest.param(Ends(5 * HOUR), HOUR, id="not surveyed"),
        pytest.param(Ends(HOUR // 2, {CHANGELOG: 10}), HOUR, id="an old survey"),
    ],
)
def test_a_copy_is_up_to_date_as_of_the_last_ends_that_it_has_reached(manager, ends, up_to_date_at):
    manager.note_ends(ends, SETUP)
    assert manager.stores["n"].provenance == Provenance(1, "id", up_to_date_at)


def test_a_partition_that_is_idle_while_another_loads_has_missed_nothing(tmp_path):
    builder = StreamsBuilder()
    builder.global_table("prices", key=str, value=str, name="prices")
    blueprint = Blueprint(builder.build(), "app")
    place = tmp_path, blueprint.global_stores, MemoryBudget(64 << 20)
    with closing(StateManager("global", *place, None, SimulatedClock())) as manager:
        manager.state, manager.trusted = TaskState(*place), True
        store, manager._reader = manager.stores["prices"], ChangelogReader(Mock(), SimulatedClock(), Counters())
        store.provenance, store.positions = Provenance(0, "id", HOUR), {0: 10, 1: 10}
        idle, loading = (Destination(store, index, manager.fail, lambda: HOUR, heard_at_ms=HOUR) for index in (0, 1))
        for destination in (idle, loading):
            manager._reader.follow(("prices", destination.index), destination, 10, 10)

        manager.note_ends(
            Ends(5 * HOUR, {("prices", 0): 10, ("prices", 1): 99}), replace(SETUP, global_partitions={"prices": 2})
        )
        assert not idle.may_have_missed_tombstones(5 * HOUR + SILENCE_MS)
        assert loading.may_have_missed_tombstones(5 * HOUR + SILENCE_MS)


def test_a_disk_that_has_yet_to_be_judged_keeps_its_age(manager):
    manager.trusted = False
    manager.note_ends(Ends(5 * HOUR, {CHANGELOG: 10}), SETUP)
    assert manager.stores["n"].provenance.caught_up_at == HOUR


@pytest.mark.parametrize(
    ("now", "silence", "missed"),
    [
        pytest.param(2 * HOUR, HOUR, False, id="frozen for the retention"),
        pytest.param(2 * HOUR + 1, HOUR, True, id="frozen for longer"),
        pytest.param(9 * HOUR, SILENCE_MS, False, id="a long restoration, which must be let finish"),
    ],
)
def test_it_reads_on_after_a_silence_only_while_tombstones_are_kept(manager, now, silence, missed):
    destination = Destination(manager.stores["n"], 0, manager.fail, lambda: HOUR, heard_at_ms=now - silence)
    assert destination.may_have_missed_tombstones(now) is missed
