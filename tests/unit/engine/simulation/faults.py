"""Everything that can befall an application. Each fault counts itself in `world.happened` only when it strikes."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tailrace.coordination import administration
from tailrace.coordination.rewinding import Uses
from tailrace.engine.restore.state_directory import StateDirectory
from tailrace.ports import AbortNeeded, IncarnationLost, KafkaTrouble, Ports
from tailrace.spec.status import Reason
from tailrace.state.backend import BackendError, CorruptStoreError, DiskFullError
from tailrace.testing.memory import Killed, MemoryKafka
from tailrace.testing.memory.faults import Faults
from tailrace.testing.memory.system import WouldWait
from tailrace.times import DAY_MS
from tests.unit.engine.simulation.feeder import FIRST_TIMESTAMP
from tests.unit.engine.simulation.flow import TICK_MS
from tests.unit.engine.simulation.program import MAIN
from tests.unit.engine.simulation.world import APP, SESSION_MS


class Fault(NamedTuple):
    inject: Callable
    choices: dict
    weight: float


FAULTS = {}
_MOST_MACHINES = 4
_HOUR_MS = 3_600_000
_IN_A_COMMIT = ("commit", "offsets sent", "committed")
_DISKS = ("kept", "kept", "replaced", "emptied", "behind")


def fault(weight=1.0, **choices):
    """The function takes the world, the machine to strike, `struck` to call when it does, and the options."""

    def register(inject):
        FAULTS[inject.__name__] = Fault(inject, choices, weight)
        return inject

    return register


def inject(world, event):
    def struck():
        world.happened.update([event.fault, *(f"{event.fault} {name}={value}" for name, value in options.items())])

    options = {name: choices[0] for name, choices in FAULTS[event.fault].choices.items()} | event.options
    awake = [machine for machine in world.machines if machine.worker.is_alive and not machine.is_frozen]
    if candidates := [machine for machine in awake if machine.tasks] or awake:
        FAULTS[event.fault].inject(world, world.rng.choice(candidates), struck, **options)


def _raise_at(machine, point, error, struck):
    def trap(*_):
        struck()
        raise error

    machine.traps[point] = trap


def _incarnation(machine):
    acted_on = None if machine.worker.session is None else machine.worker.session.loop.acted_on
    return None if acted_on is None else acted_on.incarnation


def _treat_disk(world, machine, disk):
    if disk == "replaced":
        shutil.rmtree(machine.directory, ignore_errors=True)
    elif disk == "emptied":
        StateDirectory(machine.worker.worker.config).delete_all_state()
    elif disk == "behind" and world.volume is not None:
        world.volume.lose_power(machine.directory, world.rng)


@fault(weight=2)
def nothing(world, machine, struck):
    struck()


# Workers


@fault(weight=5, at=(None, *_IN_A_COMMIT, "record", "fetch", "disk write"), disk=_DISKS, noticed=(False, True))
def kill(world, machine, struck, at, disk, noticed):
    def bury():
        if not machine.worker.is_alive:
            machine.worker.kill(noticed=noticed)
            _treat_disk(world, machine, disk)

    def trap(*_):
        struck()
        world.later(1, bury)
        raise Killed

    if at is None:
        struck()
        machine.worker.kill()
        bury()
        world.later(world.rng.choice((1, 5, 20)), partial(world.restart, machine))
    else:
        machine.traps[at] = trap


@fault(weight=1.5)
def stop(world, machine, struck):
    """A hand-over, as at SIGTERM."""
    struck()
    machine.worker.stop()


@fault(weight=1.5)
def add_worker(world, machine, struck):
    if len(world.machines) < _MOST_MACHINES:
        struck()
        world.add_machine()


@fault(weight=2, at=("fetch", "record", *_IN_A_COMMIT, "disk write"))
def freeze(world, machine, struck, at):
    """For longer than its session, so that it wakes as a zombie, in the middle of whatever it was doing."""

    def trap(*_):
        struck()
        machine.is_frozen = True
        for _ in range(world.rng.choice((4, 7, 10))):
            world.feeder.send(world.rng.randrange(2))
            world.step(SESSION_MS // 3)
        machine.is_frozen = False

    machine.traps[at] = trap


@fault(by=(_HOUR_MS, -_HOUR_MS))
def clock_jump(world, machine, struck, by):
    """The machines' clocks are set wrong, and are put right a little later."""
    world.cluster.clock.jump(by)
    world.later(world.rng.choice((1, 5, 20)), partial(world.cluster.clock.jump, -by))
    struck()


