"""Changes to a plan that are not about placement. Whoever makes one must follow the leader's rule 5."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from tailrace.coordination.formats import FIRST_VERSION, REPLAY_VERSION, Placement, Plan, Reset, Saved, Skip
from tailrace.spec.plan_version import PLAN_VERSION

_KNOWS_PLACEMENTS = 2


def first_plan(owner: str, now_ms: int) -> Plan:
    # Epochs come from the clock, so that a disk which has outlived its application's topics never matches a new one.
    return Plan(version=FIRST_VERSION, number=1, epoch=now_ms, owner=owner)


def with_version_raised(plan: Plan, least: int = FIRST_VERSION) -> Plan:
    """To what its layout and its replays need. One that this release cannot read is left to that layout's workers."""
    if plan.layout is None:
        return plan
    needed = max(plan.layout.plan_version, least, REPLAY_VERSION if plan.replay or plan.replayed else least)
    return replace(plan, version=needed) if plan.version < needed <= PLAN_VERSION else plan


def without_topics(plan: Plan, deleted: Collection[str], now_ms: int) -> Plan:
    """Forget internal topics that have been deleted, and void the state that was built from them."""
    return replace(
        plan,
        epoch=max(plan.epoch + 1, now_ms),
        topics={topic: id for topic, id in plan.topics.items() if topic not in deleted},
        placements={topic: each for topic, each in plan.placements.items() if topic not in deleted},
        discarding=tuple(topic for topic in plan.discarding if topic not in deleted),
        consumed={topic: partitions for topic, partitions in plan.consumed.items() if topic not in deleted},
        saved_offsets=tuple(offset for offset in plan.saved_offsets if offset.topic not in deleted),
        saved_topics={topic: id for topic, id in plan.saved_topics.items() if topic not in deleted},
        skips=tuple(skip for skip in plan.skips if skip.topic not in deleted),
        skip_topics={topic: id for topic, id in plan.skip_topics.items() if topic not in deleted},
    )


def begin_move(plan: Plan, topics: Collection[str], behind: Collection[str]) -> Plan:
    """From here on those topics have no one placement, whichever topology comes to finish the move."""
    unknown = {
        topic: replace(plan.placements.get(topic, Placement()), basis="being moved", is_behind=topic in behind)
        for topic in topics
    }
    return replace(
        plan, version=max(plan.version, _KNOWS_PLACEMENTS), placements=plan.placements | unknown, moving=True
    )


def finish_move(plan: Plan, placements: Mapping[str, Placement]) -> Plan:
    known = {topic: each for topic, each in {**plan.placements, **placements}.items() if each != Placement()}
    return replace(plan, placements=known, moving=False)


def without_saved_offsets(plan: Plan) -> Plan:
    """Once they are back in the group. Their inputs count as consumed, whether or not a worker has said so."""
    assert plan.layout is not None
    consumed = {topic: set(partitions) for topic, partitions in plan.consumed.items()}
    for saved in plan.saved_offsets:
        if saved.topic in plan.layout.partitions:
            consumed.setdefault(saved.topic, set()).add(saved.partition)
    listed = {topic: tuple(sorted(partitions)) for topic, partitions in consumed.items()}
    return replace(plan, consumed=listed, saved_offsets=(), saved_topics={})


def with_skips(plan: Plan, skips: Collection[Skip], topic_ids: Mapping[str, str]) -> Plan:
    ordered = tuple(sorted(skips))
    ids = {skip.topic: topic_ids[skip.topic] for skip in ordered}
    return replace(plan, number=plan.number + 1, skips=ordered, skip_topics=ids)


def begin_reset(plan: Plan, reset: Reset) -> Plan:
    """From this plan on no task runs and no leader writes. Its members are the incarnations left to fence."""
    resets = [each for each in plan.resets if each.id != reset.id]
    if (unfinished := plan.unfinished_reset) is not None:
        # It is superseded, but it may already have deleted changelogs.
        reset = replace(reset, state="clear") if unfinished.state == "clear" else reset
        resets = [replace(each, phase="done") for each in resets]
    return replace(plan, number=plan.number + 1, resets=(*resets, reset))


def finish_reset(plan: Plan, offsets: Saved, now_ms: int) -> Plan:
    """The plan to write, in one transaction with `offsets`, once the members are fenced and the topics deleted."""
    reset = plan.unfinished_reset
    assert reset is not None
    if reset.state == "clear":
        first_counts = ({} if plan.layout is None else plan.layout.partitions) | plan.first_counts
        plan = replace(without_topics(plan, plan.topics, now_ms), first_counts=first_counts, global_starts={})
        plan = replace(plan, layout=None, retired=(), revisions=(), halted=None, consumed={}, moving=False)
        plan = replace(plan, saved_offsets=(), saved_topics={}, replay=None, replayed={})
        plan = replace(plan, version=FIRST_VERSION)  # nothing is left that an earlier release could misread
    # Saved too, because a suspended application may not start before they expire.
    saved = {(offset.topic, offset.partition): offset for offset in (*plan.saved_offsets, *offsets.offsets)}
    return replace(
        plan,
        number=plan.number + 1,
        members=(),
        fenced=tuple(sorted({*plan.fenced, *(member.incarnation for member in plan.members)})),
        saved_offsets=tuple(saved[key] for key in sorted(saved)),
        saved_topics=plan.saved_topics | offsets.topics,
        resets=tuple(replace(each, phase="done") for each in plan.resets),
    )
