"""A real worker's waits and problems reach the commands, the metrics and the StreamApp."""

import io
import re

from rich.console import Console

from tailrace.cli.output import status_view
from tailrace_operator.plugin import view
from tests.harness import troubles
from tests.harness.planner_world import World
from tests.unit.metrics.test_exposition import scrape, values


def text_of(renderable):
    console = Console(file=io.StringIO(), width=400)
    console.print(renderable)
    return re.sub(" +", " ", console.file.getvalue())


def on_kubernetes(pod):
    def touch_up(_pod, report):
        report.workers, report.problems = pod.workers, pod.problems

    world = World().settle()
    world.touch_up = touch_up
    return world.run(12)


def screens(pod, world):
    return text_of(status_view.render([pod])), text_of(view.render(world.resource, world.observe().pods, {}))


def test_who_waits_for_a_parked_writer_and_how_far_behind_it_is(stepped):
    pod, said = troubles.with_parked_writer(stepped), "Task 1_0 waits for task 0_1, which is parked."
    world = on_kubernetes(pod)

    command, plugin = screens(pod, world)
    assert re.search(r"1_0 active waits for 0_1 \d 1 d app-by-page-repartition/0", command), command
    assert "0_0 active running 0 0 s in/0" in command
    assert all(f"Waiting for 1 min: {said}" in screen for screen in (command, plugin))

    samples = scrape(pod)
    (wait,) = (sample for sample in samples if sample.name == "tailrace_waiting_seconds")
    labels = {"task": "1_0", "topic": "app-by-page-repartition", "awaited": "0_1", "reason": "parked"}
    assert (wait.labels, 61 < wait.value < 65) == ({"application_id": "app", **labels}, True)
    lags = values(samples, "tailrace_event_time_lag_seconds", "task")
    assert (lags["0_0"], round(lags["1_0"] / 3600)) == (0, 24)

    assert (world.status["waiting"], world.condition("Degraded")) == ([said], (True, "RecordFailed"))
    assert world.message("Degraded").endswith(f"Also: {said}")


def test_an_open_transaction_is_an_error_everywhere(stepped):
    pod = troubles.with_open_transaction(stepped)
    world = on_kubernetes(pod)

    for screen in screens(pod, world):
        assert re.search("OpenTransaction.* in/1 cannot be read from offset 0 on", screen)
        assert "Task 1_0 waits for task 0_1, which is behind a producer's open transaction." in screen
    assert values(scrape(pod), "tailrace_problems", "severity") == {"error": 1}
    assert values(scrape(pod), "tailrace_problems", "reason") == {"OpenTransaction": 1}
    assert [world.condition(name) for name in ("Ready", "Degraded")] == [
        (False, "OpenTransaction"),
        (True, "OpenTransaction"),
    ]
    assert (pod.alive, pod.ready) == (True, True)  # a restart would not help, and its other tasks go on


def test_late_records_are_a_warning_everywhere(stepped):
    pod = troubles.with_late_records(stepped)
    world = on_kubernetes(pod)

    for screen in screens(pod, world):
        assert re.search("LateRecords.* Step views drops more than 1%", screen)
        assert "views late 1" in screen
    assert values(scrape(pod), "tailrace_problems", "severity") == {"warning": 1}
    assert values(scrape(pod), "tailrace_problems", "reason") == {"LateRecords": 1}
    assert (world.condition("Ready")[0], world.condition("Degraded")) == (True, (True, "LateRecords"))


def test_dead_letters_are_a_warning_everywhere(stepped):
    pod = troubles.with_dead_letters(stepped)
    world = on_kubernetes(pod)

    for screen in screens(pod, world):
        assert re.search("RecordsLeftOut.* Records were dead-lettered after .* in step .*tailrace dlq list", screen)
    assert values(scrape(pod), "tailrace_problems", "reason") == {"RecordsLeftOut": 1}
    assert (world.condition("Ready")[0], world.condition("Degraded")) == (True, (True, "RecordsLeftOut"))
