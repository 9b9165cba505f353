"""What is done to a running application, and what is measured. Every figure is in seconds unless its name says not."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.failover.fleet import Engine, Fleet, Instance, wait_until
from benchmarks.failover.traffic import PARTITIONS, Traffic

Figures = dict[str, float]

AFTERMATH = 2.0  # tasks go on moving after output has resumed, and that must count too
PATIENCE = 20.0  # a figure that ends in "_at_least" was given up on after this long


@dataclass(frozen=True)
class Setting:
    engine: Engine
    bootstrap: str
    directory: Path
    scale: float


@contextmanager
def _three_workers(setting: Setting) -> Iterator[tuple[Fleet, Traffic]]:
    fleet = Fleet(setting.engine, setting.bootstrap, setting.directory, standbys=1, leave_group=False)
    with closing(fleet), closing(Traffic(fleet, int(120_000 * setting.scale))) as traffic:
        instances = [fleet.add() for _ in range(3)]
        wait_until(lambda: all(instance.is_ready() for instance in instances), "three ready instances")
        # State comes only once the tasks are spread: Java would wait ten minutes to spread tasks that have some.
        traffic.start()
        even = {instance.run: PARTITIONS // 3 for instance in instances}
        wait_until(lambda: Counter(traffic.writers()) == even, "the partitions to be spread evenly")
        traffic.load_every_key()
        wait_until(lambda: traffic.all_flowing() and all(each.is_ready() for each in instances), "steady output")
        time.sleep(1)  # for standbys to read the last of the load
        yield fleet, traffic


def _follower(fleet: Fleet) -> Instance:
    return next(instance for instance in reversed(fleet.instances) if not instance.is_leader())


def _gap_without(instance: Instance, traffic: Traffic, remove: Callable[[], None]) -> Figures:
    began = time.monotonic()
    remove()
    wait_until(lambda: instance.run not in traffic.writers() and traffic.all_flowing(), "the others to take over")
    time.sleep(AFTERMATH)
    wait_until(traffic.all_flowing, "output on every partition")
    return {"gap": traffic.longest_gap(began)}


def nothing(setting: Setting) -> Figures:
    with _three_workers(setting) as (_, traffic):
        began = time.monotonic()
        time.sleep(3)
        return {"gap": traffic.longest_gap(began)}


def sigterm(setting: Setting) -> Figures:
    with _three_workers(setting) as (fleet, traffic):
        victim = _follower(fleet)
        return _gap_without(victim, traffic, victim.terminate)


def kill(setting: Setting) -> Figures:
    with _three_workers(setting) as (fleet, traffic):
        victim = _follower(fleet)
        return _gap_without(victim, traffic, victim.kill)


def kill_leader(setting: Setting) -> Figures:
    with _three_workers(setting) as (fleet, traffic):
        victim = next(instance for instance in fleet.instances if instance.is_leader())
        return _gap_without(victim, traffic, victim.kill)


def freeze(setting: Setting) -> Figures:
    with _three_workers(setting) as (fleet, traffic):
        victim = _follower(fleet)
        return _gap_without(victim, traffic, victim.freeze)


def freeze_leader(setting: Setting) -> Figures:
    with _three_workers(setting) as (fleet, traffic):
        victim = next(instance for instance in fleet.instances if instance.is_leader())
        return _gap_without(victim, traffic, victim.freeze)


def rolling_restart(setting: Setting) -> Figures:
    with _three_workers(setting) as (fleet, traffic):
        began = time.monotonic()
        for instance in fleet.instances:
            instance.terminate()
            instance.start()
            wait_until(lambda: all(each.is_ready() for each in fleet.instances), "the restarted instance")
            wait_until(traffic.all_flowing, "output on every partition")
            time.sleep(1)
            if (gap := traffic.longest_gap(began)) > PATIENCE:
                return {"gap_at_least": gap}
        time.sleep(AFTERMATH)
        return {"gap": traffic.longest_gap(began)}


def scale_out(setting: Setting) -> Figures:
    """With six tasks on four workers, the newcomer's share is one."""
    with _three_workers(setting) as (fleet, traffic):
        new = fleet.add()
        wait_until(lambda: new.run in traffic.writers() or time.monotonic() > new.started_at + PATIENCE, "its share")
        firsts = traffic.first_results(new.run)
        time.sleep(AFTERMATH)
        share = {"until_it_works": min(firsts) - new.started_at} if firsts else {"until_it_works_at_least": PATIENCE}
        return {"gap": traffic.longest_gap(new.started_at), **share}


def large_state(setting: Setting) -> Figures:
    """One worker with 2 million keys is killed and restarted; then it is stopped, and started on an empty disk."""
    # Leaving the group on a clean stop keeps the session timeout out of the restore rate.
    fleet = Fleet(setting.engine, setting.bootstrap, setting.directory, standbys=0, leave_group=True)
    with closing(fleet), closing(Traffic(fleet, int(2_000_000 * setting.scale))) as traffic:
        instance = fleet.add()

        def wait_for_every_partition() -> None:
            wait_until(lambda: traffic.writers() == [instance.run] * PARTITIONS, "output on every partition", 600)

        traffic.load_every_key()
        traffic.start()
        wait_for_every_partition()
        time.sleep(1)
        instance.kill()
        instance.start()
        wait_for_every_partition()
        restart = min(traffic.first_results(instance.run)) - instance.started_at

        instance.terminate()
        instance.wipe()
        records = traffic.changelog_offsets()
        instance.start()
        wait_for_every_partition()
        restore = max(traffic.first_results(instance.run)) - instance.started_at
        return {"first_output": restart, "restored_per_second": records / restore}


EVENTS: dict[str, Callable[[Setting], Figures]] = {
    event.__name__: event
    for event in (nothing, sigterm, scale_out, rolling_restart, kill, kill_leader, freeze, freeze_leader, large_state)
}
ONLY_OURS = ("kill_leader", "freeze_leader")  # Java's leader has no part between rebalances
