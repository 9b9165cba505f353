"""A worker's answers to the router: where a key belongs, and what one of its partitions holds."""

from contextlib import suppress

from tailrace.engine.store_reads import is_partitioned_by_key
from tailrace.engine.worker import Worker
from tailrace.errors import StateError, UnavailableError
from tailrace.partitioner import partition_of
from tailrace.server.protocol.queries import Locate, Location, Part, Query, Read, Source
from tailrace.server.protocol.refusals import Refused, bad_request, unavailable
from tailrace.server.worker.queries.rows import find_store, read_part, select
from tailrace.spec.status import Role
from tailrace.state import StoreSchema
from tailrace.topology import TaskId


class Reader:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        blueprint = worker.blueprint
        self._hashed = {name for name, store in blueprint.stores.items() if is_partitioned_by_key(blueprint, store)}

    def answer(self, request: Locate | Read) -> Location | Part:
        try:
            if isinstance(request, Read):
                return self._read(request.query, request.partition, allow_stale=request.allow_stale)
            return self._locate(request.query)
        except (StateError, UnavailableError) as error:
            raise unavailable(f"The store cannot be read now: {error}.") from None

    def _locate(self, query: Query) -> Location:
        schema = find_store(self._worker.blueprint, query.store)
        key = select(schema, query).low
        count = self._partitions(schema)
        single = query.key is not None and schema.kind in ("key_value", "versioned")
        location = Location(subtopology=schema.subtopology, partitions=count, single=single)
        if query.partition is not None:
            if query.partition >= count:
                raise bad_request("InvalidParameter", f"Store {schema.name} has partitions 0 to {count - 1}.")
            location.home, location.only_home = query.partition, True
        elif query.key is not None:
            location.home, location.only_home = partition_of(key, count), schema.name in self._hashed
        if location.home is not None:
            with suppress(Refused):  # it is elsewhere, and the router will find it
                location.part = self._read(query, location.home, allow_stale=False)
        return location

    def _read(self, query: Query, partition: int, *, allow_stale: bool) -> Part:
        schema = find_store(self._worker.blueprint, query.store)
        task = None if schema.subtopology is None else TaskId(schema.subtopology, partition)
        what = f"Partition {partition} of {schema.name}"
        with self._worker.reading(task, schema.name) as held:
            if held is None or (held.role != Role.ACTIVE and not allow_stale):
                raise unavailable(f"{what} is moving between workers.")
            if not held.leased and not allow_stale:
                raise unavailable(f"{what} may have moved: the worker that held it is out of touch with Kafka.")
            if held.restoring:
                raise unavailable(f"{what} is being restored.")
            # Read before the rows, which are then at least this new.
            offset = held.store.position if len(held.store.positions) == 1 else None
            source = Source(partition=partition, offset=offset, stale=held.role != Role.ACTIVE or not held.leased)
            part = read_part(held.store, query, source, self._partitions(schema))
        if source.stale and query.key is not None and query.cursor is None and not part.rows:
            raise unavailable(f"{what} has only a copy that may be behind, and that lacks the key.")
        return part

    def _partitions(self, schema: StoreSchema) -> int:
        partitioning = self._worker.partitioning
        if schema.subtopology is None:
            return 1
        if partitioning is None or partitioning.tasks[schema.subtopology] == 0:
            raise unavailable("The app has not found its topics yet: see /status.")
        return partitioning.tasks[schema.subtopology]
