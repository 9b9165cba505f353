"""The test driver."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from tailrace.config import Config
from tailrace.dsl import StreamsBuilder
from tailrace.engine.blueprints import blueprint_for
from tailrace.engine.tasks.task import TaskOptions, check_options
from tailrace.errors import StateError, TopologyError
from tailrace.serdes.builtin import Bytes
from tailrace.serdes.choice import choose
from tailrace.serdes.codec import Codec
from tailrace.state import LoggedStore, MemoryBudget
from tailrace.state.combined import combine
from tailrace.testing.routes import watch_routes
from tailrace.testing.runner import Runner
from tailrace.testing.topics import InputTopic, OutputTopic
from tailrace.times import duration_ms, instant_ms
from tailrace.topology import Topology
from tailrace.topology.arguments import whole_number

_CACHE_SIZES = ("statestore.cache.max.bytes", "cache.max.bytes.buffering")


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
        wall_clock: int | datetime = 0,
    ) -> None:
        for count in partitions.values() if isinstance(partitions, Mapping) else [partitions]:
            whole_number(count, "partitions")
        given = dict(config or {})
        defaults: dict[str, object] = {
            "application.id": "test",
            "bootstrap.servers": "localhost:1",
            "schema.registry.url": f"mock://{uuid.uuid4().hex}",
        }
        if not any(size in given for size in _CACHE_SIZES):
            defaults[_CACHE_SIZES[0]] = 0
        self._config = Config.parse(defaults | given)
        self._blueprint = blueprint_for(
            topology.build() if isinstance(topology, StreamsBuilder) else topology, self._config
        )
        self._routes = watch_routes(self._blueprint.graph)
        # No record is ever on its way, so there is nothing to wait for.
        options = replace(TaskOptions.of(self._config), max_task_idle_ms=0, epoch_stand_in=0, idle_tick_ms=1)
        check_options(self._blueprint, options)
        budget = MemoryBudget(cache_bytes=self._config.cache_bytes, uncommitted_bytes=self._config.uncommitted_bytes)
        self._directory = tempfile.TemporaryDirectory(prefix="tailrace-test-")
        self._read_positions: dict[str, int] = {}
        state = Path(self._directory.name) / "state"
        self._runner = Runner(self._blueprint, options, budget, state, partitions, instant_ms(wall_clock))
        try:
            self._runner.start()
            self._runner.settle()
        except BaseException:
            self.close()
            raise

    def input(self, topic: str) -> InputTopic:
        blueprint = self._blueprint
        is_read = topic in blueprint.input_topics or any(sub.source_node(topic) for sub in blueprint.subtopologies)
        codecs = blueprint.codecs(topic, prefer="reader")
        if not is_read or codecs is None:
            raise TopologyError(f"the topology does not read {topic!r}; it reads: {', '.join(blueprint.input_topics)}")
        return InputTopic(topic, codecs, self._runner)

    def output(self, topic: str, key: object = None, value: object = None) -> OutputTopic:
        """Any topic, decoded as the topology wrote it unless `key` or `value` say otherwise."""

        def codecs() -> tuple[Codec, Codec]:
            stated = self._blueprint.codec_pair(choose(key), choose(value), topic, f"of topic {topic}")
            known = self._known_codecs(topic) or stated
            return known[0] if key is None else stated[0], known[1] if value is None else stated[1]

        return OutputTopic(topic, codecs, self._runner.log, self._read_positions)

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
                return [self._runner.global_stores[name]]
            states = self._runner.states.items()
            return [s.stores[name] for task, s in states if name in s.stores and partition in (None, task.partition)]

        if partition is not None and not parts():
            raise StateError(f"store {name} has no partition {partition!r}: see the driver's partitions=")
        return combine(schema, parts)

    def advance_wall_clock(self, duration: timedelta) -> None:
        self._runner.now += duration_ms(duration, "the wall clock's advance")
        self._runner.settle()

    def restart(self, *, keep_disk: bool = False) -> None:
        """Forgets memory, disk and all that is uncommitted, and restores from the changelogs."""
        self._runner.restart(keep_disk=keep_disk)

    def process(self, limit: int | None = None) -> int:
        """With `write` and `commit`, for tests of batches: each task takes up to `limit` records, uncommitted."""
        return self._runner.process(limit)

    def commit(self) -> None:
        self._runner.commit()

    def settle(self) -> None:
        """Processes and commits all that is waiting."""
        self._runner.settle()

    @property
    def dropped(self) -> dict[str, int]:
        """How many records were dropped, by reason."""
        return dict(self._runner.dropped)

    def close(self) -> None:
        self._runner.stop()
        self._directory.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
