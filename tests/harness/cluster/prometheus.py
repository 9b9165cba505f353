"""A real Prometheus, configured from the chart's PodMonitors and rules as the Prometheus operator would do it."""

import contextlib
import json
import re
import time
from urllib.parse import urlencode

import yaml

from tailrace.dev.ports import free_port
from tests.harness.cluster import programs
from tests.harness.cluster.installation import OPERATOR_NAMESPACE, RELEASE
from tests.harness.cluster.streamapp import eventually, fetch
from tests.harness.cluster.tether import tethered
from tests.harness.dashboards import CHART

_META = "__meta_kubernetes_"


class Prometheus:
    def __init__(self, url):
        self.url = url
        self.started = time.time()

    def ask(self, route, **parameters):
        return json.loads(fetch(f"{self.url}/api/v1/{route}?{urlencode(parameters)}"))["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.ask("query", query=query)["result"]]

    def history(self, query):
        """The labels of each series that has had a number for a value at some time since Prometheus started."""
        found = self.ask("query_range", query=query, start=self.started, end=time.time(), step=1)["result"]
        return [series["metric"] for series in found if any(value != "NaN" for _, value in series["values"])]


@contextlib.contextmanager
def prometheus(cluster, directory):
    values = "monitoring.podMonitor.enabled=true,monitoring.podMonitor.interval=1s,monitoring.alerts.enabled=true"
    rendered = cluster.helm("template", RELEASE, CHART, f"--namespace={OPERATOR_NAMESPACE}", f"--set={values}")
    objects = [each for each in yaml.safe_load_all(rendered) if each is not None]
    (rules,) = (each["spec"] for each in objects if each["kind"] == "PrometheusRule")
    jobs = [_scrape_job(each, cluster.kubeconfig) for each in objects if each["kind"] == "PodMonitor"]
    settings = {"global": {"evaluation_interval": "2s"}, "rule_files": ["rules.yaml"], "scrape_configs": jobs}
    (directory / "rules.yaml").write_text(yaml.safe_dump(rules))
    (directory / "prometheus.yaml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{free_port()}"
    with tethered(
        programs.prometheus(),
        f"--config.file={directory}/prometheus.yaml",
        f"--storage.tsdb.path={directory}/data",
        f"--web.listen-address={address}",
        log=directory / "prometheus.log",
        env=cluster.environment,
    ):
        eventually(lambda: fetch(f"http://{address}/-/ready"), f"Prometheus to start; see {directory}/prometheus.log")
        yield Prometheus(f"http://{address}")


def _scrape_job(monitor, kubeconfig):
    spec, namespace = monitor["spec"], monitor["metadata"]["namespace"]
    (endpoint,) = spec["podMetricsEndpoints"]
    chosen = spec.get("namespaceSelector", {})
    namespaces = [] if chosen.get("any") else chosen.get("matchNames", [namespace])
    wanted = {f"pod_label_{re.sub(r'[^A-Za-z0-9]', '_', k)}": v for k, v in spec["selector"]["matchLabels"].items()}
    wanted["pod_container_port_name"] = endpoint["port"]
    return {
        "job_name": f"{namespace}/{monitor['metadata']['name']}",
        "scrape_interval": endpoint["interval"],
        "honor_labels": endpoint.get("honorLabels", False),
        "kubernetes_sd_configs": [
            {"role": "pod", "kubeconfig_file": str(kubeconfig), "namespaces": {"names": namespaces}}
        ],
        "relabel_configs": [
            *({"action": "keep", "source_labels": [_META + label], "regex": value} for label, value in wanted.items()),
            {"source_labels": [f"{_META}namespace"], "target_label": "namespace"},
            {"source_labels": [f"{_META}pod_name"], "target_label": "pod"},
            *(
                {"action": each["action"], "source_labels": each["sourceLabels"], "target_label": each["targetLabel"]}
                for each in endpoint.get("relabelings", [])
            ),
        ],
    }
