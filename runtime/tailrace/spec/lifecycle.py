"""The parts of a StreamApp's spec that say how the operator treats it over time."""

from typing import Annotated, Literal

from pydantic import Field

from tailrace.spec.fields import Matches, Model, ObjectName, Rule, Size, Token

WINDOW_SECONDS = 120

_Seconds = Annotated[int, Field(ge=1, le=604_800)]
_Pods = Annotated[int, Field(ge=1, le=1000)]

_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_DATE = f"((19[7-9][0-9]|2[0-9]{{3}})-({_DAY})|20([02468][048]|[13579][26])-02-29)"
_TIME = "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]+)?(Z|[-+](0[0-9]|1[0-4]):[0-5][0-9])"
_Point = Annotated[
    str,
    Field(max_length=40),
    Matches(
        f"earliest|latest|committed|processed|{_DATE}T{_TIME}",
        "must be earliest, latest, committed, processed, or a time with its zone: 2026-12-01T00:00:00Z",
    ),
]


class Storage(Model):
    size: Size = "10Gi"
    """A minimum: raising it grows the claims, and lowering it affects only new ones."""
    storage_class_name: ObjectName | None = None
    """It cannot change. Default: the cluster's default class."""


class Upgrade(Model):
    auto_rollback: bool = True
    """Whether a revision that fails is replaced by the last stable one."""
    allow_state_loss: bool = False
    """Lets a topology take over although it would orphan or misread state. Never applies to a rollback."""
    soak_seconds: Annotated[int, Field(ge=0, le=604_800)] = 120
    """How long a revision must run well on every pod before it counts as stable."""
    deadline_seconds: _Seconds = 300
    """How long a rollout may make no progress before it has failed. Restoration is progress."""


class Autoscaling(Model):
    rules = (
        Rule(
            "!has(self.minReplicas) || self.minReplicas <= self.maxReplicas",
            "minReplicas may not be above maxReplicas",
            lambda scaling: scaling.min_replicas <= scaling.max_replicas,
        ),
    )

    min_replicas: _Pods = 1
    """The fewest pods."""
    max_replicas: _Pods
    """The most pods. There are never more than would get a task."""
    target_utilization: Annotated[int, Field(ge=10, le=90)] = 70
    """The percentage of their time that workers should be busy."""
    catch_up_seconds: _Seconds = 600
    """How soon a backlog should be gone."""
    window_seconds: Annotated[int, Field(ge=5, le=3600)] = WINDOW_SECONDS
    """How long the load is measured, undisturbed, before each decision."""
    scale_in_delay_seconds: Annotated[int, Field(ge=0, le=604_800)] = 900
    """How long fewer pods must have been enough before any is removed."""


class Reset(Model):
    rules = (
        Rule(
            "!has(self.to) || !(self.to in ['committed', 'processed']) || (has(self.state) && self.state == 'keep')",
            "a reset to committed or processed needs state: keep",
            lambda reset: reset.to not in ("committed", "processed") or reset.state == "keep",
        ),
    )

    id: Token
    """A reset runs once for each id, even if the StreamApp is recreated."""
    to: _Point = "earliest"
    """`earliest`, `latest`, or a time such as `2026-12-01T00:00:00Z`. After something else has moved the offsets,
    `committed` accepts them, and `processed` moves them back."""
    state: Literal["clear", "keep"] = "clear"
    """Whether the stores start empty, or keep what they hold."""


class DeletionPolicy(Model):
    volumes: Literal["Retain", "Delete"] = "Retain"
    """The pods' claims."""
    topics: Literal["Retain", "Delete"] = "Retain"
    """The app's internal topics. Input and output topics always stay."""
    deadline_seconds: _Seconds = 300
    """How long the clean-up may take. Then the StreamApp goes anyway, and an Event says what was left."""
