"""Where a task may start: the rules for its input offsets and for the state on its disk. No I/O.

Inputs
1. A committed offset within the topic is where the input goes on.
2. With none, a new input starts as its policy says, by default at the beginning. One that has been consumed before
   has lost its offset, and stops the task: any guess would count records twice, or not at all.
3. An offset outside the topic stops the task too, unless the user has set a policy. Then the gap is reported.

Stores
4. A changelog that is not the one in the plan, or that ends before the disk does, stops the task. The disk is kept.
5. A disk is rebuilt if it is from another epoch or changelog, if records that it has not read are gone, or if it has
   been behind for so long that tombstones may be gone.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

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


@dataclass(frozen=True, slots=True)
class Halt:
    reason: Reason
    message: str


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


def changelog_lost(topic: str, how: str) -> Halt:
    return Halt(
        Reason.CHANGELOG_LOST,
        f"Changelog {topic} {how}. The state on disk is kept, and may be the last copy: read it with "
        "`tailrace state`. Run `tailrace reset` to start again without it.",
    )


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
    behind_for_ms: int,
    tombstone_retention_ms: int,
    is_global: bool = False,
) -> Keep | Rebuild | Halt:
    if origin.epoch is None and position is None:
        return Keep()
    if origin.epoch != expected.epoch:
        return Rebuild("the application has been reset since it was written")
    if origin.topic_id != expected.topic_id:
        return Rebuild("its changelog has been replaced")
    if position is None:
        return Keep()
    if position > span.end and is_global:
        return Rebuild(f"{name} has been truncated")
    if position > span.end:
        return changelog_lost(name, f"ends at offset {span.end}, but the disk has read up to {position}")
    if position < span.start:
        return Rebuild(f"offsets {position} to {span.start - 1} of its changelog are gone")
    if not has_reached(position, span.end, is_global=is_global) and behind_for_ms > tombstone_retention_ms:
        return Rebuild("it has been behind for longer than delete.retention.ms, and may have missed deletions")
    return Keep()
