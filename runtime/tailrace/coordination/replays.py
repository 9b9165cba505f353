"""Replaying dead letters, from outside the application. Each call blocks.

1. An *order* in the plan lists the chosen letters. There is one at a time, and it leaves out those replayed before.
2. Each task takes its share of them in the order of the dead letter topic, and commits how far it has come beside its
   offsets. So a letter's effects and the note of it are one transaction. See `engine/task/replayer.py`.
3. *Closing* moves the letters that those notes cover into the plan's `replayed`, and removes the order. Unless every
   share is finished, the workers are fenced first, so that the notes cannot move on.

The command only orders, watches and closes. If it is killed the workers go on, and the next one closes its order.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from tailrace.config import Config
from tailrace.coordination.administration import PRODUCTION, AdministrationError, Application, connect
from tailrace.coordination.formats import Plan, Ranges, Replay, Share
from tailrace.coordination.letter_rules import Rules, covers, input_of, is_own, ranges_of
from tailrace.coordination.offset_notes import is_owing, notes_of
from tailrace.coordination.saved_offsets import each_partition, reconciled
from tailrace.letters import Letter, LetterId
from tailrace.ports import ACL_ADVICE, Committed, Partition, Ports
from tailrace.ports.kafka import read_committed
from tailrace.topology import Blueprint

MOST_RANGES = 10_000  # a plan must fit in one record
STATES = ("waiting", "ordered", "replayed", "late", "superseded", "failed again", "held back", "unfit", "duplicate")


@dataclass(frozen=True, slots=True)
class Standing:
    """A letter, and what has become of it."""

    letter: Letter
    state: str
    """One of `STATES`."""
    why: str = ""


class DeadLetters:
    """One application's."""

    def __init__(self, app: Application, blueprint: Blueprint, ports: Ports) -> None:
        self._app, self._config = app, app.kafka.config
        self.blueprint, self.kafka, self.ports = blueprint, app.kafka, ports
        self.topic = self._config.dead_letter_topic
        self._judged_under: str | None = None

    @classmethod
    @contextmanager
    def of(cls, config: Config, blueprint: Blueprint, *, ports: Ports = PRODUCTION) -> Iterator[DeadLetters]:
        with connect(config, ports) as app:
            yield cls(app, blueprint, ports)

    def plan(self) -> Plan:
        plan = self._app.published_plan()
        if plan is None:
            raise AdministrationError(f"Application {self._app.id} has not run yet, so it has no dead letters.")
        return plan

    def require_owner(self, plan: Plan, owner: str | None) -> None:
        self._app.require_owner(plan, owner)

    def rules(self, plan: Plan) -> Rules:
        return Rules(self.blueprint, plan, topic_is_shared=self._config.named_dead_letter_topic is not None)

    def standings(self) -> list[Standing]:
        """Of all the letters, in the order of their topic."""
        plan = self.plan()
        topic_id, rules, self._judged_under = self._topic_id(self.topic), self.rules(plan), plan.setting
        replay = plan.replay if plan.replay is not None and plan.replay.topic_id == topic_id else None
        reached = {} if replay is None else self._reached(plan, replay)
        letters, outcomes = self._read(self.topic)
        standings, seen = [], set()
        for letter in letters:
            if covers(plan.replayed.get(topic_id or "", {}), letter.id) or _is_reached(letter, replay, reached):
                standing = Standing(letter, *outcomes.get(letter.id, ("replayed", "")))
            elif replay is not None and covers(replay.letters, letter.id):
                standing = Standing(letter, "ordered")
            elif (identity := _identity(letter)) is not None and identity in seen:
                standing = Standing(letter, "duplicate", "an earlier letter has the same record")
            else:
                standing = Standing(letter, *rules.obstacle(letter) or ("waiting", ""))
            seen.add(_identity(letter))
            standings.append(standing)
        return standings

    def order(self, chosen: Collection[LetterId]) -> Replay | None:
        """Orders a replay of letters chosen from `standings`. Returns None if they have all been replayed."""
        topic_id, wanted = self._topic_id(self.topic), set(chosen)
        letters = self._read(self.topic)[0]

        def add(plan: Plan) -> Replay | None:
            self._require_same_topology(plan)
            if plan.replay is not None or plan.unfinished_reset is not None:
                raise AdministrationError("Another replay, or a reset, is under way. Run the command again after it.")
            if plan.setting != self._judged_under:
                raise AdministrationError(
                    "The application was reset or upgraded after the letters were chosen. Run the command again."
                )
            done, stores = plan.replayed.get(topic_id or "", {}), self.rules(plan).inputs_by_store
            fresh = {each.id: each for each in letters if each.id in wanted and not covers(done, each.id)}
            if topic_id is None or not fresh:
                return None
            ranges = ranges_of((each.id, each.id in fresh) for each in letters)
            if sum(map(len, (*ranges.values(), *done.values()))) > MOST_RANGES:
                raise AdministrationError(
                    f"These letters, with those replayed before, lie in over {MOST_RANGES:,} separate runs, which is "
                    "more than the plan can list. Nothing was changed. Choose by time, or choose more of them."
                )
            used = {each.origin.stored.store for each in fresh.values() if each.origin.stored is not None}
            stores, number = {store: stores[store] for store in sorted(used)}, plan.number + 1
            replay = Replay(number, self.topic, topic_id, plan.setting, ranges, _shares(fresh.values(), stores), stores)
            self._app.write(replace(plan, number=number, replay=replay))
            return replay

        return self._app.as_leader(add)

    def follow(self, number: int) -> Iterator[list[Partition]]:
        """Sees an order through, and closes it. Whenever it must wait, it yields the partitions that it waits for."""
        while (plan := self.plan()).replay is not None and plan.replay.number == number and plan.replay_fits:
            if not (unfinished := self._unfinished(plan)):
                yield from self._await_repartitions(plan)
                break
            yield unfinished
        self.close(number)
        # What the replay has written about its letters may lie behind another task's open transaction.
        admin = self._app.admin
        counts = {name: range(topic.partitions) for name, topic in admin.describe([self.topic]).items()}
        ends = admin.end_offsets(each_partition(counts))
        while hidden := [p for p, stable in admin.end_offsets(ends, stable=True).items() if stable < ends[p]]:
            yield hidden

    def _await_repartitions(self, plan: Plan) -> Iterator[list[Partition]]:
        """Until what came of the letters has been through them all, since it may be late or fail behind any."""
        blueprint, admin = self.blueprint, self._app.admin
        counts = {} if plan.layout is None else plan.layout.partitions
        partitions = each_partition({name: range(counts[name]) for name in counts if name in blueprint.internal_topics})
        for _ in range(max(len(sub.upstream) for sub in blueprint.subtopologies) if partitions else 0):
            ends = {partition: end for partition, end in admin.end_offsets(partitions).items() if end > 0}
            while ends:
                committed = admin.committed(self._app.id, ends, stable=False)
                if ends := {p: end for p, end in ends.items() if not _has_given_all(committed.get(p), end)}:
                    yield list(ends)

    def _unfinished(self, plan: Plan) -> list[Partition]:
        """The inputs whose tasks have yet to commit all of their share of the plan's order."""
        assert plan.replay is not None
        reached = self._reached(plan, plan.replay)
        return [share.input for share in plan.replay.shares if reached.get(share.input, (-1, -1)) < share.last]

    def close(self, number: int) -> None:
        """Ends that order, whether or not it is finished. Its letters that were not reached are waiting again."""

        def end(plan: Plan) -> None:
            if (replay := plan.replay) is None or replay.number != number:
                return
            if self._unfinished(plan):
                plan = replace(plan, number=plan.number + 1, replay=replace(replay, is_stopping=True))
                self._app.write(plan)
                self.kafka.fence([member.incarnation for member in plan.members], threading.Event())
            replayed = plan.replayed | self._replayed_with(plan, replay)
            self._app.write(replace(plan, number=plan.number + 1, replay=None, replayed=replayed))

        self._app.as_leader(end)

    def _replayed_with(self, plan: Plan, replay: Replay) -> dict[str, Ranges]:
        if self._topic_id(replay.topic) != replay.topic_id:
            return {}
        done, reached = plan.replayed.get(replay.topic_id, {}), self._reached(plan, replay, stable=True)
        letters = self._read(replay.topic)[0]
        ranges = ranges_of((each.id, covers(done, each.id) or _is_reached(each, replay, reached)) for each in letters)
        return {replay.topic_id: ranges}

    def _reached(self, plan: Plan, replay: Replay, *, stable: bool = False) -> dict[Partition, LetterId]:
        """By input, the last letter of that order whose replay is committed."""
        admin, reached = self._app.admin, {}
        topics = admin.describe({share.topic for share in replay.shares})
        committed: dict[Partition, Committed] = {}
        if inputs := [share.input for share in replay.shares if share.topic in topics]:
            # One at a time if stable: under many running workers, all the offsets are seldom stable at once.
            for asked in [[each] for each in inputs] if stable else [inputs]:
                committed |= admin.committed(self._app.id, asked, stable=stable)
        for partition, each in reconciled(plan.saved, committed, topics).items():
            if (notes := notes_of(each)) is not None and notes.replayed and notes.replayed.order == replay.number:
                reached[partition] = notes.replayed.letter
        return reached

    def _read(self, topic: str) -> tuple[list[Letter], dict[LetterId, tuple[str, str]]]:
        """The letters, and what later records say of those that were replayed."""
        letters: list[Letter] = []
        outcomes: dict[LetterId, tuple[str, str]] = {}
        for message in read_committed(self.kafka, self._app.admin, [topic]):
            if (letter := Letter.of(message)) is None or not is_own(letter, self._app.id):
                continue
            if letter.origin.outcome is None:
                letters.append(letter)
            if letter.origin.replay_of is not None:
                note_outcome(outcomes, letter)
        return sorted(letters, key=lambda letter: letter.id), outcomes

    def _topic_id(self, topic: str) -> str | None:
        found = self._app.admin.describe([topic]).get(topic)
        if found is not None and not found.allows("READ"):
            raise AdministrationError(
                f"This user has no Read ACL on topic {topic}, which has the letters. {ACL_ADVICE}"
            )
        return None if found is None else found.id

    def _require_same_topology(self, plan: Plan) -> None:
        if plan.layout is None or plan.layout.fingerprint != self.blueprint.lock().fingerprint:
            raise AdministrationError(
                f"Application {self._app.id} runs another topology than this code has. Deploy the code first, or name "
                "the version that runs. Nothing was changed."
            )


