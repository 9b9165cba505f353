"""The fields that say where an app's pods run. They have Kubernetes' own names, forms and meanings."""

from typing import Annotated, Literal

from pydantic import Field

from tailrace.spec.fields import LabelName, LabelValue, Model, Rule

_Weight = Annotated[int, Field(ge=1, le=100)]
_Values = Annotated[list[LabelValue], Field(max_length=1000)]
_NodePolicy = Literal["Honor", "Ignore"]

# The API server prices a rule by the most items that it could meet, so every list around one has a limit.
FEW = Field(max_length=32)

_VALUES_FIT_OPERATOR = Rule(
    "(self.operator in ['Exists', 'DoesNotExist']) != (has(self.values) && size(self.values) > 0)",
    "Exists and DoesNotExist take no values, and every other operator needs some",
    lambda requirement: (requirement.operator in ("Exists", "DoesNotExist")) != bool(requirement.values),
)


class Toleration(Model):
    rules = (
        Rule(
            "has(self.operator) && self.operator == 'Exists'"
            " ? !has(self.value) || self.value == '' : has(self.key) && self.key != ''",
            "operator Exists takes no value, and Equal needs a key",
            lambda it: not it.value if it.operator == "Exists" else bool(it.key),
        ),
        Rule(
            "!has(self.tolerationSeconds) || (has(self.effect) && self.effect == 'NoExecute')",
            "tolerationSeconds needs the effect NoExecute",
            lambda it: it.toleration_seconds is None or it.effect == "NoExecute",
        ),
    )

    key: LabelName | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: LabelValue | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: int | None = None


class LabelRequirement(Model):
    rules = (_VALUES_FIT_OPERATOR,)

    key: LabelName
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: _Values | None = None


class LabelSelector(Model):
    match_labels: dict[str, LabelValue] | None = None
    match_expressions: Annotated[list[LabelRequirement], FEW] | None = None


class NodeRequirement(Model):
    rules = (_VALUES_FIT_OPERATOR,)

    key: LabelName
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: Annotated[list[str], Field(max_length=1000)] | None = None


class NodeTerm(Model):
    match_expressions: Annotated[list[NodeRequirement], FEW] | None = None
    match_fields: Annotated[list[NodeRequirement], FEW] | None = None


class NodeTerms(Model):
    node_selector_terms: Annotated[list[NodeTerm], FEW, Field(min_length=1)]


class PreferredNodeTerm(Model):
    weight: _Weight
    preference: NodeTerm


class NodeAffinity(Model):
    required_during_scheduling_ignored_during_execution: NodeTerms | None = None
    preferred_during_scheduling_ignored_during_execution: Annotated[list[PreferredNodeTerm], FEW] | None = None


class PodTerm(Model):
    topology_key: LabelName
    label_selector: LabelSelector | None = None
    namespaces: list[str] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[LabelName] | None = None
    mismatch_label_keys: list[LabelName] | None = None


class PreferredPodTerm(Model):
    weight: _Weight
    pod_affinity_term: PodTerm


class PodAffinity(Model):
    required_during_scheduling_ignored_during_execution: Annotated[list[PodTerm], FEW] | None = None
    preferred_during_scheduling_ignored_during_execution: Annotated[list[PreferredPodTerm], FEW] | None = None


class Affinity(Model):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Model):
    rules = (
        Rule(
            "!has(self.minDomains) || self.whenUnsatisfiable == 'DoNotSchedule'",
            "minDomains needs whenUnsatisfiable: DoNotSchedule",
            lambda it: it.min_domains is None or it.when_unsatisfiable == "DoNotSchedule",
        ),
    )

    topology_key: LabelName
    max_skew: Annotated[int, Field(ge=1)]
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: Annotated[int, Field(ge=1)] | None = None
    match_label_keys: list[LabelName] | None = None
    node_affinity_policy: _NodePolicy | None = None
    node_taints_policy: _NodePolicy | None = None
