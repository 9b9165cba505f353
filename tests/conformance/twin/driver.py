"""Plays a script through Java's TopologyTestDriver."""

import tempfile
from pathlib import Path

from jpype import JClass

from tests.conformance.scripts import Sent, Transcript, Wait

from .values import common, field, java, java_headers, python_bytes, python_headers, streams, to_python

DRIVER = "org.apache.kafka.streams.TopologyTestDriver"
INTERNALS = "org.apache.kafka.streams.kstream.internals"
JOIN_PROCESSOR = f"{INTERNALS}.KStreamKStreamJoin$KStreamKStreamJoinProcessor"
DAY_MS = 86_400_000
# The driver syncs its stores to disk at every record.
SCRATCH = "/dev/shm" if Path("/dev/shm").is_dir() else None


def play(topology, script, *, cache: bool, clear_join_hints: bool) -> Transcript:
    with tempfile.TemporaryDirectory(dir=SCRATCH) as directory:
        properties = java.util.Properties()
        properties.put("application.id", "test")
        properties.put("state.dir", directory)
        properties.put("statestore.cache.max.bytes", "1000000" if cache else "0")
        with streams.TopologyTestDriver(topology.java, properties, java.time.Instant.EPOCH) as driver:
            hints = _join_hints(driver) if clear_join_hints else []
            steps = []
            for step in script:
                for clear in hints:
                    clear()
                _take(driver, step)
                steps.append(_drain(driver))
            return Transcript(steps, _internal_topics(driver))


def _take(driver, step):
    if isinstance(step, Wait):
        driver.advanceWallClockTime(java.time.Duration.ofMillis(step.milliseconds))
        return
    text = common.serialization.StringSerializer()
    record = streams.test.TestRecord(step.key, step.value, java_headers(step.headers), java.lang.Long(step.timestamp))
    driver.createInputTopic(step.topic, text, text).pipeInput(record)


def _drain(driver):
    raw = common.serialization.ByteArrayDeserializer()
    sent = {}
    for topic in driver.producedTopicNames():
        for record in driver.createOutputTopic(topic, raw, raw).readRecordsToList():
            key, value = python_bytes(record.key()), python_bytes(record.value())
            timestamp = to_python(record.timestamp())
            sent.setdefault(topic, []).append(Sent(key, value, timestamp, python_headers(record.headers())))
    return sent


def _internal_topics(driver):
    topics = {}
    for info in field(driver, DRIVER, "internalTopologyBuilder").subtopologyToTopicsInfo().values():
        for config in [*info.stateChangelogTopics.values(), *info.repartitionSourceTopics.values()]:
            settings = config.properties(java.util.HashMap(), DAY_MS)
            topics[config.name()] = {name: settings.get(name) for name in settings.keySet()}
    return topics


def _join_hints(driver):
    """Functions that each make a stream join forget its guess at the oldest unmatched record, so that it looks."""
    oldest = JClass(f"{INTERNALS}.KStreamImplJoin$TimeTracker").class_.getDeclaredField("minTime")
    oldest.setAccessible(True)
    nodes = field(driver, DRIVER, "processorTopology").processors()
    processors = [
        field(node, "org.apache.kafka.streams.processor.internals.ProcessorNode", "processor") for node in nodes
    ]
    trackers = [
        field(p, JOIN_PROCESSOR, "sharedTimeTracker") for p in processors if isinstance(p, JClass(JOIN_PROCESSOR))
    ]
    return [lambda tracker=tracker: oldest.setLong(tracker, -DAY_MS) for tracker in trackers]
