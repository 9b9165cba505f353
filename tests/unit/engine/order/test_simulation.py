"""Drawn topologies with repartitions give, on any partitions and workers and under faults, what one partition gives."""

import pytest

from tests.unit.engine.simulation.ordered.program import Case, draw
from tests.unit.engine.simulation.ordered.schedule import run
from tests.unit.engine.simulation.ordered.stages import BETWEEN, STAGES
from tests.unit.engine.simulation.world import Violation

SEEDS = range(120)
WINDOWS = Case(seed=1, stages=(("nothing", "window"),), partitions=3, workers=1, records=30)


@pytest.mark.slow
def test_the_seeds_draw_every_stage_and_every_size():
    cases = [draw(seed) for seed in SEEDS]
    assert {name for case in cases for stage in case.stages for name in stage} == {*STAGES, *BETWEEN}
    assert ({case.partitions for case in cases}, {case.workers for case in cases}) == (set(range(1, 9)), {1, 2, 3})


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_schedule_gives_what_one_partition_gives_live(seed):
    run(draw(seed))


def test_a_backlog_gives_what_one_partition_gives_live():
    assert run(WINDOWS).happened["results"] == 30


@pytest.mark.slow
def test_it_does_not_with_ordering_off(monkeypatch):
    monkeypatch.setattr(Case, "properties", WINDOWS.properties | {"tailrace.repartition.ordered": False})
    with pytest.raises(Violation, match="the results differ"):
        run(WINDOWS)
