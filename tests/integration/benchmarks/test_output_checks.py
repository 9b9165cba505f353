"""The throughput benchmark gives a figure only to an engine whose output is right."""

import sys
from contextlib import closing

import pytest

from benchmarks.ordering import checks
from benchmarks.ordering.jobs import REGROUPED
from benchmarks.throughput.bench import Bench, Input, RunFailed
from benchmarks.throughput.engines import Engine
from benchmarks.throughput.jobs import JOBS

SIZE = 200
DOES_NOTHING = Engine("none", "None", lambda _launch: [sys.executable, "-c", ""])
FAULTS = {
    "lost": lambda results: results[1:],
    "changed": lambda results: [*results[:-1], (results[-1][0], results[0][1] + b"0")],
    "repeated": lambda results: [*results, results[0]],
}


@pytest.mark.parametrize(
    ("name", "fault"), [*(("filter_map", fault) for fault in FAULTS), ("aggregate", "lost"), ("aggregate", "changed")]
)
def test_wrong_output_is_refused(kafka, name, fault):
    job = JOBS[name]
    results = list(job.expected(SIZE))
    with closing(Bench(kafka.bootstrap, scale=1)) as bench:
        with bench.running(job, DOES_NOTHING, ["unread"]) as run:
            kafka.produce(run.output, results)
            bench.check_output(job, run, SIZE)
        with bench.running(job, DOES_NOTHING, ["unread"]) as run:
            kafka.produce(run.output, FAULTS[fault](results))
            with pytest.raises(RunFailed, match="wrong output"):
                bench.check_output(job, run, SIZE)


def test_only_an_engine_that_keeps_no_order_may_lose_records_and_none_may_invent_any(kafka):
    results, sent = REGROUPED.expected(SIZE), Input([], SIZE, SIZE)
    with closing(Bench(kafka.bootstrap, scale=1)) as bench, bench.running(REGROUPED, DOES_NOTHING, ["unread"]) as run:

        def counted():
            found = []
            for check in (checks.counted_exactly, checks.counted_all, checks.counted_no_more):
                try:
                    found.append(check(bench, REGROUPED, run, sent)["counted"])
                except RunFailed:
                    found.append(None)
            return found

        kafka.produce(run.output, results[1:])
        assert counted() == [None, None, SIZE - 1]
        kafka.produce(run.output, results[:1])
        assert counted() == [SIZE] * 3
        kafka.produce(run.output, [(results[0][0], (2).to_bytes(8))])
        assert counted() == [None] * 3
