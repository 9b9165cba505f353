"""The throughput benchmark gives a figure only to an engine whose output is right."""

import sys
from contextlib import closing

import pytest

from benchmarks.throughput.bench import Bench, RunFailed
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
