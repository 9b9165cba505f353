"""Grows the claims. Each step is worked out from the live objects, so a crash between two loses nothing.

1. Raise the request of every bound claim that is too small. The size is a minimum: a larger claim is left alone.
2. A StatefulSet's claim template cannot change, so delete the StatefulSet, keeping its pods. The next pass makes a new
   one, which adopts them.
3. Where a driver can grow a file system only at mount time, the safe roll restarts that pod.
"""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from tailrace.spec.fields import amount
from tailrace_operator.plan.actions import Action, Delete, Grow, Note
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import Pod
from tailrace_operator.plan.views import Claim

_ONLINE_RESIZE = timedelta(minutes=3)  # kubelet gets round to a mounted volume within about two


@dataclass(frozen=True)
class Growth:
    actions: list[Action]
    progress: Note | None
    fault: Note | None


def grow_claims(seen: Observation, size: str) -> Growth:
    bound = [claim for claim in seen.claims.values() if claim.is_bound]
    steps = [
        Grow(claim.body, Note("VolumeGrowing", f"growing {claim.name} to {size}"), size)
        for claim in bound
        if _bytes(claim.requested) < _bytes(size)
    ]
    refused = (seen.refusals[step.key] for step in steps if step.key in seen.refusals)
    failed = (
        Note("VolumeNotExpandable", f"{claim.name} cannot grow: {error.message}", warning=True)
        for claim in bound
        for name in ("ControllerResizeError", "NodeResizeError")
        if (error := claim.condition(name)).is_true
    )
    growing = [
        claim.name for pod in seen.pods if (claim := seen.claims.get(pod.ordinal)) is not None and _is_growing(claim)
    ]
    progress = (
        Note("VolumeGrowing", f"waiting for the storage driver to grow {', '.join(growing)}") if growing else None
    )
    return Growth([*steps], progress, next(refused, None) or next(failed, None))


def replace_claim_template(seen: Observation, size: str) -> list[Action]:
    stateful_set = seen.stateful_set
    if stateful_set is None or _bytes(stateful_set.claim_size) == _bytes(size):
        return []
    note = Note("StatefulSetRecreated", f"recreating the StatefulSet around its pods, so that new claims get {size}")
    return [Delete(stateful_set.body, note, keep_children=True)]


def needs_restart_to_grow(seen: Observation, pod: Pod) -> bool:
    if (claim := seen.claims.get(pod.ordinal)) is None:
        return False
    pending = claim.condition("FileSystemResizePending")
    if not pending.is_true or pending.since is None:
        return False
    return pod.created < pending.since and seen.now - pending.since > _ONLINE_RESIZE


def _is_growing(claim: Claim) -> bool:
    return claim.is_bound and claim.capacity is not None and _bytes(claim.capacity) < _bytes(claim.requested)


def _bytes(quantity: str) -> Decimal:
    return amount(quantity) or Decimal(quantity)  # the API server also takes exponents, such as 1e10