# Transactions


@fault(weight=3, at=_IN_A_COMMIT[:2])
def abort(world, machine, struck, at):
    _raise_at(machine, at, AbortNeeded("the commit was refused"), struck)


@fault(weight=0.7, how=("unanswered", "killed"))
def failed_abort(world, machine, struck, how):
    def refused():
        _raise_at(machine, "abort", Killed() if how == "killed" else IncarnationLost("no answer"), struck)

    _raise_at(machine, "offsets sent", AbortNeeded("the commit was refused"), refused)


@fault(weight=3, outcome=("lost", "committed", "delayed"))
def unknown_commit(world, machine, struck, outcome):
    def on_its_way():
        struck()
        if outcome == "delayed" and (transaction := world.cluster.transactions.get(_incarnation(machine))):
            world.later(world.rng.randrange(1, 5), partial(transaction.end, commit=True))

    point = "committed" if outcome == "committed" else "offsets sent"
    _raise_at(machine, point, IncarnationLost("the commit got no answer"), on_its_way)


@fault(weight=1.5, by=("broker", "leader"))
def fence(world, machine, struck, by):
    if (incarnation := _incarnation(machine)) is None:
        return
    struck()
    if by == "broker":  # as when its transaction times out
        world.cluster.take_over(incarnation)
        return
    for each in world.machines:
        each.worker.coordinator.suspects |= {incarnation}


# Kafka


@fault(at=("request", "write plan", "plan written"), then=("goes on", "is killed"))
def outage(world, machine, struck, at, then):
    error = KafkaTrouble(Reason.BROKER_UNREACHABLE, "no broker answers") if then == "goes on" else Killed()
    for each in world.machines:
        _raise_at(each, at, error, struck)
    if len(world.machines) < _MOST_MACHINES:
        world.add_machine()  # so that there is a plan to write


@fault()
def slow_partition(world, machine, struck):
    if partitions := [partition for task in machine.tasks for partition in task.partitions]:
        struck()
        partition, withheld = world.rng.choice(partitions), machine.worker.faults.withheld
        withheld.add(partition)
        world.later(world.rng.choice((3, 10)), partial(withheld.discard, partition))


@fault(weight=1.5, inputs=("kept", "aged out"))
def clean_logs(world, machine, struck, inputs):
    """Retention and compaction, while the workers run."""
    if inputs == "aged out":
        for number, log in enumerate(world.cluster.topics[MAIN].logs):
            if (committed := world.cluster.offsets[APP].get((MAIN, number))) is not None and committed.offset > 0:
                log.delete_before(committed.offset)
                world.inputs_are_whole = False
    if _clean(world):
        struck()


@fault(weight=1.5, disk=_DISKS, who=("all", "one"))
def long_absence(world, machine, struck, disk, who):
    """For longer than tombstones and, by default, records are kept. A worker that is away keeps a disk that ages."""
    away = world.machines if who == "all" else [machine]
    for each in away:
        each.worker.kill(noticed=True)
        each.is_frozen = True
    _treat_disk(world, machine, disk)
    world.feeder.send(6)
    for _ in range(0 if who == "all" else 8):
        world.step()
    _clean(world)
    world.cluster.clock.advance(8 * DAY_MS)
    _clean(world)
    struck()
    for each in away:
        each.is_frozen = False
        world.restart(each)


def _clean(world):
    """Says whether any of the application's own records went."""

    def count():
        own = (topic for name, topic in world.cluster.topics.items() if name.endswith("-changelog"))
        return sum(len(log.read(0)) for topic in own for log in topic.logs)

    before = count()
    world.cluster.apply_retention()
    world.cluster.compact()
    return count() < before


