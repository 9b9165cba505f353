import re
from collections import Counter
from pathlib import Path

import prometheus_client
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tailrace.metrics.catalog import METRICS, ROCKSDB_PROPERTIES
from tailrace.metrics.exposition import render
from tailrace.metrics.families import collect_user_metrics, merge
from tailrace.spec import status as s


def scrape(status, others=()):
    text = render(status, Counter({200: 3}), s.Histogram(), others).decode()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def values(samples, name, label):
    return {sample.labels[label]: sample.value for sample in samples if sample.name == name}


def pod(*workers):
    disk = s.Disk(capacity_bytes=10, available_bytes=5)
    problems = [s.Problem(reason=s.Reason.TOPIC_MISSING, message="m")]
    return s.PodStatus(application_id="app", started_at=1, disk=disk, problems=problems, workers=list(workers))


def test_a_busy_pod_exports_exactly_the_catalogue():
    task = s.Task(
        id="0_0",
        inputs=[s.Input(topic="in", partition=0, lag=1, lag_seconds=1)],
        restoration=s.Restoration(done=1, left=1, rate=1),
        changelog_lag=1,
        stores=[s.Store(name="counts", entries=1, bytes=1, rocksdb=dict.fromkeys(ROCKSDB_PROPERTIES, 1))],
        steps={"count": s.Step(samples=1, seconds=1)},
        waiting=s.Waiting(topic="t", task="0_1", reason="parked"),
        event_time_lag_seconds=1,
    )
    counters = s.Counters(records_out={"out": 1}, drops={"count": s.Drops(timed_records=1, unmatched=1)})
    worker = s.WorkerStatus(id="w", tasks=[task], counters=counters, task_count=1, memory_bytes=1, cpu_seconds=1)
    worker.memory = s.Memory()
    exported = {
        re.sub("_(bucket|count|sum)$", "", sample.name): set(sample.labels) - {"le"} for sample in scrape(pod(worker))
    }
    assert exported == {metric.name: {"application_id", *metric.labels} for metric in METRICS}


def test_unknown_lag_has_no_series_and_zero_lag_has_one():
    inputs = [s.Input(topic="known", partition=0, lag=0), s.Input(topic="unknown", partition=0)]
    samples = scrape(pod(s.WorkerStatus(id="w", tasks=[s.Task(id="0_0", inputs=inputs)])))
    assert values(samples, "tailrace_lag_records", "topic") == {"known": 0}


def test_a_task_that_two_workers_report_is_one_series():
    worker = s.WorkerStatus(id="w", tasks=[s.Task(id="0_0", stores=[s.Store(name="counts", entries=4)])])
    assert [sample.value for sample in scrape(pod(worker, worker)) if sample.name == "tailrace_store_entries"] == [4]


def test_drops_are_by_step_and_only_a_step_that_goes_by_time_starts_with_none_late():
    counters = s.Counters()
    counters.add_drops("windows", s.Drops(by_reason={"null_key": 2}, timed_records=7))
    counters.add_drops("totals", s.Drops(by_reason={"null_key": 3}))
    samples = scrape(pod(s.WorkerStatus(id="w", counters=counters)))
    by_step = [(x.labels["step"], x.labels["reason"], x.value) for x in samples if "step_records_dropped" in x.name]
    assert by_step == [("windows", "late", 0), ("windows", "null_key", 2), ("totals", "null_key", 3)]
    assert values(samples, "tailrace_step_records_timed_total", "step") == {"windows": 7}
    assert values(samples, "tailrace_records_dropped_total", "reason")["null_key"] == 5


def test_buckets_are_cumulative():
    counters = s.Counters(commit_latency=s.Histogram(bounds=(1, 2), counts=[1, 2, 4], sum=30))
    samples = scrape(pod(s.WorkerStatus(id="w", counters=counters)))
    assert values(samples, "tailrace_commit_latency_seconds_bucket", "le") == {"1.0": 1, "2.0": 3, "+Inf": 7}
    assert values(samples, "tailrace_commit_latency_seconds_count", "worker") == {"0": 7}


@pytest.fixture
def registry(monkeypatch):
    registry = prometheus_client.CollectorRegistry()
    monkeypatch.setattr(prometheus_client, "REGISTRY", registry)
    return registry


def test_users_own_metrics_are_kept_apart_by_worker(registry):
    prometheus_client.Counter("orders", "Orders.", ["worker"], registry=registry).labels("ann").inc(2)
    prometheus_client.Gauge("tailrace_ready", "An impostor.", registry=registry).set(7)
    families = collect_user_metrics()
    samples = scrape(pod(), merge([(0, families), (1, families)], "app"))
    assert [(sample.labels, sample.value) for sample in samples if sample.name == "orders_total"] == [
        ({"application_id": "app", "exported_worker": "ann", "worker": worker}, 2) for worker in "01"
    ]
    assert [sample.value for sample in samples if sample.name == "tailrace_ready"] == [0]


def test_a_users_broken_collector_does_not_break_the_scrape(registry, caplog):
    prometheus_client.Gauge("fine", "Fine.", registry=registry)
    prometheus_client.Gauge("broken", "Broken.", registry=registry).set_function(lambda: 1 / 0)
    assert [family.name for family in collect_user_metrics()] == ["fine"]
    assert "ZeroDivisionError" in caplog.text


def test_the_manual_lists_every_metric_with_its_labels():
    manual = (Path(__file__).parents[3] / "docs/metrics.md").read_text()
    listed = {
        name: tuple(re.findall(r"\w+", labels)) for name, labels in re.findall(r"\| `(tailrace_\w+)` \|(.*?)\|", manual)
    }
    assert listed == {metric.name: metric.labels for metric in METRICS}
