"""Finds two StreamApps that claim one application id on one Kafka.

This sees only one cluster and only equal addresses. The app's plan, which names its owner, catches the rest.
"""

from collections.abc import Iterable
from datetime import datetime

from tailrace_operator.names import Object
from tailrace_operator.plan.views import StoredApp


def prior_claim(resource: Object, others: Iterable[Object]) -> str | None:
    """The `namespace/name` of a StreamApp that had this one's application id first."""
    app = StoredApp(resource)
    ours = app.application_id
    for other in map(StoredApp, others):
        if other.application_id == ours and _rank(other) < _rank(app) and _brokers(other) & _brokers(app):
            return f"{other.namespace}/{other.name}"
    return None


def _rank(app: StoredApp) -> tuple[bool, datetime, str]:
    """One that has been started comes first, then the older."""
    return not app.has_started, app.created, app.uid


def _brokers(app: StoredApp) -> set[tuple[str, str]]:
    """A Service's name in its shortest full form, since `kafka` is another broker in each namespace."""
    brokers = set()
    for server in app.bootstrap_servers.lower().replace(",", " ").split():
        address = server.rpartition("://")[2]
        host, _, port = address.rpartition(":") if ":" in address else (address, "", "9092")
        host = host.rstrip(".").removesuffix(".cluster.local").removesuffix(".svc")
        brokers.add((host if "." in host or ":" in host else f"{host}.{app.namespace}", port))
    return brokers