# Disks


@fault(weight=3, at=("disk write", "disk write", "disk read"), error=("full", "failed", "damaged"), hangs=(False, True))
def disk_error(world, machine, struck, at, error, hangs):
    """One that hangs first makes the worker's periodic work fall due in the same turn."""

    def trap(path):
        if error == "damaged" and world.blueprint.changelog(path.name) is None:
            return  # nothing could mend it
        struck()
        world.cluster.clock.advance(3000 if hangs else 0)
        message = f"store {path.name} in {path.parent} has failed"
        if error == "damaged":
            logged = all(store.changelog is not None for store in world.blueprint.stores.values())
            raise CorruptStoreError(message, None if logged and hangs else path.name)  # None is the task's whole disk
        raise {"full": DiskFullError, "failed": BackendError}[error](message)

    machine.traps[at] = trap


# People


@fault(weight=0.5)
def pause(world, machine, struck):
    struck()
    machine.worker.worker.pause()
    world.later(world.rng.choice((2, 8)), machine.worker.worker.resume)


@fault(weight=2, fixed=(True, False), then=("is killed", "waits", "stops it"))
def replay(world, machine, struck, fixed, then):
    """Of the dead letters so far. If the command is killed, the next events strike while the replay goes on."""
    world.run_until(lambda: world.committed() == world.offsets_at("latest") or world.rng.random() < 0.03)
    if world.replays.start(fixed=fixed and world.program.may_start_anywhere):
        struck()
        if then == "waits":
            world.replays.finish()
        elif then == "stops it":
            for _ in range(world.rng.randrange(6)):
                world.step()
            world.replays.stop()


@fault(weight=2, state=("clear", "keep"), interrupted=(False, True))
def reset(world, machine, struck, state, interrupted):
    """Clearing the state gives all the results again. Keeping it, at the committed offsets, changes none."""
    if state == "clear" and not world.inputs_are_whole:
        return
    _reset(world, "earliest" if state == "clear" else "committed", state, interrupted)
    struck()


@fault(weight=3, to=("latest", "a time", "earliest"), state=("clear", "keep"), interrupted=(False, True))
def reset_elsewhere(world, machine, struck, to, state, interrupted):
    """Records are passed over, or taken a second time into the state that is kept. The reference run follows suit."""
    # A table that goes back too is read again beside its streams, which then meet its rows as they were.
    rereads_a_table = state == "keep" and to != "latest" and "preloaded" in world.program.topics.values()
    if world.program.may_start_anywhere and not rereads_a_table:
        time = FIRST_TIMESTAMP + world.rng.choice(world.case.inputs).tick * TICK_MS
        if state == "keep" and world.may_commit_ahead_of_records:
            # What such a record has released stays, and the reference run could not have that without the record.
            world.run_until(lambda: world.committed() == world.offsets_at("latest"))
        _reset(world, time if to == "a time" else to, state, interrupted)
        struck()


def _reset(world, to, state, interrupted):
    id = f"reset {world.happened['reset'] + world.happened['reset_elsewhere']}"
    run = partial(administration.reset, world.config, id, to=to, state=state, uses=Uses.of(world.blueprint))
    if interrupted:
        with suppress(Killed, WouldWait):
            faults = Faults(_die_after_the_first_plan)
            run(ports=Ports(partial(MemoryKafka, world.cluster, faults=faults), world.cluster.clock))
        for _ in range(world.rng.randrange(6)):
            world.step()

    def attempt():
        committed = world.committed()
        try:
            run(ports=world.ports)
        except WouldWait:
            return False
        if to != "committed":
            world.feeder.move(world.offsets_at(to), committed if state == "keep" else None)
        return True

    world.run_until(attempt)
    if state == "clear":
        world.results_from = {name: len(topic.history) for name, topic in world.cluster.topics.items()}


def _die_after_the_first_plan(point):
    if point == "plan written":
        raise Killed
