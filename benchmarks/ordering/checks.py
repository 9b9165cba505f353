"""What a run must have done to get a figure. An engine that keeps no order may drop records, but never invent any."""

from benchmarks.throughput.bench import Bench, Check, Input, Run
from benchmarks.throughput.jobs import Job
from tailrace.coordination.formats import Plan, decode


def counted_exactly(bench: Bench, job: Job, run: Run, backlog: Input) -> dict[str, float]:
    bench.check_output(job, run, backlog.size)
    return {"counted": sum(_counts(bench, job, run).values())}


def counted_no_more(bench: Bench, job: Job, run: Run, backlog: Input) -> dict[str, float]:
    counts, expected = _counts(bench, job, run), dict(job.expected(backlog.size))
    if too_high := [key for key, count in counts.items() if count > int.from_bytes(expected.get(key, b""))]:
        raise run.fail(f"wrong output: {len(too_high):,} counts are too high")
    return {"counted": sum(counts.values())}


def counted_all(bench: Bench, job: Job, run: Run, sent: Input) -> dict[str, float]:
    """Live records are dated on arrival, so only the sum of their windows is known."""
    if (counted := sum(_counts(bench, job, run).values())) != sent.records:
        raise run.fail(f"wrong output: {counted:,} of {sent.records:,} records were counted")
    return {"counted": counted}


def across_workers(check: Check) -> Check:
    """Also that records had to pass from one worker to another."""

    def checked(bench: Bench, job: Job, run: Run, sent: Input) -> dict[str, float] | None:
        plan = decode(bench.kafka.read(f"{run.application_id}-plan")[-1].value(), Plan)
        if sum(any(task.subtopology == 0 for task in member.active) for member in plan.members) < 2:
            raise run.fail("one worker had all the writers")
        return check(bench, job, run, sent)

    return checked


def _counts(bench: Bench, job: Job, run: Run) -> dict[bytes, int]:
    return {key: int.from_bytes(value) for key, value in bench.final_table(job, run).items()}
