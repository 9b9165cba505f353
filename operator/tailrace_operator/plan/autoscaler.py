"""Chooses the number of pods.

    capacity = records processed a second / busy fraction
    needed   = arriving / target utilization + (lag + arriving * restore time) / catch-up time

It scales out, by at most double, once the need exceeds the capacity even at a utilization halfway from the target to
100%. It scales in once fewer pods have been enough at the target for the whole delay, to the most needed in that time.
The gap between the two keeps it from flapping. A count that would lighten no pod's share of tasks is never chosen, a
step out that gained nothing is not followed by another, and any unknown figure means no change.
"""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta

from tailrace.spec.lifecycle import Autoscaling
from tailrace_operator.plan.load import Load
from tailrace_operator.status import Scaling

_WORTHWHILE = 0.1  # of the gain expected from a step out
_RETRY_INEFFECTIVE = timedelta(hours=1)


@dataclass(frozen=True)
class Situation:
    now: datetime
    replicas: int
    workers: int
    tasks: int | None
    load: Load | None
    restore_seconds: float
    disturbance: str | None
    """Why the load says nothing now."""


def autoscale(policy: Autoscaling, seen: Situation, before: Scaling | None) -> tuple[int, Scaling]:
    """The count to run, and what to remember."""
    memory = before or Scaling(reason="", message="")
    replicas, load = seen.replicas, seen.load

    def decide(count: int, reason: str, message: str, **kept: object) -> tuple[int, Scaling]:
        changes = {"reason": reason, "message": message, "surplus_time": None, "surplus_peak": None, **kept}
        return count, memory.model_copy(update=changes | ({} if count == replicas else {"last_scale_time": seen.now}))

    bounded = min(max(replicas, policy.min_replicas), policy.max_replicas)
    if bounded != replicas:
        return decide(bounded, "OutOfBounds", f"from {replicas} to {bounded} pods, to be within the bounds")
    if seen.disturbance is not None:
        return decide(replicas, "Holding", seen.disturbance)
    if load is None or seen.tasks is None:
        return decide(replicas, "Measuring", f"measuring the load for {policy.window_seconds} s")
    if load.lag > 0 and load.processed == 0:
        return decide(replicas, "NoProgress", "records wait and none is processed, which more pods would not change")

    figures = f"{load.arriving:,.0f} records/s arrive, lag is {load.lag:,}, and workers are {load.busy:.0%} busy"
    capacity = load.processed / max(load.busy, 0.001)
    target = policy.target_utilization / 100
    fullest = max(math.ceil(seen.tasks / seen.workers), 1)  # more pods than this would get no task
    wanted = _lightening(_pods_needed(policy, seen, load, capacity, target), fullest)

    if _pods_needed(policy, seen, load, capacity, (1 + target) / 2) > replicas:
        larger = min(wanted, _lightening(2 * replicas, fullest), policy.max_replicas)
        if math.ceil(fullest / larger) >= math.ceil(fullest / replicas):
            at_maximum = replicas < fullest
            limit = "maxReplicas allows no count that helps" if at_maximum else "another pod would get no task"
            return decide(replicas, "AtMaximum" if at_maximum else "NoTaskToGive", f"{figures}, but {limit}")
        if _last_step_failed(memory, seen, capacity):
            return decide(replicas, "Ineffective", f"{figures}, but the last pods added brought no more throughput")
        larger = math.ceil(fullest / math.ceil(fullest / larger))  # the fewest pods that give the same share
        message = f"from {replicas} to {larger} pods: {figures}"
        return decide(larger, "ScaledOut", message, replicas_before=replicas, capacity_before=round(capacity))

    memory = memory.model_copy(update={"replicas_before": None, "capacity_before": None})
    peak = max(wanted, policy.min_replicas, memory.surplus_peak or 0)
    if peak >= replicas:
        return decide(replicas, "Steady", figures)
    since = memory.surplus_time or seen.now
    if seen.now - since < timedelta(seconds=policy.scale_in_delay_seconds):
        return decide(replicas, "Surplus", f"{peak} pods would do: {figures}", surplus_time=since, surplus_peak=peak)
    return decide(peak, "ScaledIn", f"from {replicas} to {peak} pods: {figures}")


def _pods_needed(policy: Autoscaling, seen: Situation, load: Load, capacity: float, utilization: float) -> int:
    backlog = load.lag + load.arriving * seen.restore_seconds
    needed = load.arriving / utilization + backlog / policy.catch_up_seconds
    return 1 if capacity == 0 else max(math.ceil(seen.replicas * needed / capacity), 1)


def _lightening(pods: int, fullest: int) -> int:
    """The fewest pods, no fewer than `pods`, at which the busiest has less to do than with one pod less."""
    return next(
        (n for n in range(pods, fullest) if n == 1 or math.ceil(fullest / n) < math.ceil(fullest / (n - 1))), fullest
    )


def _last_step_failed(memory: Scaling, seen: Situation, capacity: float) -> bool:
    if memory.replicas_before is None or memory.capacity_before is None or memory.last_scale_time is None:
        return False
    expected = memory.capacity_before * (seen.replicas / memory.replicas_before - 1)
    is_recent = seen.now - memory.last_scale_time < _RETRY_INEFFECTIVE
    return is_recent and capacity - memory.capacity_before < _WORTHWHILE * expected
