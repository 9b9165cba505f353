"""The faults, which take turns. Each is over when it returns, though the pods have yet to recover.

The broker is left alone. Kafka 4.4.0 writes no marker to a partition that has no leader as a transaction ends
(KAFKA-20734), so a restart of its only node can leave a transaction hanging for good.
"""

import time
from contextlib import suppress

import psutil

from benchmarks.soak.fleet import SESSION_SECONDS, Fleet
from tests.harness.workers import Pod


def kill_pod(fleet: Fleet) -> None:
    fleet.victim.kill()
    fleet.victim.start()


def freeze_survivor(fleet: Fleet) -> None:
    _freeze(fleet.survivor)


def kill_worker(fleet: Fleet) -> None:
    for worker in fleet.victim.processes()[1:]:
        with suppress(psutil.NoSuchProcess):
            worker.kill()


def lose_disk(fleet: Fleet) -> None:
    fleet.victim.kill()
    with suppress(FileNotFoundError):
        fleet.victim.wipe()
    fleet.victim.start()


def restart_pod(fleet: Fleet) -> None:
    fleet.victim.stop()
    fleet.victim.start()


def freeze_victim(fleet: Fleet) -> None:
    _freeze(fleet.victim)


def _freeze(pod: Pod) -> None:
    """For long enough that it is fenced, and loses its tasks."""
    pod.freeze()
    time.sleep(SESSION_SECONDS + 3)
    pod.thaw()


FAULTS = [kill_pod, freeze_survivor, kill_worker, lose_disk, restart_pod, freeze_victim]
