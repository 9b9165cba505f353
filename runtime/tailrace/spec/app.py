"""The StreamApp. The CRD and the reference page are generated from this model, docstrings included.

The CRD carries none of the defaults, so a stored StreamApp holds only what its author wrote.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from tailrace.spec.fields import (
    ANY_FIELDS,
    INT_OR_STRING,
    Annotations,
    DataKey,
    FreeObject,
    Labels,
    Matches,
    Model,
    ObjectName,
    Rule,
    Settings,
    Token,
)
from tailrace.spec.kafka import Kafka
from tailrace.spec.lifecycle import Autoscaling, DeletionPolicy, Reset, Storage, Upgrade
from tailrace.spec.scheduling import FEW, Affinity, SpreadConstraint, Toleration
from tailrace.spec.source import Source
from tailrace.spec.topics import Topic

GROUP = "tailrace.dev"
VERSION = "v1"
KIND = "StreamApp"
API_VERSION = f"{GROUP}/{VERSION}"

# A pod's revision label is its StatefulSet's name and 11 more characters, and a label holds 63.
_NAME = Matches(
    "[a-z]([-a-z0-9]{0,50}[a-z0-9])?",
    "metadata.name must start with a letter, and be at most 52 lower-case letters, digits and '-'",
)

_KUBERNETES_METADATA = {
    *("uid", "resourceVersion", "generation", "generateName", "selfLink", "managedFields", "ownerReferences"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "finalizers"),
}

RESERVED_PROPERTIES = {
    "application.id": "set spec.applicationId",
    "bootstrap.servers": "set spec.kafka.bootstrapServers",
    "state.dir": "state is kept on the volume that spec.storage describes",
    "tailrace.owner": "the operator sets it",
    "tailrace.topics": "set spec.topics",
    "tailrace.allow.state.loss": "set spec.upgrade.allowStateLoss",
}
TWIN_PROPERTIES = {
    "processing.guarantee": "processingGuarantee",
    "num.standby.replicas": "standbyReplicas",
    "num.stream.threads": "workers",
}
"""Properties that may stand in `config` as long as the field that means the same is not set too."""


def _in_config(name: str) -> str:
    return f"has(self.config) && has(self.config.{name.replace('.', '__dot__')})"


def _storage_class(spec: str) -> str:
    return f"(has({spec}.storage) && has({spec}.storage.storageClassName) ? {spec}.storage.storageClassName : '')"


def _reserved(name: str, remedy: str) -> Rule:
    return Rule(f"!({_in_config(name)})", f"config may not hold {name}: {remedy}", lambda spec: name not in spec.config)


def _set_once(name: str, field: str) -> Rule:
    return Rule(
        f"!(has(self.{field}) && {_in_config(name)})",
        f"{field} and config's {name} mean the same: keep one",
        lambda spec: name not in spec.config or field not in spec.as_written(),
    )


def _not_the_operators(field: str, *names: str) -> Rule:
    prefix = f"{GROUP}/"
    is_taken = " || ".join([f"key.startsWith('{prefix}')", *(f"key == '{name}'" for name in names)])
    return Rule(
        f"!has(self.{field}) || !self.{field}.exists(key, {is_taken})",
        f"{field} may not hold what the operator sets: {', '.join([*names, f'{prefix}*'])}",
        lambda spec: not any(key.startswith(prefix) or key in names for key in spec.as_written().get(field, ())),
    )


def _as_module(topology: str) -> str:
    path, colon, attribute = topology.partition(":")
    return path.removeprefix("./").removesuffix(".py").replace("/", ".") + colon + attribute


_IDENTIFIER = "[A-Za-z_][A-Za-z0-9_]*"
_TopologyName = Annotated[
    str,
    Field(max_length=253),
    Matches(
        f"([.]/)?{_IDENTIFIER}([./]{_IDENTIFIER})*(:{_IDENTIFIER}([.]{_IDENTIFIER})*)?",
        "must be MODULE or MODULE:ATTRIBUTE, such as wordcount:builder",
    ),
    AfterValidator(_as_module),
]
_ApplicationId = Annotated[
    str, Field(max_length=150), Matches("[-._a-zA-Z0-9]+", "may hold only letters, digits, '-', '_' and '.'")
]
_Image = Annotated[str, Field(max_length=512), Matches("[!-~]+", "must be an image's name, with no spaces")]
_Properties = Annotated[
    Settings,
    WithJsonSchema(
        {
            "type": "object",
            ANY_FIELDS: True,
            # CEL sees only the names that the schema lists.
            "properties": {name: {INT_OR_STRING: True} for name in (*RESERVED_PROPERTIES, *TWIN_PROPERTIES)},
        }
    ),
]


class EnvVar(Model):
    rules = (
        Rule(
            "!(has(self.value) && has(self.valueFrom))",
            "set value or valueFrom, not both",
            lambda env: env.value is None or env.value_from is None,
        ),
    )

    name: Annotated[str, Field(min_length=1, max_length=253)]
    """The variable's name."""
    value: str | None = None
    """Its value."""
    value_from: FreeObject | None = None
    """Where its value comes from, as in a container."""


