import subprocess
import sys

import pytest

from tailrace.spec.status import (
    Histogram,
    Input,
    PodStatus,
    Restoration,
    Role,
    Task,
    WorkerStatus,
    decode,
    encode,
)


def pod(*tasks, plan=1):
    return PodStatus(workers=[WorkerStatus(id="w", plan=plan, tasks=list(tasks))])


def active(*lags):
    return Task(id="0_0", inputs=[Input(topic="in", partition=0, lag=lag) for lag in lags])


def test_reading_it_loads_neither_kafka_nor_rocksdb():
    code = "import sys, tailrace.spec.status; sys.exit(any(m in sys.modules for m in ('confluent_kafka', 'rocksdict')))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_later_release_can_add_fields_states_and_reasons():
    status = decode(
        """{"state": "dreaming", "mood": 1, "problems": [{"reason": "New", "message": "m", "extra": []}],
            "workers": [{"id": "w", "tasks": [{"id": "0_0", "role": "witness", "colour": "red"}]}]}"""
    )
    assert (status.state, status.problems[0].reason, status.tasks[0].role) == ("dreaming", "New", "witness")


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b'{"workers": 3}'])
def test_anything_else_is_a_value_error(body):
    with pytest.raises(ValueError):
        decode(body)


@pytest.mark.parametrize(
    ("status", "lag"),
    [
        (pod(active(3, 4), Task(id="0_1", role=Role.STANDBY, changelog_lag=9)), 7),
        (pod(active(0)), 0),
        (pod(), 0),
        (pod(active(3, None)), None),
        (pod(active()), None),
        (pod(plan=None), None),
        (PodStatus(), None),
    ],
)
def test_unknown_lag_is_never_zero(status, lag):
    assert decode(encode(status)).lag == lag


def test_restorations_add_up_unless_one_is_unknown():
    total = Restoration.total([Restoration(done=10, left=50, rate=5), Restoration(done=15, left=25, rate=10)])
    assert (total.fraction, total.seconds_left) == (0.25, 5)
    unknown = Restoration.total([total, Restoration()])
    assert (unknown.fraction, unknown.seconds_left) == (None, None)
    assert Restoration.total([]) is None


def test_a_histograms_bounds_are_inclusive():
    histogram = Histogram(bounds=(1, 2))
    for seconds in (1, 1.5, 2, 7):
        histogram.observe(seconds)
    assert (histogram.counts, histogram.sum) == ([1, 2, 1], 11.5)
