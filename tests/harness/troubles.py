"""The status of a real worker, on the ports in memory, that has one trouble or another."""

from datetime import timedelta

from tailrace import StreamsBuilder, TimeWindows
from tailrace.server.supervisor.health import summarize
from tailrace.spec import status
from tailrace.times import DAY_MS
from tests.harness.stepped import START_MS

THEN = START_MS - DAY_MS


def with_parked_writer(stepped):
    """Task 1_0 has waited over a minute for task 0_1, and is a day behind."""
    app = _started(stepped)
    app.send("in", "key", "poison", THEN, partition=1)
    app.send("in", "key", "page", THEN + 5000, partition=0)
    return _once(app, lambda pod: any(task.waiting and task.waiting.seconds > 61 for task in pod.tasks))


def with_open_transaction(stepped):
    """The problem OpenTransaction, on the input of task 0_1."""
    app = _started(stepped)
    app.send("in", "key", "page", THEN, partition=1, transaction=app.cluster.take_over("upstream"))
    app.send("in", "key", "page", THEN + 5000, partition=0)
    return _once(app, lambda pod: pod.problems and any(task.waiting for task in pod.tasks))


def with_late_records(stepped):
    """The warning LateRecords: the step "views" has dropped one."""
    app = _started(stepped)
    for time in (THEN + 90_000, THEN):
        app.send("in", "key", "page", time, partition=0)
    return _once(app, lambda pod: pod.problems)


def _refuse_poison(_key, page):
    if page == "poison":
        raise ValueError(page)


def with_dead_letters(stepped):
    """The warning RecordsLeftOut."""
    app = _started(stepped, on_error="dead_letter")
    app.send("in", "key", "poison", THEN, partition=1)
    return _once(app, lambda pod: pod.problems)


def _started(stepped, on_error="fail"):
    builder = StreamsBuilder(on_error=on_error)
    pages = builder.stream("in", key=str, value=str).peek(_refuse_poison).select_key(lambda _key, page: page, key=str)
    by_page = pages.repartition(name="by-page", partitions=1).group_by_key()
    by_page.windowed_by(TimeWindows(timedelta(seconds=1))).count(name="views")
    app = stepped(builder, {"task.timeout.ms": 8000}, partitions=2)
    app.start()
    app.settle()
    app.run_until(lambda: len(app.workers[0].worker.status().tasks) == 3)
    return app


def _once(app, condition):
    def pod():
        app.cluster.clock.advance(500)
        found = summarize(status.PodStatus(application_id="app", pod="app-0"), [app.workers[0].worker.status()], [])
        return condition(found) and status.decode(status.encode(found))

    return app.run_until(pod)
