"""Carries out a change of key placement, as one worker and with no task running.

1. A worker starts no task while the plan records another placement than its topology and its inputs call for.
2. It first works the move out without writing, so that one which cannot be made leaves everything as it was.
3. It marks the plan as `moving`, which keeps earlier releases out. The leader then takes every task back.
4. Once all are back, the plan's first member moves the records, under a transactional id that fences any earlier mover.
   It only appends to changelogs, so each disk catches up as it would after any hand-over. A row leaves one partition
   and enters another in one transaction, and a row that is in its place is left alone, so a move that was cut short
   is simply made again. A table's store that lacks rows is then filled, as `fills.py` tells.
5. It records the new placement in the plan, and the tasks start.
"""

import logging
import threading
from collections.abc import Callable, Collection
from contextlib import closing, suppress

from msgspec.structs import replace

from tailrace.coordination import edits
from tailrace.coordination.assignment import Assignment
from tailrace.coordination.formats import Placement, Plan, decode, encode
from tailrace.engine.moves import clocks, fills, in_flight, rows
from tailrace.engine.moves.move import Move, NotYet, Obstacle
from tailrace.engine.topics.assessment import Setup
from tailrace.engine.topics.key_survey import KeySurvey, serdes_available
from tailrace.ports import Admin, Clock, Kafka, Superseded, TransactionFailed
from tailrace.spec.status import Problem, Reason, Severity
from tailrace.topology import Blueprint

log = logging.getLogger("tailrace.worker")

_OBSTACLE_SECONDS = 60.0
_UNDER_WAY = Problem(
    reason=Reason.KEYS_MISPLACED,
    message="State is being moved to where its keys now belong. No task runs until that is done.",
    severity=Severity.WARNING,
)


class Mover:
    def __init__(
        self,
        kafka: Kafka,
        admin: Admin,
        clock: Clock,
        blueprint: Blueprint,
        survey: KeySurvey,
        cancelled: threading.Event,
    ) -> None:
        self._kafka, self._admin, self._clock, self._blueprint, self._survey = kafka, admin, clock, blueprint, survey
        self._fingerprint = blueprint.lock().fingerprint
        self._cancelled = cancelled
        self.problems: tuple[Problem, ...] = ()
        self._retry_at = 0.0

    def advance(self, assignment: Assignment, setup: Setup) -> None:
        """Takes the next step, if it is this worker's. It blocks."""
        plan, layout = assignment.plan, setup.keys
        if layout.is_settled or plan.layout is None or plan.layout.fingerprint != self._fingerprint:
            self.problems, self._retry_at = (), 0.0
            return
        if self._clock.monotonic() < self._retry_at or setup.halts.keys() - layout.conflicts.keys():
            return
        is_mover = self._mover_of(plan) == assignment.incarnation
        try:
            with serdes_available(), suppress(Superseded, TransactionFailed, NotYet):
                if plan.moving:
                    self.problems = (_UNDER_WAY,) if plan.consumed else ()  # a new application has no state
                    if is_mover and plan.is_idle:
                        self._move(assignment, setup)
                elif _may_begin(plan, setup) and (is_mover or _has_new_partitioner(setup)):
                    trial = Move(self._kafka, self._admin, self._blueprint, setup, self._survey, self._cancelled)
                    behind = self._work(trial)
                    self._edit(plan, lambda latest: edits.begin_move(latest, layout.changes, behind), layout.is_for)
        except Obstacle as obstacle:
            self.problems = (Problem(reason=Reason.KEYS_MISPLACED, message=str(obstacle)),)
            self._retry_at = self._clock.monotonic() + _OBSTACLE_SECONDS

    def _mover_of(self, plan: Plan) -> str | None:
        return next(
            (m.incarnation for m in plan.members if m.fingerprint == self._fingerprint and not m.draining), None
        )

    def _move(self, assignment: Assignment, setup: Setup) -> None:
        def is_still_ours(latest: Plan) -> bool:
            return setup.keys.is_for(latest) and latest.is_idle and self._mover_of(latest) == assignment.incarnation

        producer = self._kafka.producer(f"{self._blueprint.application_id}-mover", lambda: not self._cancelled.is_set())
        try:
            with closing(self._kafka.plan_reader(self._admin, self._cancelled)) as reader:
                # Only now that any earlier mover is fenced: this worker may have been frozen since it read the plan.
                latest, group = decode(reader.latest(stable=False) or b"", Plan), reader.group_metadata
            if not (self._is_alike(latest, assignment.plan) and is_still_ours(latest)):
                return
            self._work(
                Move(self._kafka, self._admin, self._blueprint, setup, self._survey, self._cancelled, producer, group)
            )
        except Exception as error:
            with suppress(TransactionFailed):
                producer.abort()
            if (outcome := self._kafka.outcome_of(error)) is None and not isinstance(error, TransactionFailed):
                raise
            log.warning("Moving state was cut short, and will be taken up again: %s", outcome or error)
            return
        finally:
            producer.discard()
        self._edit(assignment.plan, lambda latest: edits.finish_move(latest, setup.keys.changes), is_still_ours)

    def _work(self, move: Move) -> Collection[str]:
        """Returns the changelogs that it fills."""
        behind = fills.stores_to_fill(move)
        for topic in move.setup.keys.changes:
            if self._blueprint.internal_topics[topic].kind == "changelog":
                rows.move_rows(move, topic)
            else:
                clocks.require_even_progress(move, topic)
                rows.require_changelogs(move, topic)
                clocks.carry_over(move, topic)
                in_flight.move_records(move, topic)
        for changelog, store in behind.items():
            fills.fill(move, changelog, store)
        return behind

    def _edit(self, seen: Plan, change: Callable[[Plan], Plan], applies: Callable[[Plan], bool]) -> None:
        """In the leader's place, and by its rule 5."""
        with closing(self._kafka.plan_reader(self._admin, self._cancelled)) as reader:
            writer = self._kafka.plan_writer(self._cancelled)
            plan = decode(reader.latest(stable=False) or b"", Plan)
            if self._is_alike(plan, seen) and applies(plan):
                writer.write(encode(replace(change(plan), number=plan.number + 1)), {}, reader.group_metadata)

    def _is_alike(self, latest: Plan, seen: Plan) -> bool:
        is_ours = latest.layout is not None and latest.layout.fingerprint == self._fingerprint
        return is_ours and latest.epoch == seen.epoch and latest.unfinished_reset is None


def _may_begin(plan: Plan, setup: Setup) -> bool:
    """Once tasks have been granted, the offsets that a clean stop saved in the plan are back in the group."""
    return not plan.saved_offsets and not plan.is_idle and setup.keys.changes.keys() <= plan.topics.keys()


def _has_new_partitioner(setup: Setup) -> bool:
    """Which only this worker may have noticed."""
    recorded = setup.keys.recorded
    return any(new.partitioner != recorded.get(t, Placement()).partitioner for t, new in setup.keys.changes.items())
