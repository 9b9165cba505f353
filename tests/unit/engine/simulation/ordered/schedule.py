"""Runs a case on several partitions and workers under faults, and compares with one partition that is fed live."""

import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tailrace.testing import TopologyTestDriver
from tests.unit.engine.simulation import faults
from tests.unit.engine.simulation.feeder import START_MS
from tests.unit.engine.simulation.ordered.program import FLUSHED_FROM, HEADERS, Feeder, Program, inputs_of
from tests.unit.engine.simulation.ordered.stages import FLUSH
from tests.unit.engine.simulation.schedule import _IN_MEMORY, _no_logs
from tests.unit.engine.simulation.world import APP, Violation, World


class OrderedWorld(World):
    def _new_program(self, is_reference):
        return Program(self.case, reach=self._reach)

    def _new_feeder(self, reference_for):
        return Feeder(self.cluster, self.program)

    def _ordering(self):
        return {}

    def _options(self, options):
        return replace(super()._options(options), holding_bytes=self.case.holding_bytes)

    def written(self, topic):
        found = self.cluster.topics.get(topic)
        return [] if found is None else found.history[self.results_from.get(topic, 0) :]

    def results(self):
        records = [(m.key().decode(), int(m.value()), m.timestamp()[1]) for m in self.written("out")]
        return _comparable(self.program, records)


def run(case):
    """Returns the world as it ended, or raises."""
    with tempfile.TemporaryDirectory(prefix="tailrace-", dir=_IN_MEMORY) as directory, _no_logs():
        expected = _on_one_partition(case)
        with OrderedWorld(case, Path(directory)).running() as world:
            _run_with_faults(world)
            world.settle()
            with suppress(Violation):  # a quiet partition lets its results go after a while
                world.run_until(lambda: _agree(case, world.results(), expected))
            world.settle()
            _check(world, expected)
    world.happened.update([*(name for stage in case.stages for name in stage), *["results"] * len(expected)])
    return world


def _on_one_partition(case):
    """Each record goes all the way through before the next comes, so nothing needs to be put in order."""
    program = Program(case)
    with TopologyTestDriver(program.build(), {"tailrace.repartition.ordered": False}, wall_clock=START_MS) as driver:
        for topic, key, value, timestamp in inputs_of(program):
            driver.input(topic).pipe(key, value, timestamp)
        assert "late" not in driver.dropped, "the case is no fair one"
        return _comparable(program, [(each.key, each.value, each.timestamp) for each in driver.output("out").read()])


def _run_with_faults(world):
    case, feeder = world.case, world.feeder
    feeder.send(round(case.backlog * len(feeder.unsent)))
    for _ in range(case.workers):
        world.add_machine()
    world.run_until(lambda: any(machine.tasks for machine in world.machines))
    for event in case.events:
        faults.inject(world, event)
        feeder.send(event.send)
        for _ in range(event.steps):
            world.step()
    while feeder.unsent:
        feeder.send(world.rng.choice((1, 3, 10)))
        world.step()


def _comparable(program, records):
    records = [each for each in records if each[1] != FLUSH and "flush" not in (each[0][:5], each[0][::-1])]
    if program.flow.has_updates:
        return Counter({key: value for key, value, _ in records}.items())
    return Counter(each for each in records if each[2] < FLUSHED_FROM)


def _agree(case, results, expected):
    return results == expected if case.exactly_once else results.keys() == expected.keys()


def _check(world, expected):
    if not _agree(world.case, results := world.results(), expected):
        detail = f"missing {sorted(expected - results)[:5]}, extra {sorted(results - expected)[:5]}"
        raise Violation("the results differ", f"{detail}, in {world.case}")
    for message in (*world.written("out"), *world.written(f"{APP}-dead-letters")):
        own = [header for header in message.headers() or () if not header[0].startswith("__streams")]
        if own not in ([], HEADERS):
            raise Violation("a header has leaked", own)
