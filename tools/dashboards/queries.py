"""Pieces of PromQL that several dashboards use."""

from typing import NamedTuple

from tools.dashboards.panels import Colours, Words

LAG_SECONDS: Colours = {None: "green", 30: "orange", 300: "red"}
DISK_USED: Colours = {None: "green", 0.75: "orange", 0.9: "red"}
HEALTH: Words = {
    0: ("Healthy", "green"),
    1: ("Progressing", "blue"),
    2: ("Not ready", "orange"),
    3: ("Degraded", "red"),
    4: ("Paused", "purple"),
}

BY_APP = "by (namespace, streamapp)"
RECORD_RATE = "si:rec/s"  # 12 krec/s
ACTIVE = 'role="active"'
RESTORING = 'state="restoring"'


class Scope(NamedTuple):
    """The series that a dashboard's variables select."""

    matchers: str

    def series(self, metric: str, *matchers: str) -> str:
        return f"tailrace_{metric}{{{', '.join([self.matchers, *matchers])}}}"

    def rate(self, metric: str, *matchers: str) -> str:
        return f"rate({self.series(metric, *matchers)}[$__rate_interval])"

    def quantile(self, fraction: float, histogram: str) -> str:
        return f"histogram_quantile({fraction}, sum by (le) ({self.rate(f'{histogram}_bucket')}))"

    def quantiles(self, histogram: str) -> dict[str, str]:
        return {"median": self.quantile(0.5, histogram), "p99": self.quantile(0.99, histogram)}

    def condition(self, name: str, *matchers: str) -> str:
        """1 or 0 for each app. While the lead passes from one operator pod to another, both have a series."""
        selected = self.series("streamapp_condition", f'condition="{name}"', *matchers)
        return f"max by (namespace, streamapp) ({selected})"

    def health(self) -> str:
        """Each app's worst condition, as a key of HEALTH."""
        paused = self.condition("Ready", 'reason="Paused"')
        return (
            f"3 * ({self.condition('Degraded')} == 1) or 4 + {paused} or ({self.condition('Progressing')} == 1)"
            f" or 2 * (1 - {self.condition('Ready')})"
        )

    def of_every_task(self, aggregation: str, metric: str) -> str:
        """For each app, unless a task does not say: what the pods that are left add up to is not the app's figure.

        Two pods may give a task's figure for a moment, while it moves between them.
        """
        inputs = f"max by (namespace, streamapp, task, topic, partition) ({self.series(metric)})"
        known = f"count {BY_APP} (count by (namespace, streamapp, task) ({self.series(metric)}))"
        return f"({aggregation} {BY_APP} ({inputs}) and {known} >= max {BY_APP} ({self.series('application_tasks')}))"

    def lag(self) -> str:
        return self.of_every_task("sum", "lag_records")

    def behind(self) -> str:
        return self.of_every_task("max", "lag_seconds")

    def pods(self, state: str) -> str:
        return self.series("streamapp_replicas", f'state="{state}"')

    def disk_used(self) -> str:
        return f"1 - {self.series('disk_available_bytes')} / {self.series('disk_capacity_bytes')}"


ONE_APP = Scope('namespace="$namespace", streamapp="$streamapp"')
ALL_APPS = Scope('namespace=~"$namespace", streamapp!=""')
