import random
from collections import Counter
from dataclasses import replace

import pytest

from tailrace.coordination.assignor import Candidate, assign
from tailrace.topology import TaskId

END = 1_000_000


def tasks_of(*counts):
    return [TaskId(sub, partition) for sub, count in enumerate(counts) for partition in range(count)]


def place(tasks, workers, standbys=0, stateful=range(100)):
    return assign(tasks, stateful, workers, standby_replicas=standbys, acceptable_lag=10_000)


def obey(workers, placement, *, catch_up=True):
    """The workers once they have acted on a placement."""
    result = []
    for worker in workers:
        active = frozenset(task for task, id in placement.active.items() if id == worker.id)
        standby = frozenset(task for task, ids in placement.standby.items() if worker.id in ids)
        caught_up = active | standby if catch_up else worker.caught_up & (active | standby)
        positions = dict.fromkeys(active | standby, 0) | dict(worker.positions) | dict.fromkeys(caught_up, END)
        result.append(replace(worker, active=active, standby=standby, caught_up=caught_up, positions=positions))
    return result


def settle(tasks, workers, standbys=0, stateful=range(100)):
    last = None
    for _ in range(12):
        placement = place(tasks, workers, standbys, stateful)
        if placement == last:
            return workers, placement
        workers, last = obey(workers, placement), placement
    pytest.fail("The placement keeps changing")


def one_per_pod(names, **fields):
    return [Candidate(name, name, **fields) for name in names]


def random_cluster(rng):
    zones = rng.choice(([None], ["x", "y"], ["x", "y", "z"]))
    workers = [
        Candidate(f"w{pod}.{n}", f"p{pod}", zones[pod % len(zones)])
        for pod in range(rng.randint(1, 7))
        for n in range(rng.randint(1, 3))
    ]
    return tasks_of(*(rng.randint(1, 12) for _ in range(rng.randint(1, 5)))), workers, rng.randint(0, 2)


def assert_balanced(tasks, workers, placement):
    assert sorted(placement.active) == tasks
    for group in (tasks, *([t for t in tasks if t.subtopology == sub] for sub in {t.subtopology for t in tasks})):
        loads = Counter(placement.active[task] for task in group)
        assert max(loads.values()) - min(loads[worker.id] for worker in workers) <= 1


@pytest.mark.parametrize("seed", range(150))
def test_any_change_of_workers_settles_balanced_and_spread_moving_only_to_caught_up_copies(seed):
    rng = random.Random(seed)
    tasks, everyone, standbys = random_cluster(rng)
    workers, _ = settle(tasks, rng.sample(everyone, rng.randint(1, len(everyone))), standbys)
    known = {worker.id: worker for worker in workers}
    workers = [known.get(w.id, w) for w in rng.sample(everyone, rng.randint(1, len(everyone)))]

    first = place(tasks, workers, standbys)
    by_id = {worker.id: worker for worker in workers}
    for holder in workers:
        for task in holder.active:
            assert any(task in w.caught_up for w in workers if w.pod == by_id[first.active[task]].pod)

    workers, placement = settle(tasks, workers, standbys)
    assert_balanced(tasks, workers, placement)
    pods, zones = {worker.pod for worker in workers}, {worker.zone for worker in workers}
    for task in tasks:
        copies = [by_id[id] for id in (placement.active[task], *placement.standby.get(task, ()))]
        assert len(copies) == len({copy.pod for copy in copies}) == min(standbys + 1, len(pods))
        assert len({copy.zone for copy in copies}) == min(len(copies), len(zones))


@pytest.mark.parametrize("seed", range(40))
def test_the_order_of_the_workers_does_not_matter(seed):
    rng = random.Random(seed)
    tasks, workers, standbys = random_cluster(rng)
    workers = [*settle(tasks, workers, standbys)[0][1:], Candidate("new", "new")]
    assert place(tasks, workers, standbys) == place(tasks, rng.sample(workers, len(workers)), standbys)


@pytest.mark.parametrize(("counts", "before"), [((6,), 2), ((12, 12), 3), ((1, 1, 1, 1, 1, 1), 2), ((50,), 9)])
def test_a_new_worker_takes_its_share_and_nothing_else_moves(counts, before):
    tasks = tasks_of(*counts)
    workers, old = settle(tasks, one_per_pod(f"w{n}" for n in range(before)))
    _, new = settle(tasks, [*workers, Candidate("new", "new")])
    moved = [task for task in tasks if old.active[task] != new.active[task]]
    assert {new.active[task] for task in moved} == {"new"}
    assert len(moved) == len(tasks) // (before + 1)


