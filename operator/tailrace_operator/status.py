"""A StreamApp's status. It is also the operator's only lasting memory, so any replica can resume any step."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from tailrace_operator.names import Object


class _Part(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, frozen=True, use_attribute_docstrings=True
    )


class Phase(StrEnum):
    ROLLING = "Rolling"
    SOAKING = "Soaking"
    STABLE = "Stable"
    FAILED = "Failed"
    HELD = "Held"
    ROLLING_BACK = "RollingBack"
    ROLLED_BACK = "RolledBack"
    ROLLBACK_HELD = "RollbackHeld"


class Condition(_Part):
    type: str
    """`Ready`, `Progressing`, `Degraded` or `Stable`."""
    status: str
    """`True` or `False`."""
    reason: str
    """A stable word for why."""
    message: str = ""
    """The same, for a person."""
    observed_generation: int
    """The generation of the spec that this describes."""
    last_transition_time: datetime
    """When `status` last flipped."""


class Restoring(_Part):
    percent: int | None = None
    """How far the restorations in progress have come."""
    remaining_records: int | None = None
    """Changelog records still to read, for standbys too."""
    seconds_left: int | None = None
    """An estimate."""
    summary: str
    """What `kubectl get` shows."""


class Rollout(_Part):
    revision: str
    """The revision that the spec describes."""
    attempt: str
    """Changes with the revision, the upgrade policy and the reset. One that fails by its own fault is final."""
    phase: str = Phase.ROLLING
    """`Rolling`, `Soaking`, `Stable`, `Failed`, `Held`, `RollingBack`, `RolledBack` or `RollbackHeld`."""
    message: str | None = None
    """Why it failed, or is held."""
    previous_revision: str | None = None
    """What every pod ran before."""
    progress_time: datetime | None = None
    """The deadline counts from here."""
    soak_time: datetime | None = None
    """Since when every pod has run well."""
    steps: int = 0
    """The most pods replaced plus pods become ready, so far."""
    restored_records: int = 0
    """Restoration's progress at `progressTime`."""
    restarts: int = 0
    """Restarts of the new revision's containers and workers."""
    has_started: bool | None = None
    """Whether a pod of the revision has been ready."""
    has_committed: bool | None = None
    """Whether one has committed."""
    wait_time: datetime | None = None
    """Since when it has waited for something that is not the revision's fault. No deadline runs meanwhile."""
    fault: str | None = None
    """The reason, and any record, for which it was rolled back."""
    is_fault_shared: bool | None = None
    """Whether the revision that took over has that fault too. If so, this one is tried again once it is over."""
    retries: int | None = None
    """How often it has been tried again."""


class Scaling(_Part):
    reason: str
    """A stable word for the autoscaler's last decision."""
    message: str
    """The figures behind it."""
    last_scale_time: datetime | None = None
    """When it last changed the count."""
    surplus_time: datetime | None = None
    """Since when fewer pods have been enough."""
    surplus_peak: int | None = None
    """The most pods needed since then."""
    replicas_before: int | None = None
    """The count before the last step out."""
    capacity_before: int | None = None
    """The records a second that they could process, by which that step is judged."""


class ResetProgress(_Part):
    id: str
    """The last `spec.reset.id` seen."""
    phase: str
    """`Stopping`, `Running`, `Succeeded` or `Failed`."""
    message: str | None = None
    """Why it failed."""


class KnownImage(_Part):
    image: str
    """As a revision names it."""
    highest_plan_version: int
    """The highest version of the plan that its release of Tailrace reads."""


class AppStatus(_Part):
    """What the operator has seen and decided. A figure that is unknown is left out."""

    observed_generation: int = -1
    """The generation of the spec that the operator last acted on; -1 before it has."""
    conditions: Annotated[
        list[Condition],
        Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
    ] = []
    """`Ready`, `Progressing`, `Degraded` and `Stable`."""
    degraded_reasons: list[str] | None = None
    """Every reason for which the app is degraded. The condition's own is the first."""
    source_version: str | None = None
    """The `resourceVersion` of the source ConfigMap that this describes."""
    replicas: int = 0
    """Pods that exist."""
    ready_replicas: int = 0
    """Pods that are ready."""
    updated_replicas: int = 0
    """Pods that run the revision that the spec describes."""
    desired_replicas: int | None = None
    """Pods to run, whenever the app is not suspended or being reset."""
    selector: str | None = None
    """The pods' labels, for an HPA or KEDA."""
    lag: int | None = None
    """Input records not yet processed, repartition topics included."""
    restoration: Restoring | None = None
    """Present while any store is being restored."""
    waiting: list[str] | None = None
    """Which tasks have waited over 10 seconds for which, to keep a repartition in order of time, and why."""
    measure_time: datetime | None = None
    """When this was written. Figures alone cause a write every 10 seconds at most, or 2 during a change."""
    revision: str | None = None
    """The revision that pods are started with."""
    stable_revision: str | None = None
    """The last revision to have committed through its soak period."""
    trial_revision: str | None = None
    """The spec's revision, until a Job has installed its requirements. `rollout` is then about the one before it."""
    rollout: Rollout | None = None
    """The latest change of revision."""
    plan_version: int | None = None
    """The version of the app's plan in Kafka. No pod is replaced with one that is known not to read it."""
    images: list[KnownImage] | None = None
    """What pods have said of the images that the app runs, or may be taken back to."""
    restart_nonce: str | None = None
    """The last `spec.restartNonce` acted on."""
    autoscaling: Scaling | None = None
    """What the autoscaler decided, and why."""
    reset: ResetProgress | None = None
    """The latest reset."""

    @classmethod
    def of(cls, resource: Object) -> "AppStatus":
        try:
            return cls.model_validate(resource.get("status") or {})
        except ValidationError:  # edited by hand; the next pass writes a whole one
            return cls()

    def condition(self, name: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == name), None)

    def as_json(self) -> Object:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)
