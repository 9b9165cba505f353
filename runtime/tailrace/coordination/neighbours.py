"""How an application tells itself from others on the cluster, which may have its id or its topics' names."""

import threading
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from tailrace.coordination.formats import FormatError, Plan, Program, decode
from tailrace.ports import Admin, Kafka, TopicInfo
from tailrace.topology import Blueprint


def program_of(blueprint: Blueprint) -> Program:
    patterns = [pattern.pattern for sub in blueprint.subtopologies for pattern in sub.patterns]
    files = [Path(node.origin[0]).name for node in blueprint.graph.nodes.values() if node.origin is not None]
    return Program(files[0] if files else "a topology", (*blueprint.input_topics, *patterns), blueprint.output_topics)


def claimed_by_others(kafka: Kafka, admin: Admin, topics: Mapping[str, TopicInfo]) -> dict[str, str]:
    """Those of the topics that another application's plan records, each with that application's id.

    Application `shop-eu` with a store `totals` has the same changelog name as `shop` with a store `eu-totals`.
    """
    ids = {name[:at] for name in topics for at, character in enumerate(name) if character == "-"}
    candidates = {f"{id}-plan": id for id in ids - {kafka.config.application_id}}
    # Listed first, since asking for a topic by name without the right to is an error.
    logs = admin.describe(candidates.keys() & admin.partition_counts().keys()) if candidates else {}
    claims: dict[str, str] = {}
    for log in (log for log, found in logs.items() if found.allows("READ")):
        with closing(kafka.plan_reader(admin, threading.Event(), log)) as reader:
            data = reader.latest(stable=True)
        try:
            recorded = {} if data is None else decode(data, Plan).topics
        except FormatError:
            continue  # someone's own topic, whose name happens to end so
        claims |= {name: candidates[log] for name, topic in topics.items() if recorded.get(name) == topic.id}
    return claims
