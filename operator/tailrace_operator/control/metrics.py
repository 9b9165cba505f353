"""The operator's metrics. An app's figures are read from its stored status, so that both always agree."""

import contextlib
from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrace_operator.control.cache import AppKey
from tailrace_operator.names import Object
from tailrace_operator.plan.views import StoredApp
from tailrace_operator.status import AppStatus

_APP = ("namespace", "streamapp")
_RESULTS = ("success", "error")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.leader = Gauge("tailrace_operator_leader", "1 on the replica that holds the Lease.", registry=registry)
        self.queue_depth = Gauge("tailrace_operator_queue_depth", "StreamApps waiting for a pass.", registry=registry)
        self._duration = Histogram(
            "tailrace_operator_reconcile_duration_seconds", "Time for one pass over one StreamApp.", registry=registry
        )
        self._requests = Counter(
            "tailrace_operator_api_requests",
            "Requests to the API server, watches aside. Code 0 is no answer.",
            ("method", "code"),
            registry=registry,
        )
        self._reconciles = Counter(
            "tailrace_streamapp_reconciles", "Passes over a StreamApp.", (*_APP, "result"), registry=registry
        )

    def report_on(self, apps: Mapping[AppKey, Object]) -> None:
        self.registry.register(_Apps(apps))

    def requested(self, method: str, code: int) -> None:
        self._requests.labels(method, code).inc()

    def reconciled(self, key: AppKey, result: str, seconds: float) -> None:
        self._duration.observe(seconds)
        for each in _RESULTS:  # both from the start, so that the first error shows in a rate
            self._reconciles.labels(*key, each).inc(each == result)

    def forget(self, key: AppKey) -> None:
        for result in _RESULTS:
            with contextlib.suppress(KeyError):
                self._reconciles.remove(*key, result)


class _Apps(Collector):
    def __init__(self, apps: Mapping[AppKey, Object]) -> None:
        self._apps = apps

    def collect(self) -> Iterable[Metric]:
        def family(name: str, description: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"tailrace_streamapp_{name}", description, labels=(*_APP, *labels))

        conditions = family("condition", "1 if the condition is true, 0 if not.", "condition", "reason")
        degraded = family("degraded", "1 for each reason for which the app is degraded now.", "reason")
        lag = family("lag_records", "Input records not yet processed. Absent while unknown.")
        restoring = family("restoration_remaining_records", "Changelog records still to restore. Absent while unknown.")
        replicas = family("replicas", "Pods that are desired, ready and updated.", "state")
        for key, resource in self._apps.items():
            status = AppStatus.of(resource)
            for condition in status.conditions:
                conditions.add_metric((*key, condition.type, condition.reason), condition.status == "True")
            for reason in status.degraded_reasons or ():
                degraded.add_metric((*key, reason), 1)
            if status.lag is not None:
                lag.add_metric(key, status.lag)
            if status.restoration is None and status.lag is not None:
                restoring.add_metric(key, 0)
            elif status.restoration is not None and status.restoration.remaining_records is not None:
                restoring.add_metric(key, status.restoration.remaining_records)
            desired = 0 if StoredApp(resource).is_suspended else status.desired_replicas
            counts = {"desired": desired, "ready": status.ready_replicas, "updated": status.updated_replicas}
            for state, count in counts.items():
                if count is not None:
                    replicas.add_metric((*key, state), count)
        return conditions, degraded, lag, restoring, replicas
