import io

from rich.console import Console

from tailrace.cli.output.status_view import memory, render
from tailrace.spec.status import Counters, Drops, Memory, PodStatus, Problem, Restoration, Task, WorkerStatus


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


def test_drops_are_summed_over_the_pods_and_the_most_come_first():
    drops = {"totals": Drops(by_reason={"null_key": 1}), "windows": Drops(by_reason={"late": 600})}
    pod = PodStatus(workers=[WorkerStatus(id="w", counters=Counters(drops=drops))])

    rows = [line.split() for line in screen(pod, pod).splitlines()[-2:]]

    assert rows == [["windows", "late", "1,200"], ["totals", "null_key", "2"]]
    assert "Dropped" not in screen(PodStatus())


def test_a_problem_is_shown_once_whole_and_escaped():
    problem = Problem(reason="Later", message="\x1b[2J[red]" + "cause " * 30 + "Remedy.")

    shown = screen(*[PodStatus(state="from-a-later-release", problems=[problem])] * 2)

    assert shown.count("Later: \\x1b[2J[red]") == 1
    assert "Remedy." in shown


def test_memory_is_summed_over_a_pods_workers():
    uses = Memory(fetches=1 << 20, write_buffer=2 << 20, caches=3 << 20, rocksdb=4 << 20).within(100 << 20)
    pods = [
        PodStatus(pod="shop-0", workers=[WorkerStatus(id=name, memory=uses) for name in "ab"]),
        PodStatus(pod="new"),
    ]
    console = Console(file=io.StringIO(), width=100)
    console.print(memory(pods))
    assert console.file.getvalue().splitlines()[-1].split() == ["shop-0", "2", "4", "6", "8", "0", "180"]
