"""A real SIGTERM, delivered while a step is in the middle of a batch."""

from tests.harness.waiting import wait_for_value, wait_until

RECORDS, SIGNAL_AT = 3000, 700

TOPOLOGY = """
    import os, signal, time
    from pathlib import Path
    from tailrace import StreamsBuilder

    armed, signalled = Path(os.environ["ARMED"]), []

    def signal_once(_key, number):
        if number == int(os.environ["SIGNAL_AT"]) and armed.exists():
            armed.unlink()
            signalled.append(os.killpg(0, signal.SIGTERM))  # the test gave the pod a process group of its own
        if signalled:
            time.sleep(0.001)

    builder = StreamsBuilder()
    numbers = builder.stream(os.environ["INPUT"], key=str, value=int).peek(signal_once)
    numbers.to(os.environ["COPIES"])
    numbers.group_by_key().count(name="n").to_stream().to(os.environ["COUNTS"])
"""


def test_the_batch_is_finished_and_committed_and_the_next_start_goes_on_from_there(kafka, app, tmp_path):
    source, copies, counts = (kafka.create_topic() for _ in range(3))
    kafka.produce(source, [("k", str(number)) for number in range(RECORDS)])
    armed = tmp_path / "armed"
    armed.touch()
    topics = {"INPUT": source, "COPIES": copies, "COUNTS": counts}
    properties = {"commit.interval.ms": 300_000, "max.poll.records": 200}
    pod = app(TOPOLOGY, properties, ARMED=armed, SIGNAL_AT=SIGNAL_AT, **topics).start()
    wait_until(lambda: not pod.running, "the pod to stop itself")

    stopped_at = kafka.committed(pod.app.id)[source, 0]
    assert not armed.exists()
    assert SIGNAL_AT < stopped_at < RECORDS
    wait_for_value(lambda: kafka.counts(counts), {"k": stopped_at})
    assert len(kafka.read(copies, committed=False)) == stopped_at, "something was left to abort"

    pod.properties["commit.interval.ms"] = 100
    pod.start()
    wait_for_value(lambda: kafka.counts(counts), {"k": RECORDS})
    wait_for_value(lambda: [int(message.value()) for message in kafka.read(copies)], list(range(RECORDS)))