def test_a_stateful_task_stays_until_its_copy_has_caught_up_and_a_stateless_one_moves_at_once():
    tasks = tasks_of(2, 2)
    workers, _ = settle(tasks, one_per_pod("a"), stateful={1})
    workers.append(Candidate("b", "b"))
    for _ in range(3):
        placement = place(tasks, workers, stateful={1})
        workers = obey(workers, placement, catch_up=False)
        assert [task for task in tasks if placement.active[task] == "b"] == [TaskId(0, 0)]
        assert placement.standby == {TaskId(1, 0): ("b",)}
    placement = place(tasks, obey(workers, placement), stateful={1})
    assert placement.active[TaskId(1, 0)] == "b"
    assert placement.standby == {}


def test_no_more_copies_are_warmed_up_at_once_than_allowed():
    tasks = tasks_of(8)
    workers = [*settle(tasks, one_per_pod("a"))[0], Candidate("b", "b")]
    for moved, warming in ((0, 3), (3, 1), (4, 0)):
        placement = assign(tasks, {0}, workers, standby_replicas=0, acceptable_lag=0, max_warmups=3)
        assert (Counter(placement.active.values())["b"], len(placement.standby)) == (moved, warming)
        workers = obey(workers, placement)


def test_a_lost_workers_tasks_go_to_their_standbys():
    tasks = tasks_of(12)
    workers, old = settle(tasks, one_per_pod("abcd"), 1)
    new = place(tasks, workers[1:], 1)
    for task in workers[0].active:
        assert (new.active[task],) == old.standby[task]


def test_workers_that_restart_get_back_the_tasks_on_their_disks():
    tasks = tasks_of(5, 4)
    workers, old = settle(tasks, one_per_pod("abc"))
    restarted = [Candidate(f"{9 - n}", w.pod, positions=w.positions) for n, w in enumerate(workers)]
    pods = {worker.id: worker.pod for worker in restarted}
    assert {task: pods[id] for task, id in place(tasks, restarted).active.items()} == old.active


def test_a_task_that_is_restoring_from_nothing_moves_to_a_copy_that_turns_up():
    task = TaskId(0, 0)
    restoring = Candidate("a", "a", active=frozenset({task}), positions={task: 5})
    returned = Candidate("b", "b", standby=frozenset({task}), caught_up=frozenset({task}), positions={task: END})
    assert place([task], [restoring, returned]).active == {task: "b"}
    assert place([task], [replace(restoring, positions={task: END - 5}), returned]).active == {task: "a"}


def test_a_draining_worker_keeps_its_tasks_only_until_others_can_take_them():
    tasks = tasks_of(4)
    (a, b), _ = settle(tasks, one_per_pod("ab"))
    a = replace(a, draining=True)
    placement = place(tasks, [a, b])
    assert placement.standby == dict.fromkeys(a.active, ("b",))
    assert {placement.active[task] for task in a.active} == {"a"}
    assert set(place(tasks, obey([a, b], placement)).active.values()) == {"b"}
    assert place(tasks, [a]).active == dict.fromkeys(a.active, "a")


def test_a_task_moves_between_workers_of_one_pod_without_a_copy():
    tasks = tasks_of(2)
    workers, _ = settle(tasks, [Candidate("a", "pod")])
    placement = place(tasks, [*workers, Candidate("b", "pod")])
    assert sorted(placement.active.values()) == ["a", "b"]
    assert placement.standby == {}


def test_few_tasks_are_spread_over_pods_before_any_pod_has_two():
    workers = [Candidate(f"{pod}{n}", pod) for pod in "abc" for n in range(4)]
    assert sorted(id[0] for id in place(tasks_of(3), workers).active.values()) == ["a", "b", "c"]


def test_no_task_is_without_a_caught_up_standby_while_standbys_move():
    tasks = tasks_of(12)
    workers, _ = settle(tasks, one_per_pod("ab"), 1)
    workers = [*workers, *one_per_pod("cd")]
    for catch_up in (False, False, True, False, True, False, True):
        placement = place(tasks, workers, 1)
        for task in tasks:
            assert any(task in w.caught_up for w in workers if w.id in placement.standby[task])
        workers = obey(workers, placement, catch_up=catch_up)
    assert [len(worker.standby) for worker in settle(tasks, workers, 1)[0]] == [3, 3, 3, 3]


@pytest.mark.parametrize("recent", [0, 1])
def test_a_returning_worker_is_given_the_task_of_which_its_disk_has_the_most(recent):
    tasks = tasks_of(2)
    both = frozenset(tasks)
    stayed = Candidate("a", "a", active=both, caught_up=both, positions=dict.fromkeys(tasks, END))
    back = Candidate("b", "b", positions={tasks[recent]: END - 5, tasks[1 - recent]: 5})
    assert place(tasks, [stayed, back]).standby == {tasks[recent]: ("b",)}
