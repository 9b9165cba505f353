"""Runs a case twice, and compares: once with its faults, and once on one worker with none, and with no folding."""

import logging
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.unit.engine.simulation import faults
from tests.unit.engine.simulation.checks import Expected, check
from tests.unit.engine.simulation.operators import OPERATORS
from tests.unit.engine.simulation.world import World

# A worker syncs its id to disk as it starts, which takes longer than all the rest of a schedule.
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def run(case):
    """Returns the world as it ended, or raises."""
    with (
        tempfile.TemporaryDirectory(prefix="tailrace-", dir=_IN_MEMORY) as directory,
        _no_logs(),
        World(case, Path(directory, "subject")).running() as world,
    ):
        _run_with_faults(world)
        with World(case, Path(directory, "reference"), reference_for=world).running() as reference:
            _run_smoothly(reference)
            expected = Expected(reference)
        check(world, expected)
    world.happened.update(_drawn(case))
    return world


def _run_smoothly(world):
    world.feeder.send_tables()
    world.feeder.send_copies()
    if "preloaded" in world.program.topics.values() and not world.feeder.is_backlog:
        world.add_machine()
        world.settle()
    has_more = world.feeder.send_one_pass()
    if not world.machines:
        world.add_machine()
    while has_more:
        world.settle()  # or records that are taken again would be witnesses that those before them were dated ahead
        has_more = world.feeder.send_one_pass()
    _finish(world)


def _run_with_faults(world):
    feeder = world.feeder
    feeder.send_tables()
    feeder.send_copies()
    feeder.send(None if feeder.is_backlog else world.rng.choice((0, 3, 8)))
    for _ in range(world.case.workers):
        world.add_machine()
    world.run_until(lambda: any(managed.active for machine in world.machines for managed in machine.held.values()))
    if "latest" in world.case.source:
        world.run_until(lambda: len(world.committed()) == world.case.partitions)
        feeder.move(world.offsets_at("latest"))
    for _ in range(world.rng.choice((0, 2, 5))):
        world.step()
    for event in world.case.events:
        faults.inject(world, event)
        feeder.send(event.send)
        for _ in range(event.steps):
            world.step()
    feeder.send()
    _finish(world)


def _finish(world):
    world.replays.finish()
    world.settle()
    if "idle" in world.program.topics.values():
        world.idle()
        world.settle()


def _drawn(case):
    for step in (step for pipeline in case.pipelines for step in pipeline):
        options = {name: choices[0] for name, choices in OPERATORS[step.operator].choices.items()} | step.options
        yield from (step.operator, *(f"{step.operator} {name}={value}" for name, value in options.items()))
    yield from {f"flaw={each.flaw}" for each in case.inputs}
    yield from (f"{name}={value}" for name, value in case.properties.items())
    yield from (f"source={option}" for option in case.source)
    yield from (f"on_error={case.on_error}", f"rocksdb={case.rocksdb}")


@contextmanager
def _no_logs():
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)
