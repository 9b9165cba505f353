"""A user's own prometheus_client metrics, on their way from each worker to the pod's /metrics."""

import logging
import sys
from collections.abc import Iterable

from msgspec import Struct

log = logging.getLogger(__name__)

# Ours, and those that prometheus_client registers by itself, which ours replace.
_RESERVED = ("tailrace_", "python_gc_", "python_info", "process_")


class Family(Struct):
    name: str
    help: str
    kind: str
    samples: list[tuple[str, dict[str, str], float]]


def collect_user_metrics() -> list[Family]:
    """What this process's default registry holds."""
    if "prometheus_client" not in sys.modules:  # then there is none, and importing it would only cost memory
        return []
    from prometheus_client import REGISTRY

    families = []
    try:
        for metric in REGISTRY.collect():
            if not metric.name.startswith(_RESERVED):
                samples = [
                    (sample.name, {name: str(value) for name, value in sample.labels.items()}, float(sample.value))
                    for sample in metric.samples
                ]
                families.append(Family(metric.name, metric.documentation, metric.type, samples))
    except Exception:
        log.exception("A collector of the app's own raised, so it and those after it are missing from /metrics.")
    return families


def merge(by_worker: Iterable[tuple[int, list[Family]]], application_id: str) -> list[Family]:
    """One family for each name, its samples labelled as our own are."""
    merged: dict[str, Family] = {}
    for worker, families in by_worker:
        ours = {"application_id": application_id, "worker": str(worker)}
        for family in families:
            into = merged.setdefault(family.name, Family(family.name, family.help, family.kind, []))
            for name, labels, value in family.samples:
                theirs = {f"exported_{label}" if label in ours else label: text for label, text in labels.items()}
                into.samples.append((name, theirs | ours, value))
    return list(merged.values())
