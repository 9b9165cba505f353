"""From an active task's restored stores to its starting point, by way of whatever its offsets and tables need first.

judge the offsets -> fill new tables -> scan the keys of old ones -> read the oldest rows for a backlog -> run
"""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tailrace.coordination.formats import FIRST_VERSION, Plan
from tailrace.coordination.offset_notes import Ordering, notes_of, tag
from tailrace.engine.halts import Halt
from tailrace.engine.notes.changelogs import ChangelogKeeper
from tailrace.engine.notes.key_scan import KeyScan, Outcome, Table
from tailrace.engine.notes.tables import TableAccount, Tombstone
from tailrace.engine.notes.writer import Fill, NoteWriter, checkpoint_home, latest_checkpoint
from tailrace.engine.order.routes import routes_of
from tailrace.engine.order.rules import is_in_order
from tailrace.engine.restore.lookups import Found
from tailrace.engine.restore.rules import Policy, Span, Start, foreign_offset, input_start
from tailrace.engine.restore.state_manager import RestoreContext, StateManager
from tailrace.engine.task.future_clocks import FutureClocks, latest_credible
from tailrace.engine.task.letter_writer import Postmark
from tailrace.engine.task.oldest_rows import OldestRowsReader, Outage
from tailrace.engine.task.preload import Preload
from tailrace.engine.task.stream_task import StartingPoint
from tailrace.engine.task.task_order import OrderState
from tailrace.engine.topics.preloading import loading_topics
from tailrace.ports import Committed
from tailrace.processors.custom import Custom
from tailrace.processors.oldest_rows import backlog_mark
from tailrace.processors.stateless import ToStream
from tailrace.spec.status import Reason
from tailrace.state.offset_metadata import decode_metadata, encode_metadata
from tailrace.times import DAY_MS, UNKNOWN
from tailrace.topology import Blueprint, TaskId
from tailrace.topology.graph import Node, reach
from tailrace.topology.key_groups import Placed
from tailrace.topology.releases import FILLING_VERSION
from tailrace.topology.table_origins import TableMeeting, table_meetings, topics_read
from tailrace.topology.table_sources import is_table, row_stores

log = logging.getLogger("tailrace.worker")

_LONG_OUTAGE_MS = 10 * 60_000  # so that an ordinary failover or restart never waits for a table to be read ahead


@dataclass
class _Input:
    source: Node
    span: Span
    committed: Committed | None
    stores: Mapping[str, Node]
    """Those that hold its rows."""
    start: int = 0
    metadata: str = ""
    """With the clocks to start from."""

    @property
    def has_run(self) -> bool:
        notes = notes_of(self.committed)
        return self.committed is not None and not (notes is not None and notes.unstarted)


