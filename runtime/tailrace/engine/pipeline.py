"""All that reads Kafka under one Setup: the executor with its inputs, and the readers of changelogs."""

from dataclasses import dataclass

from tailrace.engine.executor import TaskExecutor
from tailrace.engine.restore.state_manager import RestoreContext
from tailrace.engine.topics.assessment import Setup
from tailrace.ports import RecordSource, Repeating


@dataclass(frozen=True)
class Pipeline:
    setup: Setup
    executor: TaskExecutor
    restoring: RestoreContext
    restoring_globals: RestoreContext | None
    """Global stores have a consumer of their own, since a task may read the same partitions."""
    watching_turns: Repeating

    @property
    def sources(self) -> list[RecordSource]:
        contexts = (self.restoring, self.restoring_globals)
        return [self.executor.fetcher.source, *(each.reader.source for each in contexts if each is not None)]

    def restore(self, until: float) -> bool:
        """Apply changelog batches, at least one if there is one, and say whether there was."""
        restored, tasks, shared = False, self.restoring, self.restoring_globals
        while tasks.reader.step() | (shared is not None and shared.reader.step()):
            restored = True
            if tasks.clock.monotonic() >= until:
                break
        return restored

    def close(self) -> None:
        self.watching_turns.stop()
        for source in self.sources:
            source.close()
