"""The least that an application's Kafka user must be allowed to do."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tailrace.config import Config
from tailrace.kafka.patterns import names_matching
from tailrace.topology import Blueprint
from tailrace.topology.blueprint import InternalTopic
from tailrace.topology.table_sources import row_stores


@dataclass(frozen=True)
class Acl:
    """Describe is not listed beside Read, Write or Delete, which each imply it."""

    resource: Literal["topic", "group", "transactionalId"]
    name: str
    operations: tuple[str, ...]
    purpose: str
    prefixed: bool = False


def least_acls(blueprint: Blueprint, config: Config, *, create_topics: bool = True, reset: bool = False) -> list[Acl]:
    """`reset` adds what it takes to reset the application, to accept a loss of state, and to delete its topics."""
    app = config.application_id
    own = ("Read", "Write", *(["Create"] if create_topics else []), *(["Delete"] if reset else []))
    acls = [
        Acl("group", app, ("Read", "Delete") if reset else ("Read",), "membership and offsets"),
        Acl("transactionalId", f"{app}-", ("Write",), "commits and fencing", prefixed=True),
        *(Acl("topic", topic, ("Read",), "input") for topic in blueprint.input_topics),
        *(acl for pattern in _patterns(blueprint) for acl in _matching(pattern)),
        *(Acl("topic", topic, ("Write",), "output") for topic in blueprint.output_topics),
        *_dead_letters(blueprint, config, create_topics),
        *(Acl("topic", f"{app}-{suffix}", own, "coordination") for suffix in ("plan", "reports")),
        # A table's settings say for how long its tombstones can be waited for.
        *(Acl("topic", topic, ("DescribeConfigs",), "input") for topic in _tables(blueprint)),
        *(Acl("topic", name, (*own, *_upkeep(topic)), topic.kind) for name, topic in blueprint.internal_topics.items()),
    ]
    return _merged([*acls, *_declared(config, acls, create_topics)])


def caveats(blueprint: Blueprint) -> Iterator[str]:
    """What `least_acls` cannot know."""
    for node, sink in blueprint.graph.sinks():
        if blueprint.topic_of(sink) is None:
            yield f"Step {node.name} chooses a topic for each record: add Write on every topic that it may choose."
    for pattern in _patterns(blueprint):
        if names_matching(pattern) is None:
            yield (
                f"Nothing is granted for the pattern {pattern.pattern}: its matches have no fixed start, so only Read "
                "on every topic would cover them. Add Read on each topic that it should match."
            )


def _tables(blueprint: Blueprint) -> list[str]:
    stored = [source.topics[0] for node, source in blueprint.graph.sources() if row_stores(blueprint, node)]
    return [*stored, *blueprint.graph.global_topics.values()]


def _upkeep(topic: InternalTopic) -> tuple[str, ...]:
    """The application puts an internal topic's settings right, and itself deletes what it no longer needs."""
    return ("DescribeConfigs", "AlterConfigs", *(["Delete"] if "delete" in topic.config["cleanup.policy"] else []))


def _dead_letters(blueprint: Blueprint, config: Config, create_topics: bool) -> Iterator[Acl]:
    if config.named_dead_letter_topic is not None:
        yield Acl("topic", config.dead_letter_topic, ("Read", "Write"), "dead letters, and their replay")
    elif blueprint.topology.on_error not in ("fail", "skip"):
        operations = ("Read", "Write", "Create") if create_topics else ("Read", "Write")
        yield Acl("topic", config.dead_letter_topic, operations, "dead letters, and their replay")


def _declared(config: Config, others: list[Acl], create_topics: bool) -> Iterator[Acl]:
    """The application looks for each, and Create does not imply Describe."""
    named = {acl.name for acl in others if acl.resource == "topic" and not acl.prefixed}
    for topic in config.declared_topics:
        if topic.name not in named:
            yield Acl("topic", topic.name, ("Describe",), "declared")
        if create_topics:
            yield Acl("topic", topic.name, ("Create",), "declared")


def _patterns(blueprint: Blueprint) -> list[re.Pattern[str]]:
    return [pattern for sub in blueprint.subtopologies for pattern in sub.patterns]


def _matching(pattern: re.Pattern[str]) -> Iterator[Acl]:
    for name in names_matching(pattern) or ():
        yield Acl("topic", name.text, ("Read",), f"input matching {pattern.pattern}", name.prefixed)


def _merged(acls: list[Acl]) -> list[Acl]:
    groups: dict[tuple[str, str, bool], list[Acl]] = {}
    for acl in acls:
        groups.setdefault((acl.resource, acl.name, acl.prefixed), []).append(acl)
    return [
        Acl(
            group[0].resource,
            name,
            tuple(dict.fromkeys(operation for acl in group for operation in acl.operations)),
            ", ".join(dict.fromkeys(acl.purpose for acl in group)),
            prefixed,
        )
        for (_, name, prefixed), group in groups.items()
    ]
