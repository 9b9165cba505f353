"""Times the assignor on 1,000 tasks and 100 workers: python -m benchmarks.failover.assignor"""

import time
from dataclasses import replace

from benchmarks.usage import hardware
from tailrace.coordination.assignor import Candidate, Placement, assign
from tailrace.topology import TaskId


def place(tasks: list[TaskId], workers: list[Candidate], seconds: list[float]) -> Placement:
    began = time.perf_counter()
    placement = assign(tasks, range(1000), workers, standby_replicas=2, acceptable_lag=10_000)
    seconds.append(time.perf_counter() - began)
    return placement


def caught_up(worker: Candidate, placement: Placement) -> Candidate:
    active = frozenset(task for task, id in placement.active.items() if id == worker.id)
    standby = frozenset(task for task, ids in placement.standby.items() if worker.id in ids)
    copies = active | standby
    return replace(worker, active=active, standby=standby, caught_up=copies, positions=dict.fromkeys(copies, 10**6))


def main() -> None:
    print(f"{hardware()}\nThe slowest of a cold start, a doubling and the loss of a zone, with 2 standbys in 3 zones:")
    for subtopologies in (1, 10, 125, 1000):
        tasks = [TaskId(sub, partition) for sub in range(subtopologies) for partition in range(1000 // subtopologies)]
        everyone = [Candidate(f"worker-{n}", f"pod-{n // 2}", f"zone-{n // 2 % 3}") for n in range(100)]
        seconds: list[float] = []
        placement = place(tasks, everyone, seconds)
        for workers in (everyone[:50], everyone, [each for each in everyone if each.zone != "zone-0"]):
            for _ in range(4):
                placement = place(tasks, [caught_up(worker, placement) for worker in workers], seconds)
        print(f"{subtopologies:5} sub-topologies: {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
