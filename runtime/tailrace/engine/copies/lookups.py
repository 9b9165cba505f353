"""Ask Kafka, off the data loop, for the offsets that a task needs before it starts."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from tailrace.engine.copies.starting import Span
from tailrace.kafka.admin import Admin, Committed
from tailrace.kafka.clients import Partition
from tailrace.kafka.trouble import KafkaTrouble
from tailrace.spec.status import Reason


@dataclass(frozen=True)
class Found:
    committed: Mapping[Partition, Committed]
    spans: Mapping[Partition, Span]


@dataclass(frozen=True)
class Ends:
    """Partitions' last stable offsets. Whatever was committed before `asked_at_ms` lies below them."""

    asked_at_ms: int = 0
    offsets: Mapping[Partition, int] = field(default_factory=dict)


class Lookups:
    def __init__(self, admin: Admin, group: str, on_done: Callable[[], None]) -> None:
        self._admin, self._group, self._on_done = admin, group, on_done
        self._threads = ThreadPoolExecutor(8, thread_name_prefix="tailrace-lookup")

    def ask(
        self, inputs: Collection[Partition], changelogs: Collection[Partition], topic_ids: Mapping[str, str]
    ) -> Future[Found]:
        future = self._threads.submit(self._find, inputs, changelogs, topic_ids)
        future.add_done_callback(lambda _: self._on_done())
        return future

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _find(
        self, inputs: Collection[Partition], changelogs: Collection[Partition], topic_ids: Mapping[str, str]
    ) -> Found:
        # Coordination's rule 6. Once the offsets are stable, the last owner's transaction has an outcome, and all that
        # it logged lies below the high watermark. The last stable offset would not do: the markers may be on their way.
        committed = self._admin.committed(self._group, inputs)
        partitions = [*inputs, *changelogs]
        ends, starts = self._admin.end_offsets(partitions), self._admin.start_offsets(partitions)
        topics = self._admin.describe(topic for topic, _ in partitions)
        for name, _ in partitions:
            if name not in topics or topics[name].id != topic_ids[name]:
                raise KafkaTrouble(Reason.TOPIC_MISSING, f"Topic {name} has just been deleted.")
        return Found(committed, {p: Span(min(starts[p], ends[p]), ends[p]) for p in partitions})
