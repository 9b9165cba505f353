"""What the data loop published a while ago never passes for live."""

from tailrace import StreamsBuilder
from tailrace.cli.output.status_view import headline, staleness
from tailrace.server.supervisor.health import summarize
from tailrace.spec.status import PodStatus


def pod_of(worker):
    return summarize(PodStatus(application_id="app", input_rate=50), [worker.worker.status()], [])


def started(stepped, function, properties=None):
    builder = StreamsBuilder()
    builder.stream("in", value=str).peek(function, name="call").to("out")
    app = stepped(builder, properties, partitions=2)
    worker = app.start()
    app.settle()
    app.run_until(lambda: pod_of(worker).lag == 0)
    return app, worker


def after(seconds, app, worker, *threads):
    """The pod's status, once only those parts of the worker have run for so long."""
    for _ in range(seconds):
        app.cluster.clock.advance(1000)
        for run in threads:
            run()
    return pod_of(worker)


def test_a_step_that_blocks_is_named_within_seconds_and_the_lag_is_right_or_unknown(stepped):
    def block(_key, value):
        if value == "blocks":
            for number in range(20):
                app.send("in", "key", number, partition=1)
            both = worker.coordinate, worker.run_background
            seen.extend(after(seconds, app, worker, *both) for seconds in (2, 3))
            seen.append(after(7, app, worker, worker.coordinate))
            seen.extend(after(seconds, app, worker, *both) for seconds in (5, 15))

    seen = []
    app, worker = started(stepped, block)
    app.send("in", "key", "blocks", partition=1)
    app.run_until(lambda: seen)
    brief, held, with_old_ends, with_new_ends, hung = seen

    assert brief.workers[0].stale is None
    assert (held.workers[0].stale.reason, held.workers[0].stale.step, held.problems) == ("held", "call", [])
    assert "in step call of task 0_1 on in/1@0" in staleness([held])[0].plain
    assert headline([held]).plain.endswith("lag 21")
    assert [(task.inputs[0].lag_seconds, task.event_time_lag_seconds) for task in held.tasks] == [(0, 0), (None, None)]
    assert (with_old_ends.lag, with_new_ends.lag, hung.lag) == (None, 21, None)
    app.run_until(lambda: pod_of(worker).lag == 0 and pod_of(worker).workers[0].stale is None)


def test_lag_and_rate_are_unknown_within_seconds_of_kafkas_silence(stepped):
    app, worker = started(stepped, lambda *_: None)
    assert headline([after(3, app, worker, worker.turn)]).plain.endswith("lag 0, 50 records/s")

    silent = after(2, app, worker, worker.turn)
    assert (silent.workers[0].stale.reason, silent.lag, silent.input_rate) == ("no_kafka", None, None)
    assert {task.event_time_lag_seconds for task in silent.tasks} == {None}
    app.run_until(lambda: pod_of(worker).lag == 0, seconds=1)


def test_a_long_poll_is_no_hold(stepped):
    app, worker = started(stepped, lambda *_: None, {"poll.ms": 5000})
    assert after(6, app, worker, worker.coordinate).workers[0].stale is None


def test_the_lag_of_some_pods_is_not_given_as_the_apps(stepped):
    app, worker = started(stepped, lambda *_: None)
    app.start()
    app.run_until(lambda: [(len(pod.active_tasks), pod.lag) for pod in map(pod_of, app.workers)] == [(1, 0)] * 2)
    assert headline([pod_of(each) for each in app.workers]).plain.endswith("lag 0, 100 records/s")
    assert headline([pod_of(worker)]).plain.endswith("lag unknown")
