"""Finds two StreamApps that claim one application id on one Kafka.

This sees only one cluster and only equal addresses. The app's plan, which names its owner, catches the rest.
"""

from collections.abc import Iterable

from tailrace_operator.names import Object


def prior_claim(resource: Object, others: Iterable[Object]) -> str | None:
    """The `namespace/name` of a StreamApp that had this one's application id first."""
    ours = _application_id(resource)
    for other in others:
        if _application_id(other) == ours and _rank(other) < _rank(resource) and _brokers(other) & _brokers(resource):
            return f"{other['metadata']['namespace']}/{other['metadata']['name']}"
    return None


def _application_id(resource: Object) -> str:
    metadata = resource["metadata"]
    return str(resource["spec"].get("applicationId") or f"{metadata['namespace']}.{metadata['name']}")


def _rank(resource: Object) -> tuple[bool, str, str]:
    """One that has been started comes first, then the older."""
    metadata = resource["metadata"]
    return "revision" not in resource.get("status", {}), metadata["creationTimestamp"], metadata["uid"]


def _brokers(resource: Object) -> set[tuple[str, str]]:
    """A Service's name in its shortest full form, since `kafka` is another broker in each namespace."""
    brokers = set()
    for server in resource["spec"]["kafka"]["bootstrapServers"].lower().replace(",", " ").split():
        address = server.rpartition("://")[2]
        host, _, port = address.rpartition(":") if ":" in address else (address, "", "9092")
        host = host.rstrip(".").removesuffix(".cluster.local").removesuffix(".svc")
        brokers.add((host if "." in host or ":" in host else f"{host}.{resource['metadata']['namespace']}", port))
    return brokers
