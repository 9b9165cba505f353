"""What is done to a running application, and what is measured. Every figure is in seconds unless its name says not."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.failover.fleet import Engine, Fleet, Instance, happens, wait_until
from benchmarks.failover.traffic import PARTITIONS, Traffic

Figure = tuple[str, float]
Figures = dict[str, float]

AT_LEAST = "_at_least"  # ends the name of a figure that was not waited out
AFTERMATH = 2.0  # tasks go on moving after output has resumed, and that must count too


@dataclass(frozen=True)
class Setting:
    engine: Engine
    bootstrap: str
    directory: Path
    scale: float
    patience: float


Event = Callable[[Setting], Iterator[Figure]]


@contextmanager
def _three_workers(setting: Setting) -> Iterator[tuple[Fleet, Traffic]]:
    fleet = Fleet(setting.engine, setting.bootstrap, setting.directory, standbys=1, leave_group=False)
    with closing(fleet), closing(Traffic(fleet, int(120_000 * setting.scale))) as traffic:
        instances = [fleet.add() for _ in range(3)]
        wait_until(fleet.is_ready, "three ready instances")
        # State comes only once the tasks are spread: Java would wait ten minutes to spread tasks that have some.
        traffic.start()
        even = {instance.run: PARTITIONS // 3 for instance in instances}
        wait_until(lambda: Counter(traffic.writers()) == even, "the partitions to be spread evenly")
        traffic.load_every_key()
        wait_until(lambda: traffic.all_flowing() and fleet.is_ready(), "steady output")
        time.sleep(1)  # for standbys to read the last of the load
        yield fleet, traffic


def _follower(fleet: Fleet) -> Instance:
    return next(instance for instance in reversed(fleet.instances) if not instance.is_leader())


def _leader(fleet: Fleet) -> Instance:
    return next(instance for instance in fleet.instances if instance.is_leader())


def _recovers(setting: Setting, traffic: Traffic, done: Callable[[], bool] = lambda: True) -> bool:
    """Wait until `done` and every partition has output. False if one is silent for too long first."""
    wait_until(lambda: (done() and traffic.all_flowing()) or traffic.silence() > setting.patience, "a recovery")
    return traffic.silence() <= setting.patience


def _gap(setting: Setting, traffic: Traffic, since: float, *, recovered: bool) -> Figure:
    if recovered:
        time.sleep(AFTERMATH)
        recovered = _recovers(setting, traffic)
    return ("gap", traffic.longest_gap(since)) if recovered else (f"gap{AT_LEAST}", setting.patience)


def _gap_without(setting: Setting, traffic: Traffic, victim: Instance, remove: Callable[[Instance], None]) -> Figure:
    began = time.monotonic()
    remove(victim)
    recovered = _recovers(setting, traffic, lambda: victim.run not in traffic.writers())
    return _gap(setting, traffic, began, recovered=recovered)


def _first_output(name: str, setting: Setting, traffic: Traffic, instance: Instance) -> Figure:
    left = instance.started_at + setting.patience - time.monotonic()
    if not happens(lambda: instance.is_running() and instance.run in traffic.writers(), left):
        return name + AT_LEAST, setting.patience
    return name, min(traffic.first_results(instance.run)) - instance.started_at


def sigterm(setting: Setting) -> Iterator[Figure]:
    with _three_workers(setting) as (fleet, traffic):
        began = time.monotonic()
        time.sleep(3)
        yield "quiet_gap", traffic.longest_gap(began)
        yield _gap_without(setting, traffic, _follower(fleet), Instance.terminate)


def _loss(choose: Callable[[Fleet], Instance], remove: Callable[[Instance], None]) -> Event:
    def event(setting: Setting) -> Iterator[Figure]:
        with _three_workers(setting) as (fleet, traffic):
            yield _gap_without(setting, traffic, choose(fleet), remove)

    return event


def rolling_restart(setting: Setting) -> Iterator[Figure]:
    with _three_workers(setting) as (fleet, traffic):
        began, recovered = time.monotonic(), True
        for instance in fleet.instances:
            instance.terminate()
            instance.start()
            if not (recovered := _recovers(setting, traffic, fleet.is_ready)):
                break
            time.sleep(1)
        yield _gap(setting, traffic, began, recovered=recovered)


def scale_out(setting: Setting) -> Iterator[Figure]:
    """With six tasks on four workers, the newcomer's share is one."""
    with _three_workers(setting) as (fleet, traffic):
        new = fleet.add()
        yield _first_output("until_it_works", setting, traffic, new)
        yield _gap(setting, traffic, new.started_at, recovered=True)


def large_state(setting: Setting) -> Iterator[Figure]:
    """One worker with 2 million keys is stopped, and started on an empty disk; then it is killed and restarted."""
    # Leaving the group on a clean stop keeps the session timeout out of the restore rate.
    fleet = Fleet(setting.engine, setting.bootstrap, setting.directory, standbys=0, leave_group=True)
    with closing(fleet), closing(Traffic(fleet, int(2_000_000 * setting.scale))) as traffic:
        instance = fleet.add()

        def runs_every_partition() -> bool:
            return instance.is_running() and traffic.writers() == [instance.run] * PARTITIONS

        traffic.load_every_key()
        traffic.start()
        wait_until(runs_every_partition, "output on every partition")
        instance.terminate()
        instance.wipe()
        records = traffic.changelog_offsets()
        instance.start()
        wait_until(runs_every_partition, "the restoration")
        yield "restored_per_second", records / (max(traffic.first_results(instance.run)) - instance.started_at)

        time.sleep(AFTERMATH)
        instance.kill()
        instance.start()
        yield _first_output("first_output", setting, traffic, instance)


EVENTS: dict[str, Event] = {
    "sigterm": sigterm,
    "scale_out": scale_out,
    "rolling_restart": rolling_restart,
    "kill": _loss(_follower, Instance.kill),
    "kill_leader": _loss(_leader, Instance.kill),
    "freeze": _loss(_follower, Instance.freeze),
    "freeze_leader": _loss(_leader, Instance.freeze),
    "large_state": large_state,
}
ONLY_OURS = ("kill_leader", "freeze_leader")  # Java's leader has no part between rebalances
