import pytest

from tailrace.server.supervisor.credentials import CredentialWatch
from tailrace.server.supervisor.health import Rates, disk_problems, largest_stores, summarize
from tailrace.spec.status import Counters, Disk, PodStatus, Problem, Reason, Severity, State, Store, Task, WorkerStatus

GIB = 1 << 30


def worker(state=State.RUNNING, **fields):
    return WorkerStatus(id="w", state=state, **{"plan": 1, **fields})


def problem(reason, severity=Severity.ERROR):
    return Problem(reason=reason, message="why", severity=severity)


@pytest.mark.parametrize(
    ("workers", "state", "alive", "ready"),
    [
        ([worker(), worker(State.PAUSED)], State.PAUSED, True, True),
        ([worker(), worker(State.RESTORING)], State.RESTORING, True, False),
        ([worker(State.WAITING, problems=[problem(Reason.BROKER_UNREACHABLE)])], State.WAITING, True, False),
        ([worker(State.DRAINING), worker(State.STOPPED)], State.DRAINING, True, False),
        ([worker(problems=[problem(Reason.RECORD_FAILED)])], State.RUNNING, True, True),
        ([worker(problems=[problem(Reason.STALLED, Severity.WARNING)])], State.RUNNING, True, True),
        ([worker(), worker(problems=[problem(Reason.STALLED)])], State.RUNNING, False, False),
        ([worker(problems=[problem(Reason.THREAD_DIED)])], State.RUNNING, False, False),
        ([], State.FAILED, True, False),
    ],
)
def test_probes(workers, state, alive, ready):
    status = summarize(PodStatus(), workers, [])
    assert (status.state, status.alive, status.ready) == (state, alive, ready)


def test_a_problem_that_all_workers_have_is_said_once_and_errors_come_first():
    missing, disk = problem(Reason.TOPIC_MISSING), problem(Reason.DISK_NEARLY_FULL, Severity.WARNING)
    assert summarize(PodStatus(), [worker(problems=[missing])] * 2, [disk]).problems == [missing, disk]


def test_a_credential_in_a_problem_never_reaches_the_open_document():
    leaky = Problem(reason=Reason.BROKER_UNREACHABLE, message="http://app:s3cr3t@registry is down")
    assert "s3cr3t" not in repr(summarize(PodStatus(), [worker(problems=[leaky])], []))


@pytest.mark.parametrize(
    ("available", "reasons"), [(5 * GIB, []), (GIB, [Reason.DISK_NEARLY_FULL]), (4096, [Reason.DISK_FULL])]
)
def test_a_filling_disk_names_the_largest_stores(available, reasons):
    tasks = [
        Task(id=f"0_{n}", stores=[Store(name="small", bytes=GIB), Store(name="big", bytes=2 * GIB)]) for n in (0, 1)
    ]
    disk = Disk(
        capacity_bytes=10 * GIB, available_bytes=available, largest_stores=largest_stores([worker(tasks=tasks)])
    )
    problems = disk_problems(disk)
    assert [each.reason for each in problems] == reasons
    assert all("big (4,096 MiB), small (2,048 MiB)" in each.message for each in problems)


def counted(second, records, busy, pid=1):
    return worker(pid=pid, counted_at=1000 * second, counters=Counters(records_in={"in": records}, busy_seconds=busy))


def test_rates_cover_only_the_recent_past():
    rates = Rates()
    rates.observe(0, [counted(0, 0, 0), counted(0, 0, 0)])
    assert (rates.input_rate, rates.busy_fraction) == (None, None)
    for second in range(1, 21):
        rates.observe(second + 0.9, [counted(second, 100 * second, second / 2), counted(second, 0, 0)])
    assert (rates.input_rate, rates.busy_fraction) == (100, 0.25)
    for second in range(21, 37):
        rates.observe(second, [counted(second, 2000, 10), counted(second, 0, 0)])
    assert (rates.input_rate, rates.busy_fraction) == (0, 0)


@pytest.mark.parametrize("later", [counted(9, 0, 0, pid=2), counted(0, 500, 5)], ids=["restarted", "stuck"])
def test_a_worker_with_nothing_to_compare_makes_rates_unknown(later):
    rates = Rates()
    rates.observe(0, [counted(0, 500, 5)])
    rates.observe(9, [later])
    assert (rates.input_rate, rates.busy_fraction) == (None, None)


def test_credentials_have_changed_only_if_their_contents_have(tmp_path):
    password = tmp_path / "password"
    password.write_text("one")
    watch = CredentialWatch([password])
    password.unlink()
    assert not watch.changed()
    password.write_text("one")
    assert not watch.changed()
    password.write_text("two")
    assert watch.changed()
