"""Every kind, name and label that the operator uses. Running clusters depend on them, so they never change."""

import hashlib
import json
import re
from enum import Enum
from typing import Any

from tailrace.spec.app import API_VERSION, GROUP

Object = dict[str, Any]
"""A Kubernetes object, or a part of one, as JSON."""

MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
COMPONENT_LABEL = "app.kubernetes.io/component"
APP_LABEL = f"{GROUP}/app"
REVISION_LABEL = f"{GROUP}/revision"
SOURCE_LABEL = f"{GROUP}/source-of"
MANAGED = f"{MANAGED_BY_LABEL}=tailrace"

DIGEST_ANNOTATION = f"{GROUP}/digest"
STATE_LOSS_ANNOTATION = f"{GROUP}/allow-state-loss"
RESET_ANNOTATION = f"{GROUP}/reset"
TRIAL_ANNOTATION = f"{GROUP}/trial"
REQUIREMENTS_ANNOTATION = f"{GROUP}/requirements"
PROPERTIES_ANNOTATION = f"{GROUP}/properties"
FIELD_MANAGER = "tailrace"
FINALIZER = f"{GROUP}/clean-up"

CONTAINER = "app"
INSTALLER = "install-requirements"
PORT = 8080
STATE_VOLUME = "state"
QUERY_TOKEN_VOLUME = "tailrace-query-token"
STATE_DIRECTORY = "/var/lib/tailrace"


class Kind(Enum):
    STREAM_APP = (API_VERSION, "StreamApp")
    STATEFUL_SET = ("apps/v1", "StatefulSet")
    SERVICE = ("v1", "Service")
    CONFIG_MAP = ("v1", "ConfigMap")
    BUDGET = ("policy/v1", "PodDisruptionBudget")
    JOB = ("batch/v1", "Job")
    POD = ("v1", "Pod")
    CLAIM = ("v1", "PersistentVolumeClaim")
    SECRET = ("v1", "Secret")
    EVENT = ("v1", "Event")
    LEASE = ("coordination.k8s.io/v1", "Lease")

    def __init__(self, api_version: str, title: str) -> None:
        self.api_version = api_version
        self.title = title
        self.plural = f"{title.lower()}s"

    @classmethod
    def of(cls, body: Object) -> "Kind":
        return next(kind for kind in cls if kind.title == body["kind"])

    def header(self) -> Object:
        return {"apiVersion": self.api_version, "kind": self.title}


def labels(app: str, component: str = "app") -> dict[str, str]:
    """An object's labels, and the pods' selector. The StreamApp's own are not copied: Argo CD would prune claims."""
    return {MANAGED_BY_LABEL: "tailrace", COMPONENT_LABEL: component, APP_LABEL: app}


def selector(app: str) -> str:
    return ",".join(f"{name}={value}" for name, value in labels(app).items())


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:10]


def revision_config_map(app: str, revision: str) -> str:
    return f"{app}-{revision}"


def source_config_map(app: str, files: Object) -> str:
    return f"{app}-source-{digest(files)}"


def is_source(app: str, config_map: str) -> bool:
    return config_map.startswith(f"{app}-source-")


def token_secret(app: str) -> str:
    return f"{app}-token"


def query_token_secret(app: str) -> str:
    """No app's name has a dot. With a dash, this would be the name of the admin token of the app `<app>-query`."""
    return f"{app}.query-token"


def query_service(app: str) -> str:
    return f"{app}-queries"


def job(app: str, purpose: str, *identity: Any) -> str:
    """A Job's name becomes a label, so it has at most 63 characters."""
    return f"{app[:40].rstrip('-')}-{purpose}-{digest(app, *identity)}"


def pod_ordinal(app: str, pod: str) -> int | None:
    match = re.fullmatch(f"{re.escape(app)}-([0-9]+)", pod)
    return None if match is None else int(match[1])


def claim_ordinal(app: str, claim: str) -> int | None:
    return pod_ordinal(f"{STATE_VOLUME}-{app}", claim)


def controller_of(body: Object) -> Object | None:
    return next((owner for owner in body["metadata"].get("ownerReferences", []) if owner.get("controller")), None)
