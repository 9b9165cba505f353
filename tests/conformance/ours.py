"""Plays a script through Tailrace's test driver, into the same kind of transcript as Java's."""

import tailrace
from tailrace.processors.own_headers import ORDER
from tailrace.state.segments import SegmentedLayout
from tailrace.state.versioned import VersionedLayout
from tailrace.testing import TopologyTestDriver
from tailrace.times import DAY_MS
from tailrace.topology import Blueprint
from tests.conformance.cases import Case
from tests.conformance.cases.case import ms
from tests.conformance.scripts import Script, Send, Sent, Transcript, Wait


def play(case: Case, script: Script) -> Transcript:
    topology = case.topology(tailrace)
    blueprint = Blueprint(topology, "test")
    layouts = {store.changelog: store.layout for store in blueprint.stores.values()}
    internal = {
        name: _in_javas_terms(each.config, layouts.get(name)) for name, each in blueprint.internal_topics.items()
    }
    with TopologyTestDriver(topology) as driver:
        steps = []
        for step in script:
            if isinstance(step, Wait):
                driver.advance_wall_clock(ms(step.milliseconds))
            else:
                write(driver, step)
                driver.settle()
            steps.append(drain(driver, [*case.outputs, *internal]))
    return Transcript(steps, internal)


def write(driver, step: Send):
    key, value = (None if text is None else text.encode() for text in (step.key, step.value))
    driver.input(step.topic).write(key, value, timestamp=step.timestamp, headers=list(step.headers))


def drain(driver, topics) -> dict[str, list[Sent]]:
    found = {topic: driver.output(topic).read(raw=True) for topic in topics}
    return {
        topic: [
            Sent(record.key, record.value, record.timestamp, _as_java_has_them(topic, record.headers))
            for record in records
        ]
        for topic, records in found.items()
        if records
    }


def _as_java_has_them(topic, headers):
    """On an ordered repartition topic, a record that is out of order has its sort time in a last header."""
    is_sorted = topic.endswith(("-repartition", "-registration-topic", "-response-topic"))
    return tuple(headers[:-1] if is_sorted and headers and headers[-1][0] == ORDER else headers)


def _in_javas_terms(settings, layout):
    """What Java has the broker keep by the wall clock, our tasks keep for as long by stream time."""
    settings = dict(settings)
    if "delete" in settings["cleanup.policy"]:
        assert (settings["retention.ms"], settings.pop("retention.bytes")) == ("-1", "-1")
    if isinstance(layout, SegmentedLayout):
        return settings | {"retention.ms": str(layout.retention_ms + DAY_MS)}
    if isinstance(layout, VersionedLayout):
        del settings["retention.ms"]
        return settings | {"cleanup.policy": "compact", "min.compaction.lag.ms": str(layout.history_ms + DAY_MS)}
    return settings
