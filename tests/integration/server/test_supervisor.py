import json
import os
import signal
from collections import Counter

import psutil
import pytest

from tests.harness.commands import in_background, tailrace, wait_for_all_to_end
from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.web import call, samples
from tests.harness.workers import app  # noqa: F401

COUNTING = """
    import os, time
    from prometheus_client import Counter
    from tailrace import StreamsBuilder, serdes

    seen = Counter("words_seen", "Words seen.")

    def inspect(word, _value):
        if word.startswith("poison"):
            raise ValueError(f"will not count {word}")
        if word == "hang":
            time.sleep(600)
        seen.inc()

    builder = StreamsBuilder()
    words = builder.stream(os.environ["INPUT"], value=str).peek(inspect, name="inspect")
    words.group_by_key().count(name="counts").to_stream().to(os.environ["OUTPUT"], value=serdes.Long)
"""
BROKEN = "import os\nraise KeyError('s3cr3t' + '-text')\n"
# Each worker waits for the other, and fails by itself even though the first failure has it told to stop.
BROKEN_IN_BOTH = """\
import glob, os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
open(f"{os.getpid()}.arrived", "w").close()
while len(glob.glob("*.arrived")) < 2: time.sleep(0.01)
raise KeyError('s3cr3t' + '-text')
"""
WORDS = [f"word-{number % 40}" for number in range(200)]


@pytest.fixture
def counting(kafka, app):  # noqa: F811
    def make(properties=None, partitions=4):
        source, sink = kafka.create_topic(partitions=partitions), kafka.create_topic()
        made = app(COUNTING, properties, INPUT=source, OUTPUT=sink)
        made.input = source
        made.feed = lambda words: kafka.produce(source, [(word, "x") for word in words])
        made.counts = lambda: kafka.counts(sink)
        return made

    return make


def run_arguments(kafka, module):
    return "run", module, "--application-id", kafka.unique(), "-b", kafka.bootstrap, "--listen", "127.0.0.1:0"


def test_at_a_terminal_a_mistake_is_said_once_however_many_workers_meet_it(kafka, tmp_path):
    (tmp_path / "broken.py").write_text(BROKEN_IN_BOTH)
    arguments = (*run_arguments(kafka, "broken"), "--workers", 2, "--state-dir", tmp_path)
    said = tailrace(*arguments, cwd=tmp_path, status=1).stderr
    assert said.count(f"Importing broken raised KeyError at {tmp_path}/broken.py:5") == 1
    assert said.count("KeyError: 's3cr3t-text'") == 1
    said = tailrace(*arguments, "--config", "comit.interval.ms=5", cwd=tmp_path, status=1).stderr
    assert said == "error: 'comit.interval.ms' is not a property. Did you mean 'commit.interval.ms'?\n"


def test_in_a_pod_a_mistake_is_in_the_status_and_the_process_stays_up(app):  # noqa: F811
    broken = app(BROKEN)
    bad_module, bad_property = broken.start(), broken.start({"comit.interval.ms": 5})
    bad_module.wait_for_problem("ImportFailed", "raised KeyError at")
    bad_property.wait_for_problem("InvalidConfig", "Did you mean 'commit.interval.ms'?")
    for pod in (bad_module, bad_property):
        assert pod.status().state == "failed"
        assert [call(pod, path).status for path in ("/healthz", "/readyz", "/metrics")] == [200, 503, 200]
        assert not any("s3cr3t-text" in call(pod, path).text for path in ("/status", "/readyz", "/metrics"))
        pod.stop()
    assert "s3cr3t-text" in bad_module.log
    assert {json.loads(line)["app"] for line in bad_module.log.splitlines()} == {broken.id}


