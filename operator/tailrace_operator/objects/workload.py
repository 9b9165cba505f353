"""The StatefulSet, and the objects that stand beside it."""

from tailrace.spec.app import StreamApp
from tailrace_operator import names
from tailrace_operator.names import Kind, Object


def stateful_set(name: str, template: Object, claim: Object, replicas: int) -> Object:
    return {
        **Kind.STATEFUL_SET.header(),
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "serviceName": name,
            # Kubernetes' own rolling update either wedges on a bad revision, or takes a pod while another is down.
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": names.labels(name)},
            "template": template,
            "volumeClaimTemplates": [{"metadata": {"name": names.STATE_VOLUME}, "spec": claim}],
        },
    }


def claim_spec(app: StreamApp, size: str) -> Object:
    storage_class = app.spec.storage.storage_class_name
    return {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
        **({} if storage_class is None else {"storageClassName": storage_class}),
    }


def service(name: str) -> Object:
    """The headless one, which gives each pod its name in DNS."""
    return _service(name, name, {"clusterIP": "None"})


def query_service(name: str) -> Object:
    """One address for all the ready pods, any of which can answer any query."""
    return _service(names.query_service(name), name, {"type": "ClusterIP"})


def _service(name: str, app: str, addressing: Object) -> Object:
    return {
        **Kind.SERVICE.header(),
        "metadata": {"name": name},
        "spec": {
            **addressing,
            "selector": names.labels(app),
            "ports": [{"name": "http", "port": names.PORT, "targetPort": "http", "protocol": "TCP"}],
        },
    }


def disruption_budget(name: str) -> Object:
    return {
        **Kind.BUDGET.header(),
        "metadata": {"name": name},
        "spec": {
            "maxUnavailable": 1,  # never minAvailable, which would block a drain for ever where there is one pod
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
            "selector": {"matchLabels": names.labels(name)},
        },
    }


def labelled(body: Object, resource: Object, component: str = "app") -> Object:
    parent, metadata = resource["metadata"], body["metadata"]
    labels = names.labels(parent["name"], component)
    return {**body, "metadata": {**metadata, "namespace": parent["namespace"], "labels": labels}}


def owned(body: Object, resource: Object, component: str = "app") -> Object:
    """The object as a child of this StreamApp. Its digest shows when a field has been dropped from it."""
    child, parent = labelled(body, resource, component), resource["metadata"]
    owner = {"name": parent["name"], "uid": parent["uid"], "controller": True, "blockOwnerDeletion": True}
    child["metadata"] |= {
        "annotations": {**body["metadata"].get("annotations", {}), names.DIGEST_ANNOTATION: names.digest(body)},
        "ownerReferences": [{**Kind.STREAM_APP.header(), **owner}],
    }
    return child
