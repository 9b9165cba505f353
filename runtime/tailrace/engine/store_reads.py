"""Reading a store in the worker's own process, where only some of its partitions may be.

A row that is found here is an answer. Only every partition that could hold a key may call it absent, and only all of
them make a scan or a count. Any other read raises an error that says where the missing partitions are.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tailrace.engine.worker import Worker
from tailrace.errors import NotLocalError, StateError
from tailrace.partitioner import partition_of
from tailrace.processors.custom import Custom
from tailrace.processors.source import Source as SourceStep
from tailrace.serdes.registry.framing import RegistrySerde
from tailrace.serdes.windowed_keys import WindowedSerde
from tailrace.spec.status import Placement, Role, State
from tailrace.state import LoggedStore, StoreSchema
from tailrace.state.combined import combine
from tailrace.topology import Blueprint, TaskId
from tailrace.topology.graph import reach

_READABLE = (State.RUNNING, State.PAUSED, State.RESTORING, State.DRAINING)


class StoreReads:
    def __init__(self, worker: Worker, name: str, state: Callable[[], State]) -> None:
        self._worker = worker
        self._state = state
        self._schema = worker.blueprint.readable_store(name)
        self._is_hashed = is_partitioned_by_key(worker.blueprint, self._schema)

    def view(self, *, local: bool) -> Any:
        """With `local`, the partitions that are here pass for the whole store."""
        return combine(self._schema, self._held_here, None if local else self._all_for)

    def _held_here(self) -> list[LoggedStore]:
        self._check_state()
        subtopology = self._schema.subtopology
        if subtopology is None:
            return [self._store_of(None)]
        return [self._store_of(task) for task in sorted(self._worker.active_tasks) if task.subtopology == subtopology]

    def _all_for(self, key: bytes | None) -> list[LoggedStore]:
        self._check_state()
        subtopology, partitioning = self._schema.subtopology, self._worker.partitioning
        if subtopology is None:
            return [self._store_of(None)]
        if partitioning is None or (count := partitioning.tasks[subtopology]) == 0:
            raise StateError(f"store {self._schema.name} cannot be read until the application has found its topics")
        tasks = [TaskId(subtopology, partition) for partition in range(count)]
        if key is not None:
            home = tasks.pop(partition_of(key, count))
            tasks = [home] if self._is_hashed else [home, *tasks]
        active = self._worker.active_tasks
        if elsewhere := [task for task in tasks if task not in active]:
            raise self._not_local(elsewhere, is_one_key=key is not None)
        return [self._store_of(task) for task in tasks]

    def _check_state(self) -> None:
        if (state := self._state()) not in _READABLE:
            raise StateError(f"store {self._schema.name} cannot be read while the application is {state}")

    def _store_of(self, task: TaskId | None) -> LoggedStore:
        name = self._schema.name
        with self._worker.reading(task, name) as held:
            if held is None or held.restoring or held.role != Role.ACTIVE:
                raise StateError(f"store {name} is being restored: try again when the state is running")
            if not held.leased:
                raise StateError(f"store {name} cannot be read while this instance is out of touch with Kafka")
            return held.store

    def _not_local(self, tasks: Sequence[TaskId], *, is_one_key: bool) -> NotLocalError:
        name, placement = self._schema.name, self._worker.placement()
        owners = {task.partition: placement.get(task, Placement()).active for task in tasks}
        by_owner: dict[str, list[str]] = {}
        for partition, owner in owners.items():
            where = "moving, or on an instance with no application.server" if owner is None else f"at {owner}"
            by_owner.setdefault(where, []).append(str(partition))
        places = "; ".join(f"partition {', '.join(partitions)} is {where}" for where, partitions in by_owner.items())
        lack = "the key is not on this instance, but may be on another" if is_one_key else "only part of it is here"
        advice = f"Ask there, or read only this instance's partitions with store({name!r}, local=True)"
        return NotLocalError(f"store {name}: {lack}: {places}. {advice}", owners)


def is_partitioned_by_key(blueprint: Blueprint, store: StoreSchema) -> bool:
    """Whether every row is sure to lie where its key hashes to: the app's own repartition topic feeds it directly."""
    if store.subtopology is None or isinstance(store.keys.serde, WindowedSerde):
        return False
    sub = blueprint.subtopologies[store.subtopology]
    if isinstance(store.keys.serde, RegistrySerde) or blueprint.spliced.keys() & sub.topics:
        return False  # other bytes than the store's own may have been hashed
    users = [node for node in sub.nodes if store.name in node.stores]
    sources = [node.operator for node in reach(users, lambda node: node.parents) if node not in users]
    return (
        len(sub.sources) == 1
        and all(isinstance(each, SourceStep) and each.internal and each.key is store.spec.key for each in sources)
        and not any(isinstance(node.operator, Custom) for node in users)
        and not any(sink.internal and sink.partitioner is not None for _, sink in blueprint.graph.sinks())
    )
