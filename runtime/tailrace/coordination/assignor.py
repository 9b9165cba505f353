"""Where tasks and their copies should be: a pure function of where they are.

1. The *goal* is balanced: within each sub-topology, and overall, two workers differ by one task at most. Among such
   goals it leaves tasks where they are, and sends the rest to workers that have a copy.
2. A stateful task stays with its holder until a copy at its goal has caught up. Until then that copy is a standby.
3. A task with no holder goes to a caught-up copy, even if that is not its goal.
4. A pod has one copy of a task at most, since its workers share a disk. Copies are in different zones if they can be.
5. A draining worker is given nothing.

Applied to its own result, with every copy caught up, `assign` soon reaches a placement that it no longer changes.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tailrace.topology import TaskId


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """A worker, as far as placement cares."""

    id: str
    pod: str
    zone: str | None = None
    draining: bool = False
    active: frozenset[TaskId] = frozenset()
    standby: frozenset[TaskId] = frozenset()
    caught_up: frozenset[TaskId] = frozenset()
    """The copies that it follows, or runs, and that are within the acceptable lag."""
    positions: Mapping[TaskId, int] = field(default_factory=dict)
    """How far each copy on its disk has come."""


@dataclass(frozen=True, slots=True)
class Placement:
    active: dict[TaskId, str]
    standby: dict[TaskId, tuple[str, ...]]


def assign(
    tasks: Sequence[TaskId],
    stateful: Collection[int],
    workers: Sequence[Candidate],
    *,
    standby_replicas: int,
    acceptable_lag: int,
    max_warmups: int | None = None,
) -> Placement:
    """Place `tasks`. Those of the sub-topologies in `stateful` have state, which takes time to move."""
    holders = {task: worker for worker in workers for task in worker.active}
    staying = _interleave_pods(worker for worker in workers if not worker.draining)
    if not staying:
        return Placement({task: holders[task].id for task in tasks if task in holders}, {})

    copies = _Copies(workers, staying, acceptable_lag)
    goal = _balanced_goal(tasks, staying, holders, copies)
    with_state = [task for task in tasks if task.subtopology in stateful]
    active = dict(goal)
    load = Counter(goal.values())
    for task in with_state:
        runner = active[task] = _runner(task, goal[task], holders.get(task), copies, load)
        load[goal[task]] -= 1
        load[runner] += 1
    if max_warmups is not None:
        # A draining worker cannot wait its turn.
        moving = [task for task in with_state if goal[task].pod != active[task].pod and not active[task].draining]
        for task in sorted(moving, key=lambda task: task not in goal[task].standby)[max_warmups:]:
            goal[task] = active[task]
    standby = _standbys(with_state, active, goal, staying, copies, standby_replicas)
    return Placement(
        {task: worker.id for task, worker in active.items()},
        {task: tuple(worker.id for worker in followers) for task, followers in standby.items() if followers},
    )


def _interleave_pods(workers: Iterable[Candidate]) -> list[Candidate]:
    """Every pod's first worker, then every pod's second, so that ties spread tasks over pods."""
    seen: Counter[str] = Counter()
    ranked = []
    for worker in sorted(workers, key=lambda worker: worker.id):
        ranked.append((seen[worker.pod], worker.pod, worker))
        seen[worker.pod] += 1
    return [worker for *_, worker in sorted(ranked, key=lambda entry: entry[:2])]


class _Copies:
    """What each pod's disk holds, and so how cheaply each staying worker could run a task."""

    def __init__(self, workers: Sequence[Candidate], staying: Sequence[Candidate], acceptable_lag: int) -> None:
        self.acceptable_lag = acceptable_lag
        self.caught_up: defaultdict[TaskId, set[str]] = defaultdict(set)
        self.positions: defaultdict[TaskId, dict[str, int]] = defaultdict(dict)
        for worker in workers:
            for task in worker.caught_up:
                self.caught_up[task].add(worker.pod)
            for task, position in worker.positions.items():
                self.positions[task][worker.pod] = max(position, self.positions[task].get(worker.pod, 0))

        by_pod = defaultdict(list)
        for worker in staying:
            by_pod[worker.pod].append(worker)
        self.costs: defaultdict[TaskId, dict[Candidate, float]] = defaultdict(dict)
        """0 or 1 for a copy that has caught up, 2 for one being followed, and from 3 to under 4 for one on disk."""
        for task, pods in self.positions.items():
            end = max(pods.values())
            self.costs[task] = {w: 3 + (end - at) / (end + 1) for pod, at in pods.items() for w in by_pod[pod]}
        for worker in staying:
            for task in worker.standby:
                self.costs[task][worker] = 2
        for task, caught_up in self.caught_up.items():
            for pod in sorted(caught_up):
                self.costs[task].update({worker: int(task not in worker.caught_up) for worker in by_pod[pod]})

    def far_behind(self, task: TaskId, worker: Candidate, other: Candidate) -> bool:
        positions = self.positions[task]
        return positions.get(worker.pod, 0) + self.acceptable_lag < positions.get(other.pod, 0)