def note_outcome(outcomes: dict[LetterId, tuple[str, str]], later: Letter) -> None:
    """`later` was written while another letter was replayed. Of several, a failure counts most."""
    origin = later.origin
    assert origin.replay_of is not None
    if origin.outcome is None:
        outcomes[origin.replay_of] = "failed again", later.cause
    else:
        why = f"too late for step {later.step}" if origin.outcome == "late" else later.message
        outcomes.setdefault(origin.replay_of, (origin.outcome, why))


def _is_reached(letter: Letter, replay: Replay | None, reached: Mapping[Partition, LetterId]) -> bool:
    if replay is None or not covers(replay.letters, letter.id):
        return False
    entry = input_of(letter, replay.inputs_by_store)
    return entry is not None and entry in reached and letter.id <= reached[entry]


def _identity(letter: Letter) -> object:
    """Under at_least_once, a record that is taken again after an abort is dead-lettered again."""
    origin = letter.origin
    if letter.kind != "record":
        return None
    return origin.history, origin.replay_of, letter.topic, letter.partition, letter.offset, letter.key, letter.value


def _shares(letters: Collection[Letter], inputs_by_store: Mapping[str, str]) -> tuple[Share, ...]:
    by_input: dict[Partition, list[LetterId]] = {}
    for letter in letters:
        entry = input_of(letter, inputs_by_store)
        assert entry is not None
        by_input.setdefault(entry, []).append(letter.id)
    return tuple(Share(*entry, min(ids), max(ids)) for entry, ids in sorted(by_input.items()))


def _has_given_all(committed: Committed | None, end: int) -> bool:
    return committed is not None and committed.offset >= end and not is_owing(committed)
