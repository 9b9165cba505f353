"""Records that really kill a worker, or its whole pod."""

import pytest

from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.web import call
from tests.harness.workers import app  # noqa: F401

PROGRAM = """
    import asyncio, ctypes, os, signal, sys, time
    from tailrace import StreamsBuilder

    ENDS = {
        "segfault": lambda: ctypes.string_at(0),
        "exit": lambda: sys.exit(3),
        "pod killed": lambda: os.killpg(0, signal.SIGKILL),  # as the OOM killer may take a whole container
        "hang": lambda: time.sleep(600),
    }

    def inspect(value):
        ENDS.get(value, lambda: None)()
        return value

    async def look_up(value):
        await asyncio.sleep(0.02)
        if value == "exit in a call":
            os._exit(3)
        return value

    builder = StreamsBuilder(on_error="skip")
    records = builder.stream(os.environ["INPUT"], value=str).map_values(inspect, name="inspect")
    records.map_async(look_up, name="look-up").to(os.environ["OUTPUT"], value=str)
"""
IMPATIENT = {"session.timeout.ms": 2000, "max.poll.interval.ms": 2000}


@pytest.mark.parametrize(
    ("poison", "step"),
    [
        ("segfault", "inspect"),
        ("exit", "inspect"),
        ("pod killed", "inspect"),
        ("hang", "inspect"),
        ("exit in a call", "look-up"),
    ],
)
def test_the_record_is_named_the_worker_lives_and_a_skip_gets_past_it(kafka, app, poison, step):  # noqa: F811
    source, sink = kafka.create_topic(partitions=2), kafka.create_topic()
    before, after = [f"before-{number}" for number in range(20)], ["after"]
    kafka.produce(source, [("key", value) for value in (*before, poison, *after)], partition=1)
    pod = app(PROGRAM, IMPATIENT if poison == "hang" else None, INPUT=source, OUTPUT=sink).start()

    def results():
        return [message.value().decode() for message in kafka.read(sink)]

    def parked():
        if not pod.running:
            assert poison == "pod killed", pod.log
            pod.start()
        return next((each.failure for each in pod.status().problems if each.reason == "RecordFailed"), None)

    failure = wait_until(parked, "the task to park", ignoring=(OSError,), timeout=180)
    assert (failure.topic, failure.partition, failure.offset, failure.step) == (source, 1, len(before), step)
    kafka.produce(source, [("key", "another task")], partition=0)
    wait_for_value(results, [*before, "another task"])
    assert call(pod, "/healthz").status == 200

    assert call(pod, "/admin/skip", {"topic": source, "partition": 1, "offset": failure.offset}).status == 200
    wait_for_value(results, [*before, "another task", *after])
