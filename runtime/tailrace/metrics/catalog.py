"""Every metric that an app's pod exports. Names and labels are a contract with people's dashboards and alerts.

Each series also has the label `application_id`. Prometheus adds `namespace` and `pod`. A figure that is unknown has no
series, rather than a 0.
"""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str


def _metric(name: str, labels: str, help: str, *, histogram: bool = False) -> Metric:
    if histogram:
        return Metric(f"tailrace_{name}", "histogram", tuple(labels.split()), help)
    return Metric(f"tailrace_{name}", "counter" if name.endswith("_total") else "gauge", tuple(labels.split()), help)


_STORE = "store task role"

METRICS = (
    # The pod
    _metric("info", "version revision fingerprint", "Always 1; the labels say what the pod runs."),
    _metric("ready", "", "1 if /readyz succeeds."),
    _metric("state", "state", "1 for the pod's state, 0 for the others."),
    _metric("problems", "reason severity", "Problems that the pod reports now."),
    _metric("start_time_seconds", "", "When the pod's supervisor started, since the epoch."),
    _metric("disk_capacity_bytes", "", "Size of the volume that holds the state directory."),
    _metric("disk_available_bytes", "", "Free space on that volume."),
    # Workers, numbered from 0 within the pod
    _metric("worker_restarts_total", "worker", "Times that the worker's process died and was started again."),
    _metric("worker_busy_seconds_total", "worker", "Time processing and committing; its rate is the busy fraction."),
    _metric("worker_cpu_seconds_total", "worker", "CPU time of the worker's process."),
    _metric("worker_memory_bytes", "worker", "Resident memory of the worker's process."),
    _metric("worker_memory_use_bytes", "worker use", "That memory, by what it is used for."),
    _metric("records_in_total", "worker topic", "Input records processed and committed."),
    _metric("records_out_total", "worker topic", "Records written and committed."),
    _metric("records_dropped_total", "worker reason", "Records dropped, skipped or sent to a dead-letter topic."),
    _metric("step_records_dropped_total", "worker step reason", "Records dropped, by the step that did it."),
    _metric("step_records_timed_total", "worker step", "Records that a step judged by their time, late or not."),
    _metric("join_unmatched_total", "worker step", "Records for which an inner join with a table found no row."),
    _metric("errors_total", "worker kind", "Errors, whether or not they stopped a task."),
    _metric("commits_total", "worker", "Commits that moved an input offset."),
    _metric("aborts_total", "worker", "Transactions aborted."),
    _metric("commit_latency_seconds", "worker", "Time that a commit takes.", histogram=True),
    _metric("end_to_end_latency_seconds", "worker", "A sampled record's timestamp to its commit.", histogram=True),
    _metric("handovers_total", "worker kind", "Active tasks gained, released in good order, or lost."),
    _metric("restored_records_total", "worker", "Changelog records applied, for standbys too."),
    # Tasks
    _metric("application_tasks", "", "Active tasks that the whole application should have."),
    _metric("tasks", "role state", "Tasks in this pod; every pair of labels is always present."),
    _metric("lag_records", "task topic partition", "Offsets between an active task and the end of its input."),
    _metric("lag_seconds", "task topic partition", "Age of the record that the task is at; 0 with no lag."),
    _metric("event_time_lag_seconds", "task", "From an active task's stream time to now; 0 with no lag."),
    _metric("waiting_seconds", "task topic awaited reason", "Since a task that waits for another last took a record."),
    _metric("step_seconds_total", "task step", "Time in a step itself, estimated by sampling where the worker is."),
    _metric("restoration_done_records", "task role", "Changelog offsets read by a restoration under way."),
    _metric("restoration_remaining_records", "task role", "Changelog offsets that it has left."),
    _metric("restoration_records_per_second", "task role", "Its pace."),
    _metric("restoration_remaining_seconds", "task role", "Its time left, at that pace."),
    _metric("standby_lag_records", "task role", "Changelog offsets between a standby or warm-up and the end."),
    # Stores; a global store has the task and role "global"
    _metric("store_entries", _STORE, "Entries in the store; an estimate above 20,000."),
    _metric("store_bytes", _STORE, "Size of the store."),
    _metric("store_cache_hits_total", _STORE, "Reads answered by the cache of decoded values."),
    _metric("store_cache_misses_total", _STORE, "Reads that went to the store."),
    _metric("rocksdb_memtable_bytes", _STORE, "RocksDB's cur-size-all-mem-tables."),
    _metric("rocksdb_sst_bytes", _STORE, "RocksDB's total-sst-files-size."),
    _metric("rocksdb_block_cache_bytes", _STORE, "RocksDB's block-cache-usage; a worker's stores share one cache."),
    _metric("rocksdb_table_readers_bytes", _STORE, "RocksDB's estimate-table-readers-mem."),
    _metric("rocksdb_pending_compaction_bytes", _STORE, "RocksDB's estimate-pending-compaction-bytes."),
    _metric("rocksdb_running_compactions", _STORE, "RocksDB's num-running-compactions."),
    _metric("rocksdb_write_stopped", _STORE, "RocksDB's is-write-stopped."),
    _metric("rocksdb_background_errors", _STORE, "RocksDB's background-errors."),
    # Interactive queries
    _metric("queries_total", "code", "Queries answered to clients, by HTTP status."),
    _metric("query_latency_seconds", "", "Time that they took.", histogram=True),
)

ROCKSDB_PROPERTIES = {
    "cur-size-all-mem-tables": "tailrace_rocksdb_memtable_bytes",
    "total-sst-files-size": "tailrace_rocksdb_sst_bytes",
    "block-cache-usage": "tailrace_rocksdb_block_cache_bytes",
    "estimate-table-readers-mem": "tailrace_rocksdb_table_readers_bytes",
    "estimate-pending-compaction-bytes": "tailrace_rocksdb_pending_compaction_bytes",
    "num-running-compactions": "tailrace_rocksdb_running_compactions",
    "is-write-stopped": "tailrace_rocksdb_write_stopped",
    "background-errors": "tailrace_rocksdb_background_errors",
}
