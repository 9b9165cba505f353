import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tailrace import Application, ConfigError, StateError, TailraceError
from tailrace.config import Config
from tailrace.kafka import records
from tailrace.ports import KafkaTrouble
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import Counting, contents, tasks, transact


def test_an_applications_life(kafka, instances, tmp_path):
    job = Counting(kafka, instances, partitions=3)
    instance = job.start(start=False)
    counts = instance.store("counts")
    with pytest.raises(StateError, match="while the application is starting"):
        counts.get("a")
    job.send("abcab")
    with instance:
        job.expect(a=2, b=2, c=1)
        assert contents(instance) == {"a": 2, "b": 2, "c": 1}
        assert (counts.get("c"), list(counts.range("b", "z"))) == (1, [("b", 2), ("c", 1)])
        with pytest.raises(StateError, match="read-only"):
            counts.put("a", 0)
        with pytest.raises(StateError, match="Stop it first"):
            instance.clean_up()

        instance.pause()
        wait_for_value(lambda: instance.state, "paused")
        job.send("c")
        wait_until(lambda: sum(source.lag for task in tasks(instance) for source in task.inputs) == 1)
        assert counts.get("c") == 1
        instance.resume()
        job.expect(a=2, b=2, c=2)
    assert instance.state == "stopped"
    with pytest.raises(TailraceError, match="only once"):
        instance.start()

    instance.clean_up()
    assert not list((tmp_path / "disk" / job.id).glob("0_*"))
    assert contents(job.start()) == {"a": 2, "b": 2, "c": 2}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_closed_application_leaves_no_threads(job, tmp_path):
    """In a process of its own, since the tests' own clients start new threads whenever they reconnect."""
    properties = {"application.id": job.id, "bootstrap.servers": job.kafka.bootstrap, "state.dir": str(tmp_path)}
    program = f"""if True:
        from tailrace import Application, StreamsBuilder, serdes
        builder = StreamsBuilder()
        counts = builder.stream({job.input!r}, value=str).group_by_key().count(name="counts")
        counts.to_stream().to({job.output!r}, value=serdes.Long)
        application = Application(builder, {properties!r}).start()
        input()
        application.close()
        input()
    """
    job.send("a")
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, bufsize=0) as process:

        def threads():
            others = [
                thread for thread in Path(f"/proc/{process.pid}/task").iterdir() if int(thread.name) != process.pid
            ]
            names = [(thread / "comm").read_text().strip() for thread in others]
            return [name for name in names if not name.startswith("rocksdb")]  # its pool is the whole process's

        try:
            job.expect(a=1)
            assert "rdk:main" in threads()
            process.stdin.write(b"\n")
            wait_for_value(threads, [], ignoring=(OSError,))
            assert process.poll() is None
        finally:
            process.kill()


@pytest.mark.parametrize("work", ["engine.topics.monitor.TopicMonitor._describe", "kafka.report_log.ReportReader.read"])
def test_a_dead_internal_thread_ends_the_worker_with_its_error(job, monkeypatch, work):
    instance = job.start()
    wait_until(lambda: instance.state == "running")
    monkeypatch.setattr(f"tailrace.{work}", lambda *_: 1 / 0)
    wait_until(lambda: instance.state == "failed")
    with pytest.raises(ZeroDivisionError):
        instance.close()


def test_two_instances_on_one_state_directory_are_refused(job):
    job.start()
    with pytest.raises(StateError, match=r"Another process is running this application on .* own state\.dir"):
        job.start()


def test_mistakes_are_raised_at_once(job, tmp_path):
    with pytest.raises(ConfigError, match=r"Did you mean 'state\.dir'"):
        Application(job.builder, {"application.id": "a", "bootstrap.servers": "127.0.0.1:1", "state.dirs": "x"})
    (tmp_path / "file").touch()
    with pytest.raises(StateError, match=r"Check state\.dir"):
        job.start(disk="file")
    with pytest.raises(StateError, match="no store named 'count'"):
        job.start(start=False).store("count")


def test_run_commits_and_returns_on_sigterm_and_javas_default_serdes_apply(kafka, tmp_path):
    source, sink, name = kafka.create_topic(), kafka.create_topic(), kafka.unique()
    properties = {
        "application.id": name,
        "bootstrap.servers": f"PLAINTEXT://{kafka.bootstrap}",
        "state.dir": str(tmp_path),
        "default.value.serde": "org.apache.kafka.common.serialization.Serdes$LongSerde",
        "commit.interval.ms": 300_000,
    }
    program = f"""if True:
        from tailrace import Application, StreamsBuilder
        builder = StreamsBuilder()
        builder.stream({source!r}).map_values(lambda number: number + 1).to({sink!r})
        Application(builder.build(), {properties!r}).run()
    """
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        try:
            wait_until(lambda: kafka.committed(name))
            kafka.produce(source, [("k", (41).to_bytes(8))])
            wait_until(lambda: kafka.read(sink, committed=False))
            assert kafka.counts(sink) == {}
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()
    wait_for_value(lambda: kafka.counts(sink), {"k": 42})


def test_the_commands_writer_and_reader(kafka):
    config = Config.parse({"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap})
    topic = kafka.create_topic(partitions=4)
    with records.Writer(config) as writer:
        for number, key in enumerate([b"a", b"b", b"c", b"d"], start=1):
            writer.write(topic, key, b"" if key == b"a" else None, timestamp=number * 1000)
        with pytest.raises(KafkaTrouble, match="does not exist"):
            writer.write(kafka.unique(), None, b"")
        with pytest.raises(KafkaTrouble, match="no partition 4"):
            writer.write(topic, None, b"", partition=4)
    transact(kafka, topic, [("a", "aborted")], commit=False)

    found = {m.key(): (m.partition(), m.value()) for m in records.read(config, [topic])}
    assert found == {b"a": (0, b""), b"b": (0, None), b"c": (2, None), b"d": (1, None)}
    assert {m.key() for m in records.read(config, [topic], start=3000)} == {b"c", b"d"}
    assert list(records.read(config, [topic], start="latest")) == []
