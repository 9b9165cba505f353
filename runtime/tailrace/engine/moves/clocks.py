"""The tasks' clocks in a move. Each task keeps its own, so a key may move only between tasks that agree on the time."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from tailrace.coordination.formats import Placement
from tailrace.coordination.offset_notes import Notes, is_owing, notes_of, tag, with_notes
from tailrace.engine.moves.move import Move
from tailrace.engine.restore.wholeness import noted_extents
from tailrace.ports import Committed, Partition
from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.joins.streams import StreamJoinSide
from tailrace.state import StoreSchema
from tailrace.state.offset_metadata import decode_metadata, encode_metadata
from tailrace.times import UNKNOWN
from tailrace.topology.graph import reach
from tailrace.topology.key_groups import KeyGroup


def carry_over(move: Move, topic: str) -> None:
    """Tasks that now read a spliced topic start with the clocks and notes that they committed beside the user's."""
    if move.producer is None or not (origins := _origins(move, topic)):
        return
    before = {partition: each for origin in origins for partition, each in move.committed(origin).items()}
    offsets, own = {}, move.committed(topic)
    for partition in move.partitions(topic):
        earlier = [each for (_, number), each in before.items() if number == partition[1]]
        if earlier and partition not in own:
            unstarted = all(notes is not None and notes.unstarted for notes in map(notes_of, earlier))
            clockless = any(notes is not None and notes.clockless for notes in map(notes_of, earlier))
            extents, topic_tag = dict(noted_extents(earlier)), tag(move.setup.topic_ids[topic])
            notes = Notes(0, topic_tag, extents, unstarted=unstarted, clockless=clockless)
            time = max(decode_metadata(each.metadata)[0] for each in earlier)
            offsets[partition] = Committed(0, with_notes(encode_metadata(time, _marks(earlier)), notes))
    if offsets:
        move.commit(offsets)


def require_even_progress(move: Move, topic: str) -> None:
    """A task that is ahead would drop, as late, what another had yet to read and now sends to it."""
    blueprint = move.blueprint
    source = blueprint.subtopologies[blueprint.internal_topics[topic].subtopology].source_node(topic)
    assert source is not None
    operators = [node.operator for node in reach([source], blueprint.structure.children.__getitem__)]
    graces = [each.windows.grace_ms for each in operators if isinstance(each, WindowAggregate)]
    graces += [each.join.windows.grace_ms for each in operators if isinstance(each, StreamJoinSide)]
    if not graces or not records_change_task(move, topic):
        return
    for name in _origins(move, topic) if _is_new(move, topic) else [topic]:
        committed = move.committed(name)
        furthest = max((decode_metadata(each.metadata)[0] for each in committed.values()), default=UNKNOWN)
        if any(time < furthest - min(graces) for time in _unread_times(move, name, committed)):
            move.refuse(
                f"some tasks are further behind on {name} than the grace period, and their records would come late",
                f"{how_to_stay(move, topic)} Try again once the application has caught up.",
            )


def given_windows(move: Move, store: StoreSchema) -> dict[int, int]:
    """For a store with emit="close": by task, the time up to which its windows have been given."""
    operator = move.blueprint.key_groups.writers(store.name)[0].operator
    if not isinstance(operator, WindowAggregate) or not operator.on_close or store.subtopology is None:
        return {}
    committed = _committed_by_task(move, store.subtopology)
    return {
        task: _marks([each for number, each in committed if number == task]).get(f"{store.name} closed", UNKNOWN)
        for task in range(move.setup.partitioning.tasks[store.subtopology])
    }


def is_releasing(move: Move, store: StoreSchema) -> bool:
    """Whether one of the store's tasks is part way through a release, whose place its rows could not take along."""
    committed = [] if store.subtopology is None else _committed_by_task(move, store.subtopology)
    return any(is_owing(each) for _, each in committed)


def _committed_by_task(move: Move, subtopology: int) -> list[tuple[int, Committed]]:
    inputs = move.setup.partitioning.inputs[subtopology]
    topics = [name for topic in inputs for name in (topic, *_origins(move, topic))]
    return [(number, each) for topic in topics for (_, number), each in move.committed(topic).items()]


def records_change_task(move: Move, topic: str) -> bool:
    """Whether the records that feed a changelog or a repartition topic will reach other tasks than they have so far."""
    group = move.blueprint.key_groups.keyed[topic].group
    if group is None or len(move.partitions(topic)) == 1:
        return False
    partitioner = move.setup.keys.partitioner(group)
    if spliced := _newly_spliced(move, group):
        counts, partitions = move.setup.partitioning.topics, len(move.partitions(topic))
        samples = [move.survey.sample(name, group, counts[name]) for name in spliced]
        return any(each.partitions != partitions or partitioner not in each.fitting for each in samples)
    return partitioner != move.setup.keys.recorded.get(topic, Placement()).partitioner


def has_been_read(move: Move, topic: str) -> bool:
    """Whether a task has taken a record of a repartition topic, or of the user's topics that it is spliced behind."""
    committed = (each for name in (topic, *_origins(move, topic)) for each in move.committed(name).values())
    return any(each.offset > 0 and not ((notes := notes_of(each)) and notes.unstarted) for each in committed)


def how_to_stay(move: Move, topic: str) -> str:
    """The change to the topology with which these records stay where they are."""
    group = move.blueprint.key_groups.keyed[topic].group
    if group is not None and (spliced := _newly_spliced(move, group)):
        return f"To go on as before, pass repartition=False where the topology reads {' and '.join(spliced)}."
    sub = move.blueprint.subtopologies[move.blueprint.internal_topics[topic].subtopology]
    if group is not None and group.theirs:
        theirs = " and ".join(t for t in move.setup.partitioning.inputs[sub.id] if sub.source_node(t) in group.theirs)
        return f"To leave that state where it is, pass repartition=True where the topology reads {theirs}."
    return "To go on, and lose what cannot be moved, set upgrade.allowStateLoss (tailrace.allow.state.loss)."


def _is_new(move: Move, topic: str) -> bool:
    """Whether it is a spliced topic that has never had a record."""
    return bool(_origins(move, topic)) and not any(end for _, end in move.spans(topic).values())


def _newly_spliced(move: Move, group: KeyGroup) -> list[str]:
    return [origin for topic in group.ours if _is_new(move, topic) for origin in _origins(move, topic)]


def _origins(move: Move, topic: str) -> tuple[str, ...]:
    """The user's topics whose records a spliced topic carries."""
    source = move.blueprint.spliced.get(topic)
    return () if source is None else tuple(move.setup.partitioning.inputs[move.blueprint.subtopology_of[source]])


def _marks(offsets: list[Committed]) -> dict[str, int]:
    marks = [mark for each in offsets for mark in decode_metadata(each.metadata)[1].items()]
    return dict(sorted(marks, key=lambda mark: mark[1]))


def _unread_times(move: Move, topic: str, committed: Mapping[Partition, Committed]) -> Iterator[int]:
    """For each partition with records left, the time of the first, or else how far its task has come."""
    source = next(sub.source(topic) for sub in move.blueprint.subtopologies if sub.source_node(topic))
    for partition, (start, end) in move.spans(topic).items():
        offset, metadata = committed.get(partition, (start, ""))
        with closing(move.kafka.read_ranges({partition: (max(start, offset), end)}, move.cancelled)) as messages:
            if (first := next(messages, None)) is not None:
                time = decode_metadata(metadata)[0]
                yield time if callable(source.timestamp) else max(time, first.timestamp()[1])
