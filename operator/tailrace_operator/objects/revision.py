"""A revision: all that a pod is started with, under a name that only a change to its StreamApp can change.

The name is a hash of what the author wrote, never of what the operator builds from it. What is built is kept in an
immutable ConfigMap and read back from there. So a new operator restarts nothing, and a rollback gets exactly what ran.
"""

import json
from dataclasses import dataclass

from tailrace.config import write_properties
from tailrace.spec.app import StreamApp
from tailrace.spec.properties import ALLOW_STATE_LOSS, app_properties
from tailrace_operator import names
from tailrace_operator.names import Kind, Object
from tailrace_operator.objects.pod import PROPERTIES_FILE, app_container, pod_template
from tailrace_operator.objects.source import Code

_TEMPLATE_FILE = "pod-template.v1.json"
_SECONDS_TO_EXIT = 10  # of the grace period, kept for the last commit after the hand-over
_RESTARTS_NOTHING = {
    *("replicas", "autoscaling", "suspend", "storage", "disruptionBudget"),
    *("upgrade", "reset", "deletionPolicy", "restartNonce"),
}
_CONNECTION_PROPERTIES = ("bootstrap.", "security.", "ssl.", "sasl.")
_NETWORK_FIELDS = ("serviceAccountName", "dnsPolicy", "dnsConfig", "hostAliases", "hostNetwork")
_PLACEMENT_FIELDS = (
    *("nodeName", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"),
    *("priorityClassName", "runtimeClassName", "schedulerName", "resources"),
)


@dataclass(frozen=True)
class Revision:
    name: str
    template: Object
    properties: str

    @classmethod
    def build(cls, app: StreamApp, name: str, default_image: str, code: Code | None) -> "Revision":
        template = pod_template(app, name, default_image, code)
        properties = app_properties(app)
        properties.pop(ALLOW_STATE_LOSS, None)
        if isinstance(grace := template["spec"].get("terminationGracePeriodSeconds", 30), int):
            properties.setdefault("tailrace.drain.timeout.ms", str(max(grace - _SECONDS_TO_EXIT, 1) * 1000))
        return cls(name, template, write_properties(properties))

    @classmethod
    def read(cls, name: str, config_map: Object) -> "Revision":
        return cls(name, json.loads(config_map["data"][_TEMPLATE_FILE]), config_map["data"][PROPERTIES_FILE])

    def config_map(self, app: str) -> Object:
        files = {PROPERTIES_FILE: self.properties, _TEMPLATE_FILE: json.dumps(self.template)}
        return immutable_config_map(names.revision_config_map(app, self.name), {"data": files})

    @property
    def image(self) -> str:
        containers = self.template["spec"]["containers"]
        return next(str(each.get("image")) for each in containers if each["name"] == names.CONTAINER)

    @property
    def requirements(self) -> str | None:
        """A digest of what its pods install, if they install anything."""
        digest: str | None = self.template["metadata"]["annotations"].get(names.REQUIREMENTS_ANNOTATION)
        return digest

    @property
    def connection(self) -> object:
        """What decides where a pod looks for Kafka, and whether it is let in. A NetworkPolicy goes by labels."""
        spec, container = self.template["spec"], app_container(self.template)
        return (
            [line for line in self.properties.splitlines() if line.startswith(_CONNECTION_PROPERTIES)],
            [each for each in container.get("env", []) if not str(each["name"]).startswith("TAILRACE_")],
            container.get("envFrom"),
            [volume for volume in spec["volumes"] if volume["name"] == "credentials"],
            self.template["metadata"]["labels"] | {names.REVISION_LABEL: None},
            [spec.get(field) for field in _NETWORK_FIELDS],
        )

    @property
    def placement(self) -> object:
        """What decides which nodes can take a pod."""
        spec = self.template["spec"]
        return [spec.get(field) for field in _PLACEMENT_FIELDS], [each.get("resources") for each in spec["containers"]]

    @property
    def config_maps(self) -> set[str]:
        """The names of those that its pods mount."""
        sources = (volume.get("configMap") for volume in self.template["spec"]["volumes"])
        # Any other form is a slip in `podTemplate`, which the API server explains.
        return {str(source.get("name")) for source in sources if isinstance(source, dict)}


def revision_name(app: StreamApp, source: str | None, restart_nonce: str | None) -> str:
    written = {
        field: value
        for field, value in app.spec.as_written().items()
        if field not in _RESTARTS_NOTHING and value not in ([], {})
    }
    return names.digest(written, source, restart_nonce)


def immutable_config_map(name: str, files: Object) -> Object:
    return {**Kind.CONFIG_MAP.header(), "metadata": {"name": name}, "immutable": True, **files}