def _balanced_goal(
    tasks: Sequence[TaskId], staying: Sequence[Candidate], holders: Mapping[TaskId, Candidate], copies: _Copies
) -> dict[TaskId, Candidate]:
    groups = defaultdict(list)
    for task in tasks:
        groups[task.subtopology].append(task)
    extras = _extra_tasks(groups, staying, holders, copies)
    goal = {}
    for sub, group in groups.items():
        room = {worker: len(group) // len(staying) + (sub in extras[worker]) for worker in staying}
        goal.update(_fill(group, room, holders, copies))
    return goal


def _extra_tasks(
    groups: Mapping[int, Sequence[TaskId]],
    staying: Sequence[Candidate],
    holders: Mapping[TaskId, Candidate],
    copies: _Copies,
) -> dict[Candidate, set[int]]:
    """For each worker, the sub-topologies in which it takes one of the tasks left over by an even split."""
    extras: dict[Candidate, set[int]] = {worker: set() for worker in staying}
    has_extra: dict[int, set[Candidate]] = {}
    cost: dict[tuple[int, Candidate], float] = defaultdict(lambda: 4)
    left = {}
    for sub, group in groups.items():
        share, left[sub] = divmod(len(group), len(staying))
        held = Counter(holders.get(task) for task in group)
        over = [worker for worker in staying if held[worker] > share]
        has_extra[sub] = set(over)
        for task in group:
            holder = holders.get(task)
            if holder not in extras or held[holder] > share:
                for worker, price in copies.costs[task].items():
                    cost[sub, worker] = min(price, cost[sub, worker])
        for worker in sorted(over, key=lambda worker: len(extras[worker]))[: left[sub]]:
            extras[worker].add(sub)
            left[sub] -= 1

    for sub, count in left.items():
        others = (worker for worker in staying if sub not in extras[worker])
        for worker in sorted(others, key=lambda worker: (len(extras[worker]), cost[sub, worker]))[:count]:
            extras[worker].add(sub)

    while True:
        giver = max(staying, key=lambda worker: len(extras[worker]))
        fewest = min(len(subs) for subs in extras.values())
        if len(extras[giver]) - fewest <= 1:
            return extras
        trades = (
            (sub, taker)
            for taker in staying
            if len(extras[taker]) == fewest
            for sub in sorted(extras[giver] - extras[taker])
        )
        sub, taker = min(trades, key=lambda t: ((giver in has_extra[t[0]]) - (t[1] in has_extra[t[0]]), cost[t]))
        extras[giver].remove(sub)
        extras[taker].add(sub)


def _fill(
    group: Sequence[TaskId], room: dict[Candidate, int], holders: Mapping[TaskId, Candidate], copies: _Copies
) -> dict[TaskId, Candidate]:
    """Give each worker as many of one sub-topology's tasks as it has room for, moving the fewest and the cheapest."""
    goal = {task: holders[task] for task in group if holders.get(task) in room}
    for worker in goal.values():
        room[worker] -= 1

    def try_move(task: TaskId, worker: Candidate) -> None:
        current = goal.get(task)
        if room[worker] > 0 and (current is None or room[current] < 0):
            if current is not None:
                room[current] += 1
            goal[task] = worker
            room[worker] -= 1

    moves = [(cost, task, worker) for task in group for worker, cost in copies.costs[task].items()]
    for _, task, worker in sorted(moves, key=lambda move: (move[0], move[1], move[2].id)):
        try_move(task, worker)
    for task in group:
        if task not in goal or room[goal[task]] < 0:
            try_move(task, max(room, key=room.__getitem__))
    return goal


def _runner(
    task: TaskId, goal: Candidate, holder: Candidate | None, copies: _Copies, load: Mapping[Candidate, int]
) -> Candidate:
    """Who runs a stateful task for now."""
    caught_up = copies.caught_up[task]
    if goal.pod in caught_up or (holder is not None and holder is not goal and holder.pod == goal.pod):
        return goal
    costs, positions = copies.costs[task], copies.positions[task]
    best = min(
        costs,
        key=lambda w: (min(costs[w], 2), 0 if w.pod in caught_up else -positions.get(w.pod, 0), load[w], w.id),
        default=goal,
    )
    if holder is not None:
        restoring = task in holder.positions and holder.pod not in caught_up
        return best if restoring and best.pod in caught_up and copies.far_behind(task, holder, best) else holder
    if copies.far_behind(task, goal, best) or (best.pod in caught_up and goal.pod not in positions):
        return best
    return goal


def _standbys(
    tasks: Sequence[TaskId],
    active: Mapping[TaskId, Candidate],
    goal: Mapping[TaskId, Candidate],
    staying: Sequence[Candidate],
    copies: _Copies,
    replicas: int,
) -> dict[TaskId, list[Candidate]]:
    pods = {worker.pod for worker in staying}
    zones = {worker.zone for worker in staying}
    wanted = {task: min(replicas, len(pods) - (active[task].pod in pods)) for task in tasks}
    limit = -(-sum(wanted.values()) // len(staying))
    chosen = {task: [] if goal[task].pod == active[task].pod else [goal[task]] for task in tasks}
    load = Counter(worker for followers in chosen.values() for worker in followers)

    def allowed(task: TaskId, workers: Iterable[Candidate]) -> list[Candidate]:
        placed = [active[task], *chosen[task]]
        used_pods = {worker.pod for worker in placed}
        free_zones = zones - {worker.zone for worker in placed}
        return [w for w in workers if w.pod not in used_pods and (w.zone in free_zones or not free_zones)]

    def choose(task: TaskId, worker: Candidate) -> None:
        chosen[task].append(worker)
        load[worker] += 1

    following = {
        task: sorted((w for w in copies.costs[task] if task in w.standby or task in w.active), key=lambda w: w.id)
        for task in tasks
    }
    # Tasks with one follower keep it first, so that one which has just gained a second is the one that moves.
    for task in sorted(tasks, key=lambda task: len(following[task])):
        while len(chosen[task]) < wanted[task]:
            keepers = [worker for worker in allowed(task, following[task]) if load[worker] < limit]
            if not keepers:
                break
            choose(task, min(keepers, key=lambda worker: (copies.costs[task][worker], load[worker])))
    for task in tasks:
        costs = copies.costs[task]
        while len(chosen[task]) < wanted[task] and (options := allowed(task, staying)):
            choose(task, min(options, key=lambda w: (load[w] >= limit, costs.get(w, 4), load[w])))

    # A caught-up standby that is being replaced stays until its replacement has caught up.
    for task in tasks:
        missing = wanted[task] - sum(worker.pod in copies.caught_up[task] for worker in chosen[task])
        for worker in following[task]:
            taken = {other.pod for other in (active[task], *chosen[task])}
            if missing > 0 and task in worker.caught_up and worker.pod not in taken:
                chosen[task].append(worker)
                missing -= 1
    return chosen
