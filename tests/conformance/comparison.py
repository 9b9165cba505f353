"""What it means to agree with Java, and the shortest input that shows a disagreement.

After every step of the script, each output and repartition topic has received the same records in the same order: keys,
values, timestamps and headers, byte for byte. A changelog is a table, so there the same rows must have changed to the
same bytes and timestamps, in any order. Internal topics have the same names and settings.
"""

import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from tests.conformance import ours
from tests.conformance.cases import Case
from tests.conformance.reference import Java
from tests.conformance.scripts import Script, Sent, Transcript

GENERATED = re.compile(r"\d{10}")
UNNAMED = "(unnamed)-changelog"


class Difference(NamedTuple):
    step: int
    topic: str
    java: list[Sent]
    ours: list[Sent]


def first_difference(case: Case, script: Script, java: Java) -> Difference | None:
    expected, actual = java.play(case, script), ours.play(case, script)
    shared = expected.internal_topics.keys() & actual.internal_topics.keys()
    steps = zip(_comparable(expected, shared), _comparable(actual, shared), strict=True)
    for number, (theirs, mine) in enumerate(steps):
        for topic in sorted(theirs.keys() | mine.keys(), key=lambda topic: (topic.endswith("-changelog"), topic)):
            wanted, got = theirs.get(topic, []), mine.get(topic, [])
            if case.java_repeats_results:
                wanted = [record for record, _ in groupby(wanted)]
            if len(wanted) != len(got) or not all(map(_same, wanted, got)):
                return Difference(number, topic, wanted, got)
    return None


def internal_topics(transcript: Transcript, other: Transcript) -> list:
    """Names and settings. Where Java numbers a store that has no name, we give it a stable name instead."""
    generated = any(GENERATED.search(name) for each in (transcript, other) for name in each.internal_topics)
    return sorted(
        (UNNAMED if generated and name not in other.internal_topics else name, sorted(settings.items()))
        for name, settings in transcript.internal_topics.items()
    )


def _same(wanted: Sent, got: Sent) -> bool:
    return wanted == (got._replace(timestamp=None) if wanted.timestamp is None else got)


def _comparable(transcript: Transcript, shared_topics) -> Iterator[dict[str, list[Sent]]]:
    live_rows = {topic: set() for topic in transcript.internal_topics}
    for step in transcript.steps:
        comparable = {}
        for topic, records in step.items():
            if topic in live_rows and topic.endswith("-changelog"):
                versioned = "min.compaction.lag.ms" in transcript.internal_topics[topic]
                changes = records if versioned else _changed_rows(records, live_rows[topic])
                comparable.setdefault(topic if topic in shared_topics else UNNAMED, []).extend(changes)
            else:
                comparable[topic] = records
        yield comparable


def _changed_rows(records: list[Sent], live: set) -> list[Sent]:
    """Each key's last record, except a tombstone for a row that the log never had. A deleted row has no timestamp."""
    last = {record.key: record._replace(timestamp=None) if record.value is None else record for record in records}
    changed = [last[key] for key in sorted(last) if last[key].value is not None or key in live]
    live.update(last)
    live.difference_update(key for key, record in last.items() if record.value is None)
    return changed


def shrink(script: Script, still_fails: Callable[[Script], bool]) -> Script:
    """Drops ever smaller runs of steps for as long as the failure stays."""
    size = max(1, len(script) // 2)
    while True:
        position = 0
        while position < len(script):
            shorter = script[:position] + script[position + size :]
            if shorter and still_fails(shorter):
                script = shorter
            else:
                position += size
        if size == 1:
            return script
        size = max(1, min(size, len(script)) // 2)


def explain(case: Case, script: Script, java: Java, *, shortest: bool) -> str | None:
    """The first difference, in words, or None if there is none."""
    difference = first_difference(case, script, java)
    if difference is None:
        return None
    script = script[: difference.step + 1]
    if shortest:
        script = shrink(script, lambda shorter: first_difference(case, shorter, java) is not None)
        difference = first_difference(case, script, java)
    lines = [f"{case.name} differs from Java. After"]
    lines += ["  ..."] * (len(script) > 12) + [f"  {step}" for step in script[-12:]]
    for side, records in (("Java", difference.java), ("Tailrace", difference.ours)):
        lines.append(f"{side} writes to {difference.topic}:")
        lines += [f"  {record}" for record in records] or ["  nothing"]
    if not shortest:
        lines.append(f"For the shortest such input: python -m tests.conformance {case.name}")
    return "\n".join(lines)
