"""The pod template of an app. It passes the `restricted` Pod Security level."""

import copy

from tailrace.errors import ConfigError
from tailrace.spec.app import StreamApp
from tailrace.spec.properties import ALLOW_STATE_LOSS, CREDENTIALS_DIRECTORY, credentials
from tailrace_operator import names
from tailrace_operator.names import Object
from tailrace_operator.objects import scratch
from tailrace_operator.objects.merge import merge
from tailrace_operator.objects.source import COMMAND_WITH_REQUIREMENTS, Code, add_installer

PROPERTIES_FILE = "app.properties"
CONFIG_PATH = f"/etc/tailrace/config/{PROPERTIES_FILE}"
GRACE_SECONDS = 120

_SOURCE_DIRECTORY = "/etc/tailrace/source"
_TOKEN_DIRECTORY = "/etc/tailrace/token"
_QUERY_TOKEN_DIRECTORY = "/etc/tailrace/query-token"
_USER = 65532
_AS_IN_A_POD = ("nodeSelector", "tolerations", "affinity", "serviceAccountName", "priorityClassName")


def pod_template(app: StreamApp, revision: str, default_image: str, code: Code | None) -> Object:
    """Raises ConfigError if `spec.podTemplate` cannot be merged."""
    name = app.metadata.name
    volumes = _volumes(app, revision, code)
    container = _container(app, revision, default_image)
    container["volumeMounts"] = [
        {"name": names.STATE_VOLUME, "mountPath": names.STATE_DIRECTORY},
        *({"name": volume["name"], "mountPath": path} for path, volume in volumes.items()),
    ]
    if code is not None:
        container["workingDir"] = _SOURCE_DIRECTORY
    if code is not None and code.requirements is not None:
        container["command"] = list(COMMAND_WITH_REQUIREMENTS)
    built = {
        "metadata": {
            "labels": dict(app.spec.pod_labels),
            "annotations": {"kubectl.kubernetes.io/default-container": names.CONTAINER, **app.spec.pod_annotations},
        },
        "spec": {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _USER,
                "runAsGroup": _USER,
                "fsGroup": _USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            **{field: value for field, value in app.spec.as_written().items() if field in _AS_IN_A_POD and value},
            "topologySpreadConstraints": _spread(app),
            "containers": [container],
            "volumes": list(volumes.values()),
        },
    }
    template: Object = merge(built, app.spec.pod_template or {}, "spec.podTemplate")
    try:
        template["metadata"]["labels"] |= {**names.labels(name), names.REVISION_LABEL: revision}
        _ = template["metadata"]["annotations"], template["spec"]["volumes"], app_container(template)["args"]
    except KeyError as error:
        raise ConfigError(f"spec.podTemplate may not remove {error.args[0]}") from None
    if code is not None and code.requirements is not None:
        add_installer(template, app_container(template), code)
    scratch.move_to_state_volume(template, app.spec.pod_template or {})
    return template


def app_container(template: Object) -> Object:
    container: Object = next(each for each in template["spec"]["containers"] if each["name"] == names.CONTAINER)
    return container


def allowing_state_loss(template: Object) -> Object:
    """The permission is no part of a revision, so that granting it restarts nothing and a rollback can omit it."""
    allowing = copy.deepcopy(template)
    allowing["metadata"]["annotations"][names.STATE_LOSS_ANNOTATION] = "true"
    app_container(allowing)["args"] += ["--config", f"{ALLOW_STATE_LOSS}=true"]
    return allowing


def _spread(app: StreamApp) -> list[Object]:
    """To Kubernetes, a constraint with no selector counts no pods, and so would spread nothing."""
    constraints = [each.as_written() for each in app.spec.topology_spread_constraints] or [
        {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
        for key in ("topology.kubernetes.io/zone", "kubernetes.io/hostname")
    ]
    return [{"labelSelector": {"matchLabels": names.labels(app.metadata.name)}, **each} for each in constraints]


def _container(app: StreamApp, revision: str, default_image: str) -> Object:
    spec = app.spec
    fields = {
        "TAILRACE_POD": "metadata.name",
        "TAILRACE_POD_IP": "status.podIP",
        "TAILRACE_NODE": "spec.nodeName",
        "TAILRACE_ZONE": "metadata.labels['topology.kubernetes.io/zone']",
    }
    values = {
        "TAILRACE_REVISION": revision,
        "TAILRACE_TOKEN_FILE": f"{_TOKEN_DIRECTORY}/token",
        "TAILRACE_QUERY_TOKEN_FILE": f"{_QUERY_TOKEN_DIRECTORY}/token",
    }
    environment = [
        *({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items()),
        *({"name": name, "value": value} for name, value in values.items()),
    ]
    return {
        "name": names.CONTAINER,
        "image": spec.image or default_image,
        "command": ["tailrace"],
        "args": [
            *("run", spec.topology, "--config-file", CONFIG_PATH),
            *("--state-dir", names.STATE_DIRECTORY, "--listen", f"0.0.0.0:{names.PORT}"),
        ],
        "env": merge(environment, [variable.as_written() for variable in spec.env], "spec.env"),
        "envFrom": spec.env_from,
        "ports": [{"name": "http", "containerPort": names.PORT, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}}
        if spec.resources is None
        else spec.resources.as_written(),
        "startupProbe": _probe("/healthz", period=1, failures=300),
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "readinessProbe": _probe("/readyz", period=2, failures=3),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _probe(path: str, *, period: int, failures: int) -> Object:
    return {
        "httpGet": {"path": path, "port": "http"},
        "periodSeconds": period,
        "failureThreshold": failures,
        "timeoutSeconds": 5,
    }


def _volumes(app: StreamApp, revision: str, code: Code | None) -> dict[str, Object]:
    """Each volume but the claim's, by where it is mounted."""
    name = app.metadata.name
    volumes: dict[str, Object] = {
        "/etc/tailrace/config": {"name": "config", "configMap": {"name": names.revision_config_map(name, revision)}},
        _TOKEN_DIRECTORY: {"name": "token", "secret": {"secretName": names.token_secret(name)}},
        # Optional, since an app can do its work without other services' queries.
        _QUERY_TOKEN_DIRECTORY: {
            "name": names.QUERY_TOKEN_VOLUME,
            "secret": {"secretName": names.query_token_secret(name), "optional": True},
        },
        "/tmp": scratch.EMPTY_DIR,
    }
    if code is not None:
        volumes[_SOURCE_DIRECTORY] = code.volume()
    if secrets := [
        {"secret": {"name": each.secret, "items": [{"key": each.key, "path": each.file}]}}
        for each in credentials(app.spec)
    ]:
        volumes[CREDENTIALS_DIRECTORY] = {"name": "credentials", "projected": {"sources": secrets}}
    return volumes
