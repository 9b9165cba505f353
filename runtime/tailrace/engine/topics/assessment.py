"""Whether the topics that exist are fit for a topology, and which must be created. No I/O.

1. Input and output topics are the user's to create, and are waited for.
2. An internal topic is created only if the plan has never recorded it. `adoption` judges one made beforehand.
3. If a recorded one is missing or has another id, the tasks that depend on it stop. Nothing is created in its place,
   since an empty changelog would pass for empty state.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tailrace.config import Config
from tailrace.coordination.formats import Plan
from tailrace.coordination.planning import growth_advice
from tailrace.engine.blueprints import written_topics
from tailrace.engine.halts import Halt, changelog_lost
from tailrace.engine.topics.key_survey import KeyLayout
from tailrace.engine.topics.settings import room_for_records
from tailrace.errors import TopologyError
from tailrace.ports import ACL_ADVICE, TopicInfo, TopicSpec
from tailrace.spec.status import Problem, Reason, Severity
from tailrace.topology import Blueprint, Partitioning


@dataclass(frozen=True)
class Setup:
    """The topics as tasks rely on them. When any of this changes, every task starts over."""

    epoch: int
    partitioning: Partitioning
    topic_ids: Mapping[str, str]
    """Of every topic that is read. For an internal one, the id that it should have."""
    global_partitions: Mapping[str, int]
    halts: Mapping[int, Halt]
    """The sub-topologies that have lost a topic, or whose keys cannot meet."""
    keys: KeyLayout = field(default_factory=KeyLayout)


@dataclass(frozen=True)
class Assessment:
    setup: Setup | None = None
    problems: tuple[Problem, ...] = ()
    create: tuple[TopicSpec, ...] = ()


def assess(blueprint: Blueprint, config: Config, plan: Plan, found: Mapping[str, TopicInfo]) -> Assessment:
    if problems := (*_missing(blueprint, config, found), *_forbidden(blueprint, config, found)):
        return Assessment(problems=problems)
    internal = blueprint.internal_topics
    lost = {name for name in internal.keys() & plan.topics.keys() if _id_of(name, found) != plan.topics[name]}
    counts = {name: topic.partitions for name, topic in found.items() if name not in lost}
    try:
        partitioning = blueprint.partitioning(counts)
    except TopologyError as error:
        mismatch = Problem(reason=Reason.TOPIC_MISMATCH, message=f"{error}.")
        return Assessment(problems=(_partitions_changed(plan, counts) or mismatch,))
    if create := tuple(
        TopicSpec(
            name, partitioning.topics[name], {**room_for_records(config), **config.topic_settings, **topic.config}
        )
        for name, topic in internal.items()
        if name not in found and name not in lost
    ):
        return Assessment(create=create)
    global_partitions = {topic: counts[topic] for topic in blueprint.graph.global_topics.values()}
    ids = {
        name: plan.topics[name] if name in lost else found[name].id
        for name in (*partitioning.topics, *global_partitions)
    }
    halts = dict(halt for name in sorted(lost) for halt in _halts(blueprint, name, recreated=name in found))
    return Assessment(
        Setup(plan.epoch, partitioning, ids, global_partitions, halts), tuple(_unmatched(blueprint, found))
    )


def _id_of(name: str, found: Mapping[str, TopicInfo]) -> str | None:
    return found[name].id if name in found else None


def _missing(blueprint: Blueprint, config: Config, found: Mapping[str, TopicInfo]) -> Iterator[Problem]:
    uses = dict.fromkeys(blueprint.input_topics, "source")
    uses |= {name: "output" for name in written_topics(blueprint, config) if name not in uses}
    if missing := [f"{use} topic {name}" for name, use in uses.items() if name not in found]:
        listed, one = " and ".join(missing), len(missing) == 1
        advice = "does not exist. Create it" if one else "do not exist. Create them"
        message = f"{listed[0].upper()}{listed[1:]} {advice}, or correct the topology; the application is waiting."
        yield Problem(reason=Reason.TOPIC_MISSING, message=message)


def _forbidden(blueprint: Blueprint, config: Config, found: Mapping[str, TopicInfo]) -> Iterator[Problem]:
    internal = tuple(blueprint.internal_topics)
    needs = {"Read": (*blueprint.input_topics, *internal), "Write": (*written_topics(blueprint, config), *internal)}
    for operation, names in needs.items():
        for name in names:
            if name in found and (allowed := found[name].allowed) is not None and operation.upper() not in allowed:
                message = f"The application's user has no {operation} ACL on topic {name}. {ACL_ADVICE}"
                yield Problem(reason=Reason.AUTHORIZATION_FAILED, message=message)


def _unmatched(blueprint: Blueprint, found: Mapping[str, TopicInfo]) -> Iterator[Problem]:
    for pattern in (pattern for sub in blueprint.subtopologies for pattern in sub.patterns):
        if not any(pattern.fullmatch(name) for name in found.keys() - blueprint.internal_topics.keys()):
            message = f"No topic matches the pattern {pattern.pattern} yet. It must match the whole of a name."
            yield Problem(reason=Reason.TOPIC_MISSING, message=message, severity=Severity.WARNING)


def _partitions_changed(plan: Plan, counts: Mapping[str, int]) -> Problem | None:
    for name, pinned in ({} if plan.layout is None else plan.layout.partitions).items():
        if counts.get(name, pinned) != pinned:
            message = (
                f"Topic {name} now has {counts[name]} partitions, and the application was laid out on {pinned}, so "
                f"keys would no longer meet their state. {growth_advice(pinned)}"
            )
            return Problem(reason=Reason.PARTITIONS_CHANGED, message=message)
    return None


def _halts(blueprint: Blueprint, name: str, *, recreated: bool) -> Iterator[tuple[int, Halt]]:
    topic, how = blueprint.internal_topics[name], "was deleted and created again" if recreated else "was deleted"
    if topic.kind == "changelog":
        yield topic.subtopology, changelog_lost(name, how)
        return
    message = f"Repartition topic {name} {how}, and the records in it are lost. Run `tailrace reset` to start again."
    for number in (topic.subtopology, *blueprint.subtopologies[topic.subtopology].upstream):
        yield number, Halt(Reason.TOPIC_MISSING, message)