def test_two_workers_share_a_pod_and_live_and_die_with_their_supervisor(counting):
    # A session this long shows that the failover below waits for no timeout.
    counter = counting({"num.stream.threads": 2, "session.timeout.ms": 200_000})
    pod = counter.start()
    pod.wait_for(lambda status: status.ready and [len(worker.tasks) for worker in status.workers] == [2, 2])
    counter.feed(WORDS)
    wait_for_value(counter.counts, Counter(WORDS))
    wait_for_value(lambda: sum(samples(pod, "tailrace_records_in_total", topic=counter.input)), len(WORDS))
    wait_for_value(lambda: sum(samples(pod, "tailrace_store_entries", store="counts")), len(set(WORDS)))
    wait_for_value(lambda: samples(pod, "tailrace_lag_records"), [0] * 4)
    own = samples(pod, "words_seen_total")
    assert (len(own), sum(own)) == (2, len(WORDS))
    assert {call(pod, f"/stores/counts/keys/{word}").json["value"] for word in set(WORDS)} == {5}

    supervisor = pod.processes()[0]
    assert not [each.path for each in supervisor.memory_maps() if "rdkafka" in each.path or "rocksdict" in each.path]

    os.kill(pod.status().workers[1].pid, signal.SIGKILL)
    counter.feed(WORDS)
    wait_for_value(counter.counts, Counter(WORDS * 2))
    pod.wait_for_problem("WorkerCrashed", "Worker 1 was killed")
    assert samples(pod, "tailrace_worker_restarts_total") == [0, 1]

    workers = supervisor.children()
    workers[0].suspend()
    supervisor.kill()
    wait_for_all_to_end(workers)


def test_ctrl_c_drains_and_exits_cleanly(kafka, tmp_path):
    topic = kafka.create_topic()
    (tmp_path / "idle.py").write_text(f"import tailrace\nb = tailrace.StreamsBuilder()\nb.stream({topic!r}).print()\n")
    kafka.produce(topic, [("k", '"seen it"')])
    log = tmp_path / "log"
    with in_background(*run_arguments(kafka, "idle"), "--state-dir", tmp_path, cwd=tmp_path, log=log) as process:
        wait_until(lambda: "seen it" in log.read_text())
        everyone = [*psutil.Process(process.pid).children(), process]
        for each in everyone:
            each.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert "Traceback" not in log.read_text()
    assert "ERROR" not in log.read_text()


def test_a_hung_function_and_a_frozen_worker_fail_the_liveness_probe_and_say_why(counting):
    quick = {"session.timeout.ms": 6000, "max.poll.interval.ms": 6000}
    hanging = counting(quick, partitions=1)
    hung, frozen = hanging.start(), counting(quick, partitions=1).start()
    hung.wait_until_running()
    frozen.wait_for(lambda status: status.lag == 0 and status.active_tasks)
    hanging.feed(["hang"])
    frozen.processes()[1].suspend()
    wait_until(lambda: [call(pod, "/healthz").status for pod in (hung, frozen)] == [503, 503])
    assert "topology.py:12" in call(hung, "/healthz").text
    assert "Stalled: Worker 0 has not answered" in call(frozen, "/healthz").text
    assert frozen.status().lag is None
    frozen.processes()[1].resume()
    wait_for_value(lambda: call(frozen, "/healthz").status, 200)


def test_skip_pause_and_rebuild(counting):
    counter = counting(partitions=1)
    counter.feed(["a", "poison-pill", "b"])
    pod = counter.start()
    failure = pod.wait_for_problem("RecordFailed").failure
    assert (failure.type, failure.line, failure.topic, failure.offset) == ("ValueError", 10, counter.input, 1)
    assert not any("poison-pill" in call(pod, path).text for path in ("/status", "/metrics", "/readyz"))
    assert call(pod, "/healthz").status == 200

    skip = {"topic": counter.input, "partition": 0, "offset": 1}
    for wrong in ({"offset": "one"}, {"offset": -1}, {"partition": 9}, {"topic": "elsewhere"}, {"ofset": 1}):
        assert call(pod, "/admin/skip", skip | wrong).status == 400, wrong
    assert call(pod, "/admin/skip", skip).status == 200
    wait_for_value(counter.counts, {"a": 1, "b": 1})
    pod.wait_for(lambda status: not any(problem.reason == "RecordFailed" for problem in status.problems))

    assert call(pod, "/admin/pause", "").status == 200
    pod.wait_for(lambda status: status.state == "paused")
    counter.feed(["a"])
    assert call(pod, "/admin/rebuild", "").status == 202
    pod.wait_for(lambda status: status.workers[0].counters.restored_records == 2 and status.state == "paused")
    assert counter.counts() == {"a": 1, "b": 1}
    assert call(pod, "/admin/resume", "").status == 200
    wait_for_value(counter.counts, {"a": 2, "b": 1})
