import io

from rich.console import Console

from tailrace.cli.output.status_view import render
from tailrace.spec.status import PodStatus, Problem, Restoration, Task, WorkerStatus


def screen(*pods):
    console = Console(file=io.StringIO(), width=80, soft_wrap=True)
    return "\n".join("".join(part.text for part in line) for line in console.render_lines(render(pods)))


def test_what_is_unknown_is_not_shown_as_zero():
    restoring = Task(id="1_0", state="restoring", restoration=Restoration(done=3000, left=1000, rate=100))
    worker = WorkerStatus(id="w", plan=1, tasks=[Task(id="0_0"), restoring])

    shown = screen(PodStatus(pod="a", state="running"), PodStatus(pod="b", state="restoring", workers=[worker]))

    assert "restoring  1 worker, lag unknown" in shown
    assert "1,000" in shown
    assert "75% done, 10 s left" in shown


def test_a_problem_is_shown_once_whole_and_escaped():
    problem = Problem(reason="Later", message="\x1b[2J[red]" + "cause " * 30 + "Remedy.")

    shown = screen(*[PodStatus(state="from-a-later-release", problems=[problem])] * 2)

    assert shown.count("Later: \\x1b[2J[red]") == 1
    assert "Remedy." in shown
