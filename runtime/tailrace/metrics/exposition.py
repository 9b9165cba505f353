"""A status document as Prometheus' text. It is worked out in the supervisor, so a scrape costs a worker one report."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from tailrace.metrics.catalog import METRICS, ROCKSDB_PROPERTIES
from tailrace.metrics.families import Family
from tailrace.spec.status import Histogram, PodStatus, Restoration, Role, State, Store, Task, TaskState, WorkerStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Figure = tuple[str, tuple[object, ...], float | Histogram | None]  # a name, its labels' values, and its value


def render(status: PodStatus, queries: Counter[int], query_latency: Histogram, others: Iterable[Family]) -> bytes:
    figures = itertools.chain(
        _pod(status),
        *(_worker(number, worker) for number, worker in enumerate(status.workers)),
        *map(_task, status.tasks),
        _global_stores(status.workers),
        (("tailrace_queries_total", (code,), count) for code, count in queries.items()),
        [("tailrace_query_latency_seconds", (), query_latency)],
    )
    registry = CollectorRegistry()
    registry.register(_Families([*_group(figures, status.application_id or ""), *others]))
    return generate_latest(registry)


def _pod(status: PodStatus) -> Iterator[_Figure]:
    fingerprint = "" if status.lock is None else status.lock.fingerprint
    yield "tailrace_info", (status.tailrace_version or "", status.revision or "", fingerprint), 1
    yield "tailrace_ready", (), status.ready
    yield "tailrace_start_time_seconds", (), None if status.started_at is None else status.started_at / 1000
    yield "tailrace_application_tasks", (), status.task_count
    for state in State:
        yield "tailrace_state", (state,), status.state == state
    for labels, count in Counter((problem.reason, problem.severity) for problem in status.problems).items():
        yield "tailrace_problems", labels, count
    tasks = Counter((task.role, task.state) for task in status.tasks)
    for pair in itertools.product(Role, TaskState):
        yield "tailrace_tasks", pair, tasks[pair]
    if status.disk is not None:
        yield "tailrace_disk_capacity_bytes", (), status.disk.capacity_bytes
        yield "tailrace_disk_available_bytes", (), status.disk.available_bytes


# These start at 0, since Prometheus sees no increase in a series' first sample.
_DROP_REASONS = ("late", "null_key", "skipped", "dead_letter")
_ERROR_KINDS = ("deserialization", "processing", "production", "commit")
_HANDOVER_KINDS = ("gained", "released", "lost")


def _worker(number: int, worker: WorkerStatus) -> Iterator[_Figure]:
    counters, labels = worker.counters, (number,)
    yield "tailrace_worker_restarts_total", labels, worker.restarts
    yield "tailrace_worker_busy_seconds_total", labels, counters.busy_seconds
    yield "tailrace_worker_cpu_seconds_total", labels, worker.cpu_seconds
    yield "tailrace_worker_memory_bytes", labels, worker.memory_bytes
    for use, size in ({} if worker.memory is None else asdict(worker.memory)).items():
        yield "tailrace_worker_memory_use_bytes", (number, use), size
    yield "tailrace_commits_total", labels, counters.commits
    yield "tailrace_aborts_total", labels, counters.aborts
    yield "tailrace_restored_records_total", labels, counters.restored_records
    yield "tailrace_commit_latency_seconds", labels, counters.commit_latency
    yield "tailrace_end_to_end_latency_seconds", labels, counters.end_to_end_latency
    inputs = [source.topic for task in worker.tasks for source in task.inputs]
    for name, expected, counts in (
        ("tailrace_records_in_total", inputs, counters.records_in),
        ("tailrace_records_out_total", (), counters.records_out),
        ("tailrace_records_dropped_total", _DROP_REASONS, counters.dropped),
        ("tailrace_errors_total", _ERROR_KINDS, counters.errors),
        ("tailrace_handovers_total", _HANDOVER_KINDS, counters.handovers),
    ):
        for label, count in (dict.fromkeys(expected, 0) | counts).items():
            yield name, (number, label), count
    for step, drops in counters.drops.items():
        can_be_late = drops.timed_records > 0
        yield "tailrace_step_records_timed_total", (number, step), drops.timed_records if can_be_late else None
        yield "tailrace_join_unmatched_total", (number, step), drops.unmatched or None
        for reason, count in (({"late": 0} if can_be_late else {}) | drops.by_reason).items():
            yield "tailrace_step_records_dropped_total", (number, step, reason), count


def _task(task: Task) -> Iterator[_Figure]:
    for source in task.inputs:
        yield "tailrace_lag_records", (task.id, source.topic, source.partition), source.lag
        yield "tailrace_lag_seconds", (task.id, source.topic, source.partition), source.lag_seconds
    yield "tailrace_event_time_lag_seconds", (task.id,), task.event_time_lag_seconds
    if (wait := task.waiting) is not None:
        yield "tailrace_waiting_seconds", (task.id, wait.topic, wait.task, wait.reason), wait.seconds
    for name, step in task.steps.items():
        yield "tailrace_step_seconds_total", (task.id, name), step.seconds
    labels = (task.id, task.role)
    yield "tailrace_standby_lag_records", labels, task.changelog_lag
    yield from _restoration(task.restoration, labels)
    for store in task.stores:
        yield from _store(store, task.id, task.role)


def _global_stores(workers: list[WorkerStatus]) -> Iterator[_Figure]:
    loading = (worker.global_restoration for worker in workers if worker.global_restoration is not None)
    yield from _restoration(Restoration.total(loading), ("global", "global"))
    for worker in workers[:1]:  # every worker has a whole copy, so the first stands for all
        for store in worker.global_stores:
            yield from _store(store, "global", "global")


def _restoration(restoration: Restoration | None, labels: tuple[str, str]) -> Iterator[_Figure]:
    if restoration is not None:
        yield "tailrace_restoration_done_records", labels, restoration.done
        yield "tailrace_restoration_remaining_records", labels, restoration.left
        yield "tailrace_restoration_records_per_second", labels, restoration.rate
        yield "tailrace_restoration_remaining_seconds", labels, restoration.seconds_left


def _store(store: Store, task: str, role: str) -> Iterator[_Figure]:
    labels = (store.name, task, role)
    yield "tailrace_store_entries", labels, store.entries
    yield "tailrace_store_bytes", labels, store.bytes
    yield "tailrace_store_cache_hits_total", labels, store.cache_hits
    yield "tailrace_store_cache_misses_total", labels, store.cache_misses
    for name, metric in ROCKSDB_PROPERTIES.items():
        yield metric, labels, store.rocksdb.get(name)


def _group(figures: Iterable[_Figure], application_id: str) -> Iterator[Family]:
    # Keyed by labels: while a task moves between two workers of a pod both may report it, and a scrape that holds a
    # series twice is refused.
    values: dict[str, dict[tuple[object, ...], float | Histogram]] = {metric.name: {} for metric in METRICS}
    for name, labels, value in figures:
        if value is not None:
            values[name][labels] = value
    for metric in METRICS:
        family = Family(metric.name.removesuffix("_total"), metric.help, metric.kind, [])
        for labels, value in values[metric.name].items():
            named = {"application_id": application_id, **dict(zip(metric.labels, map(str, labels), strict=True))}
            if isinstance(value, Histogram):
                for bound, count in zip(
                    (*map(float, value.bounds), "+Inf"), itertools.accumulate(value.counts), strict=True
                ):
                    family.samples.append((f"{metric.name}_bucket", named | {"le": str(bound)}, count))
                family.samples.append((f"{metric.name}_count", named, sum(value.counts)))
                family.samples.append((f"{metric.name}_sum", named, value.sum))
            else:
                family.samples.append((metric.name, named, value))
        if family.samples:
            yield family


class _Families(Collector):
    def __init__(self, families: list[Family]) -> None:
        self._families = families

    def collect(self) -> Iterator[Metric]:
        for family in self._families:
            metric = Metric(family.name, family.help, family.kind)
            for sample in family.samples:
                metric.add_sample(*sample)
            yield metric
