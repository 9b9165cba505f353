"""Where a task may start: the rules for its input offsets and for the state on its disk. No I/O.

Inputs
1. An offset that the application itself committed, within the same topic, is where the input goes on.
2. With none, a new input starts as its policy says, by default at the beginning. One that has been consumed before
   has lost its offset, and stops the task: any guess would count records twice, or not at all.
3. An offset outside the topic stops the task too, unless the user has set a policy. Then the gap is reported.
4. An offset that something else has committed stops the task until a person says whether it is meant.

Stores
5. A changelog that is not the one in the plan, or that ends before the disk does, stops the task. The disk is kept.
6. A disk is rebuilt if it is damaged, if it is from another epoch or changelog, if records that it has not read are
   gone, or if it has been behind for so long that tombstones may be gone.
7. Only a whole changelog may fill an empty disk or replace one. Any other stops the task, and the disk is kept.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tailrace.coordination.offset_notes import is_foreign, notes_of, tag
from tailrace.engine.halts import Halt, changelog_lost
from tailrace.ports import Committed
from tailrace.spec.status import Reason

Policy = Literal["earliest", "latest", "none"] | None

_RESET_ADVICE = "Run `tailrace reset` to choose where to go on."


class Span(NamedTuple):
    """A partition's first offset, and the one after its last."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Start:
    offset: int
    warning: str | None = None


@dataclass(frozen=True, slots=True)
class Keep:
    pass


@dataclass(frozen=True, slots=True)
class Rebuild:
    why: str


class Origin(NamedTuple):
    """Which history a store's contents belong to."""

    epoch: int | None
    topic_id: str | None


def input_start(name: str, committed: int | None, span: Span, policy: Policy, *, consumed_before: bool) -> Start | Halt:
    by_policy = span.end if policy == "latest" else span.start
    if committed is None:
        if consumed_before:
            why = "it has expired, or the group or the topic was deleted"
            return Halt(Reason.OFFSETS_LOST, f"The committed offset of {name} is gone: {why}. {_RESET_ADVICE}")
        if policy == "none":
            message = f"{name} has no committed offset, and its offset reset policy is 'none'. {_RESET_ADVICE}"
            return Halt(Reason.OFFSETS_LOST, message)
        return Start(by_policy)
    if span.start <= committed <= span.end:
        return Start(committed)
    if committed < span.start:
        gap = f"Offsets {committed} to {span.start - 1} of {name} were deleted before they were processed."
    else:
        gap = f"{name} ends at {span.end}, before its committed offset {committed}: it was truncated or recreated."
    if policy in ("earliest", "latest"):
        return Start(by_policy, f"{gap} Going on from offset {by_policy} ({policy}).")
    return Halt(Reason.OFFSETS_LOST, f"{gap} {_RESET_ADVICE} To always go on, set auto.offset.reset.")


def foreign_offset(name: str, committed: Committed, topic_id: str, span: Span, *, consumed_before: bool) -> Halt | None:
    """Why an offset is not to be trusted. One of Kafka Streams has no notes, and is trusted."""
    notes = notes_of(committed)
    if notes is not None and notes.topic != tag(topic_id):
        message = f"{name} was deleted and created again, and its committed offset is the old topic's. {_RESET_ADVICE}"
        return Halt(Reason.OFFSETS_LOST, message)
    who = "a tool, or another consumer with this application's id as its group"
    accept = "To go on from there, run `tailrace reset --to committed --state keep`."
    if notes is not None and notes.offset != committed.offset:
        return Halt(
            Reason.OFFSETS_LOST,
            f"The offset of {name} was moved from {notes.offset} to {committed.offset} by {who}. {accept} "
            f"To go on from {notes.offset}, use `--to processed`.",
        )
    if is_foreign(committed) and (consumed_before or committed.offset != span.start):
        return Halt(Reason.OFFSETS_LOST, f"Offset {committed.offset} of {name} was committed by {who}. {accept}")
    return None


def has_reached(position: int, end: int, *, is_global: bool) -> bool:
    """A task's last commit leaves it one offset short of the end: that commit's own marker."""
    return position + (not is_global) >= end


def store_start(
    name: str,
    *,
    position: int | None,
    origin: Origin,
    expected: Origin,
    span: Span,
    whole: bool,
    behind_for_ms: int,
    tombstone_retention_ms: int,
    damage: str | None = None,
    is_global: bool = False,
) -> Keep | Rebuild | Halt:
    """`whole` is whether the changelog, from its present start, has all that the store needs."""

    def rebuild(why: str) -> Rebuild | Halt:
        return Rebuild(why) if whole else _not_whole(name, span, f"the copy on this disk will not do: {why}", is_global)

    if damage is not None:
        return rebuild(damage)
    is_new = origin.epoch is None and position is None
    if not is_new and origin.epoch != expected.epoch and whole:
        return Rebuild("the application has been reset since it was written")
    if not is_new and origin.topic_id != expected.topic_id:
        return rebuild("its changelog has been replaced")
    if position is None:
        return Keep() if whole else _not_whole(name, span, "this disk has no copy", is_global)
    if position > span.end and is_global:
        return rebuild(f"{name} has been truncated")
    if position > span.end:
        return changelog_lost(name, f"ends at offset {span.end}, but the disk has read up to {position}")
    if has_reached(position, span.end, is_global=is_global):
        return Keep()
    if position < span.start:
        return rebuild(f"offsets {position} to {span.start - 1}, which it has not read, are gone")
    if behind_for_ms > tombstone_retention_ms:
        return rebuild("it has been behind for longer than delete.retention.ms, and may have missed deletions")
    return Keep()


def _not_whole(name: str, span: Span, disk: str, is_global: bool) -> Halt:
    accept = "To go on with what is left, set tailrace.allow.state.loss=true for one start."
    if is_global:
        return Halt(
            Reason.CHANGELOG_LOST,
            f"{name}, which feeds a global store, has lost its records before offset {span.start} since the "
            f"application first read it, and {disk}. Workers would disagree about its rows. Create the topic again "
            "with cleanup.policy=compact, and write its rows to it. If they are meant to age out, set "
            "auto.offset.reset.",
        )
    return Halt(
        Reason.CHANGELOG_LOST,
        f"Changelog {name} has lost records before offset {span.start} that its store needs, and {disk}. Nothing on "
        "disk was deleted. If a worker with an up-to-date disk starts, it gets the task and repairs this. Without "
        f"one, run `tailrace reset` to build the state again from the input. {accept}",
    )
