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
from tests.conformance.scripts import Script, Send, Sent, Transcript, Wait

GENERATED = re.compile(r"\d{10}")
UNNAMED = "(unnamed)-changelog"
COMPACTION_LAG, DAY_MS = "min.compaction.lag.ms", 86_400_000
# Java copies the input's headers onto these records, and never reads them back.
UNREAD_HEADERS = ("-join-store-changelog", "-subscription-store-changelog")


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
            if case.java_lends_headers and topic in case.outputs:
                wanted = [_without_lent_headers(record, script[number]) for record in wanted]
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


def _without_lent_headers(record: Sent, cause: Send | Wait) -> Sent:
    """A result that is older than the input was released by it. Any other has the input's own part in it."""
    is_released = isinstance(cause, Send) and record.timestamp < cause.timestamp
    return record._replace(headers=()) if is_released else record


def _same(wanted: Sent, got: Sent) -> bool:
    return wanted == (got._replace(timestamp=None) if wanted.timestamp is None else got)


def _comparable(transcript: Transcript, shared_topics) -> Iterator[dict[str, list[Sent]]]:
    logs = {
        topic: _VersionedLog(int(settings[COMPACTION_LAG]) - DAY_MS) if COMPACTION_LAG in settings else _TableLog()
        for topic, settings in transcript.internal_topics.items()
        if topic.endswith("-changelog")
    }
    for step in transcript.steps:
        comparable = {topic: records for topic, records in step.items() if topic not in logs}
        for topic in step.keys() & logs.keys():
            changes = logs[topic].changes(step[topic])
            if topic.endswith(UNREAD_HEADERS):
                changes = [record._replace(headers=()) for record in changes]
            comparable.setdefault(topic if topic in shared_topics else UNNAMED, []).extend(changes)
        yield comparable


class _TableLog:
    def __init__(self):
        self._live = set()

    def changes(self, records: list[Sent]) -> list[Sent]:
        """Each key's last record, except a tombstone for a row that was not there. A deleted row has no timestamp."""
        last = {each.key: each._replace(timestamp=None) if each.value is None else each for each in records}
        changed = [last[key] for key in sorted(last) if last[key].value is not None or key in self._live]
        self._live.update(last)
        self._live.difference_update(key for key, record in last.items() if record.value is None)
        return changed


class _VersionedLog:
    def __init__(self, history: int):
        self._history = history
        self._versions = {}
        self._newest = 0

    def changes(self, records: list[Sent]) -> list[Sent]:
        """The versions that a restore would gain.

        Java also logs writes that it refused as too old. We log a key's newest version again after an older one, since
        compaction keeps only the last record.
        """
        changed = []
        for record in records:
            version = record.key, record.timestamp
            if record.timestamp >= self._newest - self._history and self._versions.get(version) != record:
                self._versions[version] = record
                self._newest = max(self._newest, record.timestamp)
                changed.append(record)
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
