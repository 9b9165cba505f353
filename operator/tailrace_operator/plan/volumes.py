"""Grows the claims. Each step is worked out from the live objects, so a crash between two loses nothing.

1. Raise the request of every bound claim that is too small. The size is a minimum: a larger claim is left alone.
2. A StatefulSet's claim template cannot change, so delete the StatefulSet, keeping its pods. The next pass makes a new
   one, which adopts them.
3. Where a driver can grow a file system only at mount time, the safe roll restarts that pod.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from tailrace.spec.fields import amount
from tailrace_operator.names import Object
from tailrace_operator.plan.actions import Action, Delete, Grow, Note
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import Pod, condition

_ONLINE_RESIZE = timedelta(minutes=3)  # kubelet gets round to a mounted volume within about two


@dataclass(frozen=True)
class Growth:
    actions: list[Action]
    progress: Note | None
    fault: Note | None


def grow_claims(seen: Observation, size: str) -> Growth:
    bound = [claim for claim in seen.claims.values() if claim.get("status", {}).get("phase") == "Bound"]
    steps = [
        Grow(claim, Note("VolumeGrowing", f"growing {claim['metadata']['name']} to {size}"), size)
        for claim in bound
        if _bytes(_requested(claim)) < _bytes(size)
    ]
    refused = (seen.refusals[step.key] for step in steps if step.key in seen.refusals)
    failed = (
        Note("VolumeNotExpandable", f"{claim['metadata']['name']} cannot grow: {error.get('message')}", warning=True)
        for claim in bound
        for name in ("ControllerResizeError", "NodeResizeError")
        if (error := condition(claim, name))
    )
    growing = [
        claim["metadata"]["name"]
        for pod in seen.pods
        if (claim := seen.claims.get(pod.ordinal)) in bound and claim is not None and _is_growing(claim)
    ]
    progress = (
        Note("VolumeGrowing", f"waiting for the storage driver to grow {', '.join(growing)}") if growing else None
    )
    return Growth([*steps], progress, next(refused, None) or next(failed, None))


def replace_claim_template(seen: Observation, size: str) -> list[Action]:
    stateful_set = seen.stateful_set
    if stateful_set is None or _bytes(_requested(stateful_set["spec"]["volumeClaimTemplates"][0])) == _bytes(size):
        return []
    note = Note("StatefulSetRecreated", f"recreating the StatefulSet around its pods, so that new claims get {size}")
    return [Delete(stateful_set, note, keep_children=True)]


def needs_restart_to_grow(seen: Observation, pod: Pod) -> bool:
    pending = condition(seen.claims.get(pod.ordinal, {}), "FileSystemResizePending")
    if pending.get("status") != "True" or not pending.get("lastTransitionTime"):
        return False
    since = datetime.fromisoformat(pending["lastTransitionTime"])
    return pod.created < since and seen.now - since > _ONLINE_RESIZE


def _is_growing(claim: Object) -> bool:
    capacity = claim["status"].get("capacity", {}).get("storage")
    return capacity is not None and _bytes(capacity) < _bytes(_requested(claim))


def _requested(claim: Object) -> str:
    return str(claim["spec"]["resources"]["requests"]["storage"])


def _bytes(quantity: str) -> Decimal:
    return amount(quantity) or Decimal(quantity)  # the API server also takes exponents, such as 1e10