class SecretProperty(Model):
    name: Annotated[
        str, Field(max_length=100), Matches("[a-z]+([.][a-z]+)+", "must be a property's name, such as ssl.key.password")
    ]
    """The property, such as `sasl.oauthbearer.client.secret`."""
    secret: ObjectName
    """The Secret with its value. A change to it rolls the pods."""
    key: DataKey
    """The Secret's key for the value."""


class Resources(Model):
    requests: FreeObject | None = None
    """Such as `{cpu: 1, memory: 1Gi}`."""
    limits: FreeObject | None = None
    """The memory limit also sizes the stores' caches."""


class Spec(Model):
    """What to run, and how."""

    rules = (
        Rule(
            "has(self.applicationId) == has(oldSelf.applicationId)"
            " && (!has(self.applicationId) || self.applicationId == oldSelf.applicationId)",
            "applicationId cannot change, since it names the app's topics and offsets: create another StreamApp",
        ),
        Rule(
            f"{_storage_class('self')} == {_storage_class('oldSelf')}",
            "storage.storageClassName cannot change, since a volume cannot move: recreate the StreamApp and its claims",
        ),
        Rule(
            "!has(self.secretConfig)"
            " || self.secretConfig.all(one, self.secretConfig.exists_one(other, other.name == one.name))",
            "secretConfig may name a property only once",
            lambda spec: len({each.name for each in spec.secret_config}) == len(spec.secret_config),
        ),
        Rule(
            "!has(self.topics) || self.topics.all(one, self.topics.exists_one(other, other.name == one.name))",
            "topics may name a topic only once",
            lambda spec: len({each.name for each in spec.topics}) == len(spec.topics),
        ),
        *(_reserved(name, remedy) for name, remedy in RESERVED_PROPERTIES.items()),
        *(_set_once(name, field) for name, field in TWIN_PROPERTIES.items()),
        _not_the_operators("podLabels", "app.kubernetes.io/managed-by", "app.kubernetes.io/component"),
        _not_the_operators("podAnnotations"),
    )

    topology: _TopologyName
    """`module[:attribute]`: a builder, a Topology, or a function that returns one. `app.py` means `app`."""
    kafka: Kafka
    """How to reach Kafka."""
    application_id: _ApplicationId | None = None
    """Names the consumer group and the internal topics. It cannot change. Default: `<namespace>.<name>`."""
    image: _Image | None = None
    """Any image with tailrace and the module. Default: the chart's runtime image, as of the last change or restart."""
    source: Source | None = None
    """The app's code and requirements, so that it needs no image of its own. `kubectl tailrace deploy` fills it in."""
    topics: Annotated[list[Topic], Field(max_length=200)] = Field(default_factory=list)
    """Inputs and outputs that the pods create if they are missing. One that exists is never changed or deleted."""
    replicas: Annotated[int, Field(ge=0, le=1000)] | None = None
    """Pods. Left out, it is filled in with the present count, at first 1. With `autoscaling`, only where to start."""
    workers: Annotated[int, Field(ge=1, le=256)] | None = None
    """Processes in each pod, each able to use one core. Default: one for each CPU of the limit, or 1."""
    standby_replicas: Annotated[int, Field(ge=0, le=16)] | None = None
    """Copies of each task's state kept warm on other pods. Default: 0."""
    processing_guarantee: Literal["exactly_once", "exactly_once_v2", "at_least_once"] | None = None
    """Default: `exactly_once`, which `exactly_once_v2` also means."""
    config: _Properties = Field(default_factory=dict)
    """Kafka Streams' and librdkafka's properties. Numbers and booleans need no quotes. Secrets are refused."""
    secret_config: Annotated[list[SecretProperty], Field(max_length=32)] = Field(default_factory=list)
    """Properties whose values are in Secrets, which the pods get as files."""
    storage: Storage = Field(default_factory=Storage)
    """Each pod's volume."""
    resources: Resources | None = None
    """The container's resources."""
    env: Annotated[list[EnvVar], Field(max_length=1000)] = Field(default_factory=list)
    """The container's environment."""
    env_from: list[FreeObject] = Field(default_factory=list)
    """The container's `envFrom`."""
    node_selector: Labels = Field(default_factory=dict)
    """The labels that a pod's node must have."""
    tolerations: Annotated[list[Toleration], Field(max_length=100)] = Field(default_factory=list)
    """As in a pod."""
    affinity: Affinity | None = None
    """As in a pod. The label `tailrace.dev/app` has the app's name."""
    topology_spread_constraints: Annotated[list[SpreadConstraint], FEW] = Field(default_factory=list)
    """As in a pod. One with no `labelSelector` counts the app's pods. Default: over zones and nodes, where possible."""
    service_account_name: ObjectName | None = None
    """The pods' service account. They get its API token only if `podTemplate` sets `automountServiceAccountToken`."""
    priority_class_name: ObjectName | None = None
    """The pods' priority class."""
    pod_labels: Labels = Field(default_factory=dict)
    """Labels for the pods, and for those of the app's Jobs."""
    pod_annotations: Annotations = Field(default_factory=dict)
    """Annotations for the same pods."""
    pod_template: FreeObject | None = None
    """For all that has no field. It is merged last over the pod template, whose container is `app`."""
    disruption_budget: bool = True
    """Whether to keep a PodDisruptionBudget, which lets a node drain take one pod at a time."""
    upgrade: Upgrade = Field(default_factory=Upgrade)
    """How a change is judged."""
    autoscaling: Autoscaling | None = None
    """Lets the operator choose the number of pods."""
    suspend: bool = False
    """Stops the pods, and keeps the state."""
    restart_nonce: Token | None = None
    """Any new value restarts the pods, one at a time. `kubectl tailrace restart` sets it."""
    reset: Reset | None = None
    """Stops the app, moves it to another point of its input, and starts it again."""
    deletion_policy: DeletionPolicy = Field(default_factory=DeletionPolicy)
    """What goes when the StreamApp is deleted."""


class Metadata(Model):
    name: Annotated[str, _NAME]
    namespace: str = "default"
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _drop_kubernetes_fields(cls, data: Any) -> Any:
        return {key: data[key] for key in data if key not in _KUBERNETES_METADATA} if isinstance(data, dict) else data


class StreamApp(Model):
    """A Tailrace application: a topology, the Kafka that it runs on, and its pods and volumes."""

    rules = (Rule(f"self.metadata.name.matches(r'^({_NAME.pattern})$')", _NAME.message),)

    api_version: Literal["tailrace.dev/v1"]
    kind: Literal["StreamApp"]
    metadata: Metadata
    spec: Spec
    status: FreeObject | None = None

    @property
    def application_id(self) -> str:
        return self.spec.application_id or f"{self.metadata.namespace}.{self.metadata.name}"

    @property
    def owner(self) -> str:
        """How the plan names this StreamApp. It is not the uid, so that a recreated one takes its app back."""
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def workers(self) -> int:
        threads = re.fullmatch(r"\+?(\d{1,20})", self.spec.config.get("num.stream.threads", "").strip())
        return self.spec.workers or (1 if threads is None else max(int(threads[1]), 1))
