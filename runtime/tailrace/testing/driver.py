"""The test driver: a real worker on a cluster in memory, behind Java's API."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from types import TracebackType
from typing import Any, Self

from tailrace.config import Config
from tailrace.config.memory import DEFAULT_PER_WORKER
from tailrace.dsl import StreamsBuilder
from tailrace.errors import StateError, TopologyError
from tailrace.serdes.builtin import Bytes
from tailrace.serdes.choice import choose
from tailrace.serdes.codec import Codec
from tailrace.state import LoggedStore
from tailrace.state.combined import combine
from tailrace.testing.routes import watch_routes
from tailrace.testing.stepping import SoleWorker
from tailrace.testing.topics import InputTopic, OutputTopic
from tailrace.times import duration_ms, instant_ms
from tailrace.topology import Blueprint, Topology
from tailrace.topology.arguments import whole_number
from tailrace.topology.table_origins import table_meetings

_CACHE_SIZES = ("statestore.cache.max.bytes", "cache.max.bytes.buffering")
_LARGEST_FETCH = 1_000_000


class TopologyTestDriver:
    """Commits after every record that is piped in, as Java's does, and folds nothing unless `config` sizes the cache.

    `partitions` is for every topic, or by topic with 1 for the rest. A record that parks its task raises from `pipe`.
    """

    __test__ = False

    def __init__(
        self,
        topology: Topology | StreamsBuilder,
        config: Mapping[str, object] | None = None,
        partitions: int | Mapping[str, int] = 1,
        wall_clock: int | datetime | None = None,
    ) -> None:
        for count in partitions.values() if isinstance(partitions, Mapping) else [partitions]:
            whole_number(count, "partitions")
        given = dict(config or {})
        defaults: dict[str, object] = {
            "application.id": "test",
            "bootstrap.servers": "localhost:1",
            "schema.registry.url": f"mock://{uuid.uuid4().hex}",
            "tailrace.memory.bytes": DEFAULT_PER_WORKER,  # whatever the machine has
        }
        if not any(size in given for size in _CACHE_SIZES):
            defaults[_CACHE_SIZES[0]] = 0
        self._directory = tempfile.TemporaryDirectory(prefix="tailrace-test-")
        # Each fetch brings all that has been written, so that `process` alone decides the batches.
        fixed = {"state.dir": self._directory.name, "max.poll.records": _LARGEST_FETCH}
        try:
            self._config = Config.parse(defaults | given | fixed)
            built = topology.build() if isinstance(topology, StreamsBuilder) else topology
            now_ms = None if wall_clock is None else instant_ms(wall_clock)
            self._worker = SoleWorker(built, self._config, partitions, now_ms)
        except BaseException:
            self._directory.cleanup()
            raise
        self._blueprint = self._worker.blueprint
        self._routes = watch_routes(self._blueprint.graph, self._worker.ensure_topic)
        self._read_positions: dict[str, int] = {}
        try:
            if not _looks_at_what_it_finds(self._blueprint):
                self._worker.settle()
        except BaseException:
            self.close()
            raise

    def input(self, topic: str) -> InputTopic:
        blueprint = self._blueprint
        is_read = topic in blueprint.input_topics or any(sub.source_node(topic) for sub in blueprint.subtopologies)
        codecs = blueprint.codecs(topic, prefer="reader")
        if not is_read or codecs is None:
            raise TopologyError(f"the topology does not read {topic!r}; it reads: {', '.join(blueprint.input_topics)}")
        return InputTopic(topic, codecs, self._worker)

    def output(self, topic: str, key: object = None, value: object = None) -> OutputTopic:
        """Any topic, decoded as the topology wrote it unless `key` or `value` say otherwise."""

        def codecs() -> tuple[Codec, Codec]:
            stated = self._blueprint.codec_pair(choose(key), choose(value), topic, f"of topic {topic}")
            known = self._known_codecs(topic) or stated
            return known[0] if key is None else stated[0], known[1] if value is None else stated[1]

        return OutputTopic(topic, codecs, self._worker.cluster, self._read_positions)

    def _known_codecs(self, topic: str) -> tuple[Codec, Codec] | None:
        blueprint = self._blueprint
        if topic == self._config.dead_letter_topic:
            return blueprint.codec_pair(Bytes, Bytes, topic, "")
        if (sink := self._routes.get(topic)) is not None:
            return blueprint.codec_pair(sink.key, sink.value, topic, f"of topic {topic}")
        return blueprint.codecs(topic, prefer="writer")

    def store(self, name: str, partition: int | None = None) -> Any:
        """A store's committed rows, over all its partitions or in one. It stays good across `restart`."""
        schema = self._blueprint.readable_store(name)

        def parts() -> list[LoggedStore]:
            if schema.subtopology is None:
                session = self._worker.start()
                session.loop.follow_plan()
                return [session.tasks.globals.stores[name]]
            tasks = [task for task in self._worker.tasks if partition in (None, task.id.partition)]
            return [task.state.stores[name] for task in tasks if name in task.state.stores]

        if partition is not None and not parts():
            raise StateError(f"store {name} has no partition {partition!r}: see the driver's partitions=")
        return combine(schema, parts)

    def advance_wall_clock(self, duration: timedelta) -> None:
        self._worker.advance(duration_ms(duration, "the wall clock's advance"))
        self._worker.settle()

    def restart(self, *, keep_disk: bool = False) -> None:
        """Forgets memory, disk and all that is uncommitted, and restores from the changelogs."""
        self._worker.kill(keep_disk=keep_disk)
        self._worker.start()

    def start_from(
        self,
        rows: Mapping[str, Iterable[tuple[bytes, bytes | None, int]]],
        clocks: Mapping[str, tuple[int, Mapping[str, int]]] | None = None,
    ) -> None:
        """Restarts on state that `tailrace explain --as-test` has written down, all of it for partition 0.

        `rows` has each store's changelog records, and `clocks` what is committed beside each input's offset.
        """
        self._worker.settle()
        self._worker.kill(keep_disk=False)
        for store, records in rows.items():
            if (changelog := self._blueprint.changelog(store)) is None:
                raise StateError(f"store {store} has no changelog, so it can be given no rows")
            for key, value, timestamp in records:
                self._worker.cluster.write(changelog, key, value, timestamp, partition=0)
        for topic, (time, marks) in (clocks or {}).items():
            self._worker.set_clocks(topic, time, marks)
        self._worker.settle()

    def process(self, limit: int | None = None) -> int:
        """With `write` and `commit`, for tests of batches: each task takes up to `limit` records, uncommitted."""
        return self._worker.process(limit)

    def commit(self) -> None:
        self._worker.commit()

    def settle(self) -> None:
        """Processes and commits all that is waiting."""
        self._worker.settle()

    @property
    def dropped(self) -> dict[str, int]:
        """How many records were dropped, by reason."""
        return dict(self._worker.counters.dropped)

    @property
    def unmatched(self) -> dict[str, int]:
        """By step, how many records an inner join with a table has found no row for."""
        return {step: drops.unmatched for step, drops in self._worker.counters.drops.items() if drops.unmatched}

    def close(self) -> None:
        self._worker.kill()
        self._directory.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()


def _looks_at_what_it_finds(blueprint: Blueprint) -> bool:
    """Whether its first start goes by the records or topics that are there, which a test has yet to write."""
    if any(table_meetings(blueprint, subtopology) for subtopology in blueprint.subtopologies):
        return True
    return any(source.preload or source.pattern is not None for _, source in blueprint.graph.sources())
