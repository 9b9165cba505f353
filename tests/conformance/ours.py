"""Plays a script through Tailrace's test driver, into the same kind of transcript as Java's."""

import tailrace
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.conformance.cases import Case
from tests.conformance.cases.case import ms
from tests.conformance.scripts import Script, Send, Sent, Transcript, Wait


def play(case: Case, script: Script) -> Transcript:
    topology = case.topology(tailrace)
    internal = {name: dict(topic.config) for name, topic in Blueprint(topology, "test").internal_topics.items()}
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
        topic: [Sent(record.key, record.value, record.timestamp, tuple(record.headers)) for record in records]
        for topic, records in found.items()
        if records
    }