@dataclass
class Startup:
    """Good for as long as the state manager's `found` is this one."""

    id: TaskId
    blueprint: Blueprint
    context: RestoreContext
    state_manager: StateManager
    found: Found
    warnings: list[str] = field(default_factory=list)
    _inputs: dict[str, _Input] = field(default_factory=dict)
    _scan: KeyScan | None = None
    _start: StartingPoint | None = None
    _oldest: OldestRowsReader | None = None
    _new_joins: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        setup = self.context.setup
        placement = Placed(setup.keys.partitioners, setup.keys.witnesses, setup.partitioning.topics)
        self.blueprint = self.blueprint.placed_by(placement)

    @property
    def is_busy(self) -> bool:
        """Whether its next step has work to do at once."""
        return self._oldest is not None and self._oldest.is_busy

    @property
    def plan_version(self) -> int:
        """The least that the plan must have before the task starts, so that no earlier release can take it over."""
        return FILLING_VERSION if self._start is not None and self._start.notes.fills else FIRST_VERSION

    def step(self, topics: Sequence[str], plan: Plan) -> StartingPoint | Halt | None:
        """None while it waits. Raises what kept a table's topic from being read."""
        if not self.context.setup.keys.is_settled:
            return None  # it starts over once they have been moved
        if self._start is None:
            start = self._find_start(topics, plan)
            if not isinstance(start, StartingPoint):
                return start
            if not start.notes.fills:  # whose rows have been processed before, so that their letters are held back
                start = dataclasses.replace(start, postmark=Postmark(plan.history, plan.placement_names))
            self._start, self._oldest = start, None if start.notes.fills else self._oldest_rows_reader()
        if plan.version < self.plan_version:
            return None
        if self._oldest is None:
            return self._start
        return self._with_oldest_rows(self._start, self._oldest) if self._oldest.step() else None

    def _find_start(self, topics: Sequence[str], plan: Plan) -> StartingPoint | Halt | None:
        if self._scan is None:
            if (halt := self._find_starts(topics, plan) or self._find_clocks()) is not None:
                return halt
            self._take_back_future_clocks()
            if fills := self._fills():
                return self._filler(fills)
            if not (tables := [table for topic in self._inputs if (table := self._in_doubt(topic)) is not None]):
                return self._starting_point(self._accounts({}, self.context.clock.wall_ms()))
            assert self.state_manager.state is not None
            directory, lock, lookups = self.state_manager.state.directory, self.state_manager.lock, self.context.lookups
            self._scan = KeyScan(lookups, tables, directory, lock, self.context.clock.wall_ms())
        if not self._scan.outcomes.done():
            return None
        outcomes = self._scan.outcomes.result()
        return self._ambiguous(outcomes) or self._starting_point(self._accounts(outcomes, self._scan.began_at))

    def cancel(self) -> None:
        if self._scan is not None:
            self._scan.cancel()
        if self._oldest is not None:
            self._oldest.cancel()

    # Offsets

    def _find_starts(self, topics: Sequence[str], plan: Plan) -> Halt | None:
        subtopology, number = self.blueprint.subtopologies[self.id.subtopology], self.id.partition
        for topic in topics:
            source, name = subtopology.source_node(topic), f"{topic}/{number}"
            assert source is not None
            span, committed = self.found.spans[topic, number], self.found.committed.get((topic, number))
            consumed = number in plan.consumed.get(topic, ())
            topic_id = self.context.setup.topic_ids[topic]
            if committed is not None and (
                halt := foreign_offset(name, committed, topic_id, span, consumed_before=consumed)
            ):
                return halt
            # Only the application trims a repartition topic, and only what it has consumed.
            consumed |= subtopology.source(topic).internal and span.start > 0
            policy = self._policy(topic, source, plan, is_new=committed is None)
            offset = None if committed is None else committed.offset
            start = input_start(name, offset, span, policy, consumed_before=consumed)
            if not isinstance(start, Start):
                return start
            self.warnings += filter(None, [start.warning])
            metadata = "" if committed is None else committed.metadata
            self._inputs[topic] = _Input(
                source, span, committed, row_stores(self.blueprint, source), start.offset, metadata
            )
        return None

    def _policy(self, topic: str, node: Node, plan: Plan, *, is_new: bool) -> Policy:
        """`latest` leaves out what came before the application, which a table needs and a new partition cannot have."""
        source = self.blueprint.subtopologies[self.id.subtopology].source(topic)
        policy = None if source.internal else source.offset_reset or self.context.config.offset_reset
        if is_new and plan.is_later_partition(topic, self.id.partition):
            return None
        if policy == "latest" and source.offset_reset is None and is_table(self.blueprint, node):
            return "earliest"
        return policy

    def _find_clocks(self) -> Halt | None:
        """Where they went with an offset that something else overwrote, the disk may have them."""
        lost = [
            topic for topic, each in self._inputs.items() if (notes := notes_of(each.committed)) and notes.clockless
        ]
        logged = [store for store in self.state_manager.stores.values() if store.schema.changelog is not None]
        if not lost or not any(store.written_to for store in logged) or checkpoint_home(logged) is None:
            return None
        saved = latest_checkpoint(logged)
        if saved is not None and saved.metadata.keys() >= set(lost):
            for topic in lost:
                self._inputs[topic].metadata = saved.metadata[topic]
            return None
        if self.context.config.allow_state_loss:
            return None
        return Halt(
            Reason.OFFSETS_LOST,
            f"The task's clocks were overwritten along with the offset of {lost[0]}/{self.id.partition}, and this disk "
            "has no copy of them, so closed windows could open again. Start the worker that last ran the task, or "
            "reset with the state cleared. To go on anyway, set tailrace.allow.state.loss=true for one start.",
            needs_clocks=True,
        )

    def _take_back_future_clocks(self) -> None:
        subtopology = self.blueprint.subtopologies[self.id.subtopology]
        future = FutureClocks(self.blueprint, subtopology, self.context.clock.wall_ms())
        for each in self._inputs.values():
            each.metadata = future.take_back(each.metadata)
        future.take_back_stores(self.state_manager.stores.values())
        if future.furthest != UNKNOWN:
            log.warning(
                "The task's clocks stood %d days in the future, and start again from its next record. If its inputs' "
                "times really lie ahead, give their sources max_future=",
                (future.furthest - self.context.clock.wall_ms()) // DAY_MS,
                extra={"task": str(self.id)},
            )

    # Tables

    def _fills(self) -> dict[str, Fill]:
        fills = {}
        for topic, each in self._inputs.items():
            stated = self.blueprint.subtopologies[self.id.subtopology].source(topic).offset_reset == "latest"
            # On a first run, stores that derive from a table start where its topic does. If the table alone had older
            # rows, an update to one would take from them what they were never given.
            stores = [store for store, node in each.stores.items() if each.has_run or not self._feeds_stores(node)]
            changelogs = [str(self.blueprint.changelog(store)) for store in stores]
            reached = {changelog: self._filled_to(each, changelog) for changelog in changelogs}
            behind = {changelog: offset for changelog, offset in reached.items() if offset < each.start}
            if behind and not stated:
                fills[topic] = Fill(Committed(each.start, each.metadata), min(behind.values()), behind.keys())
        return fills

    def _feeds_stores(self, table: Node) -> bool:
        structure = self.blueprint.structure

        def as_a_table(node: Node) -> list[Node]:
            return [later for later in structure.following(node) if not isinstance(later.operator, ToStream)]

        return any(set(structure.local_stores(node)).difference(table.stores) for node in reach([table], as_a_table))

    def _filled_to(self, each: _Input, changelog: str) -> int:
        notes = notes_of(each.committed)
        if notes is None or notes.tables is None:
            return each.start if self.found.spans[changelog, self.id.partition].end > 0 else each.span.start
        reached = notes.tables.get(tag(self.context.setup.topic_ids[changelog]), 0)
        return each.start if reached is None else max(reached, each.span.start)

    def _filler(self, fills: Mapping[str, Fill]) -> StartingPoint:
        """Runs only the steps up to the new stores, so that nothing after them hears of old rows again."""
        writers = [
            node
            for topic, fill in fills.items()
            for store, node in self._inputs[topic].stores.items()
            if self.blueprint.changelog(store) in fill.stores
        ]
        log.info("Reading %s again, for new stores", " and ".join(fills), extra={"task": str(self.id)})
        part = self.blueprint.restricted_to({node.name for node in reach(writers, lambda node: node.parents)})
        return StartingPoint(part, {topic: (fill.start, "") for topic, fill in fills.items()}, self._notes({}, fills))

    def _in_doubt(self, topic: str) -> Table | None:
        each, notes = self._inputs[topic], notes_of(self._inputs[topic].committed)
        stores = [self.state_manager.stores[name] for name in each.stores if self.state_manager.stores[name].position]
        compacted = self.context.is_compacted(topic)
        if not stores or compacted is False or (compacted is None and each.span.start > 0):
            return None
        doubt = None if notes is None else notes.doubt
        behind_for_ms = self.context.clock.wall_ms() - self._caught_up_at(each) if each.start < each.span.end else 0
        if behind_for_ms <= self.context.tombstone_retention_ms(topic) and (doubt is None or each.start < doubt[1]):
            return None
        source = self.blueprint.subtopologies[self.id.subtopology].source(topic)
        keys = self.blueprint.codec(source.key, topic, is_key=True, place=f"of topic {topic}")
        since = min(each.start if each.committed is None else each.committed.offset, (doubt or (each.start,))[0])
        return Table((topic, self.id.partition), each.span, since, keys, stores)

    def _caught_up_at(self, each: _Input) -> int:
        """Without a note, the time of the last record that was read is the best guess."""
        notes = notes_of(each.committed)
        noted = None if notes is None else notes.caught_up_at
        return max(decode_metadata(each.metadata)[0], 0) if noted is None else noted

    def _ambiguous(self, outcomes: dict[str, Outcome]) -> Halt | None:
        """A key may be absent from a topic although its row was never deleted."""
        for topic, outcome in outcomes.items():
            if not outcome.deletions or (otherwise := self._why_else_absent(self._inputs[topic])) is None:
                continue
            if self.context.config.allow_state_loss:
                outcomes[topic] = outcome._replace(deletions=())
                continue
            return Halt(
                Reason.OFFSETS_LOST,
                f"The task was behind on {topic}/{self.id.partition} for longer than its delete.retention.ms, and "
                f"{len(outcome.deletions):,} stored rows are no longer in it. They were deleted, or {otherwise}, "
                "and nothing tells which. Reset with the state cleared to drop them. To keep them, set "
                "tailrace.allow.state.loss=true for one start.",
            )
        return None

    def _why_else_absent(self, each: _Input) -> str | None:
        if each.span.start > 0:
            return "have aged out of the topic"
        if self._has_inherited_rows(each):
            return "were kept from before the topic was first read"
        for node in self.blueprint.graph.nodes.values():
            if isinstance(node.operator, Custom) and not each.stores.keys().isdisjoint(node.stores):
                return f"were put there by processor {node.name}"
        return None

    def _has_inherited_rows(self, each: _Input) -> bool:
        """As when a reset keeps the state of a topic that was created again, or an upgrade reads another topic."""
        notes = notes_of(each.committed)
        if notes is not None and notes.tables is not None:
            return notes.inherited
        # A changelog position would not tell, since an aborted transaction moves it too.
        return each.start == 0 and any(self.state_manager.stores[name].has_rows() for name in each.stores)

    def _accounts(self, outcomes: Mapping[str, Outcome], now_ms: int) -> dict[str, TableAccount]:
        accounts = {}
        for topic, each in self._inputs.items():
            notes, outcome = notes_of(each.committed), outcomes.get(topic)
            if not each.stores:
                continue
            inherited = self._has_inherited_rows(each)
            if outcome is None:
                is_empty = not any(self.state_manager.stores[name].position for name in each.stores)
                up_to_date = is_empty or each.start >= each.span.end
                doubt = None if notes is None or is_empty or not self.context.is_compacted(topic) else notes.doubt
                caught_up_at = now_ms if up_to_date else self._caught_up_at(each)
                accounts[topic] = TableAccount(caught_up_at, doubt, inherited=inherited)
                continue
            last, time = outcome.last_tombstone, max(decode_metadata(each.metadata)[0], 0)
            was_stale = now_ms - self._caught_up_at(each) > self.context.tombstone_retention_ms(topic)
            doubt = (each.start, last + 1) if was_stale and last is not None and last >= each.start else None
            missed = [Tombstone(gone, n, time) for n, gone in enumerate(outcome.deletions, -len(outcome.deletions))]
            accounts[topic] = TableAccount(now_ms, doubt, missed, each.start, inherited)
            if missed:
                message = "Deleting %d rows of %s, whose tombstones were compacted away before they were read"
                log.info(message, len(missed), topic, extra={"task": str(self.id)})
        return accounts

    # A backlog that is older than its tables

    def _oldest_rows_reader(self) -> OldestRowsReader | None:
        subtopology, inputs = self.blueprint.subtopologies[self.id.subtopology], self._inputs.values()
        marks = {name: mark for each in inputs for name, mark in decode_metadata(each.metadata)[1].items()}
        started = {each.source for each in inputs if each.has_run}
        meetings = table_meetings(self.blueprint, subtopology)
        meetings = [each for each in meetings if not (each.is_preloaded and started.isdisjoint(each.stream.nodes))]
        under_way = [each for each in meetings if backlog_mark(each.join.name) in marks]
        new = [each for each in meetings if started.isdisjoint(each.stream.nodes)]
        latest, outage = latest_credible(self.blueprint, subtopology, self.context.clock.wall_ms()), None
        if under_way:
            meetings, latest = under_way, max(marks[backlog_mark(each.join.name)] for each in under_way)
        elif new:
            meetings = new
        else:
            meetings, outage = self._after_outage(meetings)
        self._new_joins = [] if under_way else [each.join.name for each in meetings]
        if not meetings:
            return None
        state, starts = self.state_manager.state, {topic: each.start for topic, each in self._inputs.items()}
        assert state is not None
        is_first = bool(new) and not under_way
        return OldestRowsReader(
            self.id,
            self.blueprint,
            self.context,
            state,
            starts,
            meetings,
            latest,
            is_first_start=is_first,
            outage=outage,
        )

    def _after_outage(self, meetings: Sequence[TableMeeting]) -> tuple[list[TableMeeting], Outage]:
        """Those whose tables may have been compacted beyond what the task has taken."""
        stale = {topic: each for topic, each in self._inputs.items() if self._was_long_unread(topic)}
        unread = {(topic, self.id.partition): Span(each.start, each.span.end) for topic, each in stale.items()}
        sources, relayed = {each.source for each in stale.values()}, set[str]()
        time = max((decode_metadata(each.metadata)[0] for each in self._inputs.values()), default=UNKNOWN)
        if self.context.clock.wall_ms() - time > _LONG_OUTAGE_MS:
            tables = (table for each in meetings for table in each.stores.values() if table.is_repartitioned)
            for node, source in (origin for table in tables for origin in table.origins.items()):
                topics = topics_read(self.blueprint, self.context.setup.partitioning, [node])
                compacted = set(filter(self.context.is_compacted, topics))
                if compacted and not callable(source.timestamp):  # Kafka finds offsets only by its own timestamps
                    sources.add(node)
                    relayed |= compacted
        met = [each for each in meetings if any(sources.intersection(table.nodes) for table in each.stores.values())]
        return met, Outage(unread, relayed, time)

    def _was_long_unread(self, topic: str) -> bool:
        """Whether a table's topic may have been compacted beyond the task's offset."""
        each = self._inputs[topic]
        if not each.stores or each.start >= each.span.end or not self.context.is_compacted(topic):
            return False
        return self.context.clock.wall_ms() - self._caught_up_at(each) > _LONG_OUTAGE_MS

    def _with_oldest_rows(self, start: StartingPoint, reader: OldestRowsReader) -> StartingPoint:
        reader.hand_over(start.lasting)
        if reader.backlog_end == UNKNOWN:
            return start
        new_marks = dict.fromkeys(map(backlog_mark, self._new_joins), reader.backlog_end)
        offsets = {}
        for topic, (offset, metadata) in start.offsets.items():
            time, marks = decode_metadata(metadata)
            offsets[topic] = offset, encode_metadata(time, {**marks, **new_marks})
        return dataclasses.replace(start, offsets=offsets)

    # The starting point

    def _starting_point(self, accounts: Mapping[str, TableAccount]) -> StartingPoint:
        inputs, feeders = self._inputs, loading_topics(self.blueprint)
        tables = {
            topic: None if feeders[topic] else each.span.end for topic, each in inputs.items() if topic in feeders
        }
        held_back = {
            topic: Span(each.start, each.span.end)
            for topic, each in inputs.items()
            if tables and topic not in tables and not each.has_run
        }
        read = {topic: each for topic, each in inputs.items() if topic not in held_back}
        return StartingPoint(
            self.blueprint,
            {topic: (each.start, each.metadata) for topic, each in read.items()},
            self._notes({topic: account for topic, account in accounts.items() if topic in read}, {}),
            [topic for topic, each in inputs.items() if each.committed is not None],
            Preload(held_back, tables) if held_back else None,
            self._order(),
        )

    def _order(self) -> OrderState:
        noted = {}
        for topic, each in self._inputs.items():
            notes = notes_of(each.committed)
            ordering = None if notes is None else notes.ordering
            if topic in self.blueprint.ordered_topics and each.has_run and not is_in_order(ordering):
                ordering = replace(ordering or Ordering(), unsorted_to=each.span.end)
            if ordering is not None:
                noted[topic] = ordering
        routes = routes_of(self.blueprint, self.context.setup.partitioning)
        return OrderState(routes, noted, is_new=not any(each.has_run for each in self._inputs.values()))

    def _notes(self, accounts: Mapping[str, TableAccount], fills: Mapping[str, Fill]) -> NoteWriter:
        keepers, extra = {}, self.context.config.extra_retention_ms
        for store in self.state_manager.stores.values():
            if (changelog := store.schema.changelog) is not None:
                partition = changelog, self.id.partition
                extent, start = self.found.extents[partition], self.found.spans[partition].start
                keepers[changelog] = ChangelogKeeper(store, extent, start, extra)
        rows = {topic: self._changelogs(each) for topic, each in self._inputs.items()}
        noted = {topic: notes_of(each.committed) for topic, each in self._inputs.items()}
        replayed = {topic: notes.replayed for topic, notes in noted.items() if notes and notes.replayed}
        return NoteWriter(self.context.setup.topic_ids, keepers, rows, accounts, fills, replayed)

    def _changelogs(self, each: _Input) -> list[str]:
        return [str(self.blueprint.changelog(store)) for store in each.stores]
