"""Typed views of Kubernetes objects. Nothing else under `plan/` knows how their JSON is laid out.

A view reads a field only when it is asked for it. Most passes look at a few fields and change nothing, so parsing whole
objects, as the `kubernetes` library's models do, would be most of the operator's work.
"""

from dataclasses import dataclass
from datetime import datetime

from tailrace.spec.lifecycle import WINDOW_SECONDS
from tailrace_operator import names
from tailrace_operator.names import Object


@dataclass(frozen=True)
class Condition:
    is_true: bool
    reason: str | None
    message: str | None
    since: datetime | None


_ABSENT = Condition(False, None, None, None)


@dataclass(frozen=True)
class View:
    body: Object

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def name(self) -> str:
        return str(self._metadata["name"])

    @property
    def namespace(self) -> str:
        return str(self._metadata["namespace"])

    @property
    def uid(self) -> str:
        return str(self._metadata["uid"])

    @property
    def generation(self) -> int:
        return int(self._metadata["generation"])

    @property
    def labels(self) -> dict[str, str]:
        labels: dict[str, str] = self._metadata.get("labels", {})
        return labels

    @property
    def annotations(self) -> dict[str, str]:
        annotations: dict[str, str] = self._metadata.get("annotations", {})
        return annotations

    @property
    def finalizers(self) -> list[str]:
        return list(self._metadata.get("finalizers", []))

    @property
    def controller_uid(self) -> str | None:
        owner = names.controller_of(self.body)
        return None if owner is None else str(owner["uid"])

    @property
    def created(self) -> datetime:
        return datetime.fromisoformat(self._metadata["creationTimestamp"])

    @property
    def deletion_time(self) -> datetime | None:
        return _time(self._metadata.get("deletionTimestamp"))

    @property
    def leaving(self) -> bool:
        """It has been deleted, and has yet to go."""
        return "deletionTimestamp" in self._metadata

    def condition(self, name: str) -> Condition:
        for each in self._status.get("conditions", ()):
            if each["type"] == name:
                since = _time(each.get("lastTransitionTime"))
                return Condition(each.get("status") == "True", each.get("reason"), each.get("message"), since)
        return _ABSENT

    @property
    def _metadata(self) -> Object:
        metadata: Object = self.body["metadata"]
        return metadata

    @property
    def _spec(self) -> Object:
        spec: Object = self.body["spec"]
        return spec

    @property
    def _status(self) -> Object:
        status: Object = self.body.get("status", {})
        return status


class StoredApp(View):
    """A StreamApp as the API server has it: what is needed of one that may not be valid, or is not worth parsing."""

    @property
    def manifest(self) -> Object:
        """What the model is given to judge. Labels and annotations mean nothing to the operator."""
        return {**self.body, "metadata": {"name": self.name, "namespace": self.namespace}}

    @property
    def application_id(self) -> str:
        return str(self._spec.get("applicationId") or f"{self.namespace}.{self.name}")

    @property
    def bootstrap_servers(self) -> str:
        return str(self._spec["kafka"]["bootstrapServers"])

    @property
    def source_config_map(self) -> str | None:
        name: str | None = self._spec.get("source", {}).get("configMap")
        return name

    @property
    def load_window_seconds(self) -> int:
        return int(self._spec.get("autoscaling", {}).get("windowSeconds", WINDOW_SECONDS))

    @property
    def replicas_managers(self) -> set[str] | None:
        """Those who have set `spec.replicas`. None if the API server keeps no such record of this object."""
        entries = self._metadata.get("managedFields")
        return {entry["manager"] for entry in entries if _manages_replicas(entry)} if entries else None

    def disowning_replicas(self) -> Object:
        """The changes after which `spec.replicas` keeps its value, and has no manager."""
        others = [entry for entry in self._metadata["managedFields"] if not _manages_replicas(entry)]
        return {"metadata": {"managedFields": others}}

    @property
    def is_suspended(self) -> bool:
        return bool(self._spec.get("suspend"))

    @property
    def is_edited(self) -> bool:
        """The operator has yet to act on its latest spec."""
        return self.generation != self._status.get("observedGeneration")

    @property
    def has_started(self) -> bool:
        return "revision" in self._status


class StatefulSet(View):
    @property
    def replicas(self) -> int:
        return int(self._spec["replicas"])

    @property
    def revision(self) -> str | None:
        revision: str | None = self._spec["template"]["metadata"]["labels"].get(names.REVISION_LABEL)
        return revision

    @property
    def claim_size(self) -> str:
        return _requested(self._spec["volumeClaimTemplates"][0])

    @property
    def is_observed(self) -> bool:
        """Until its controller has seen the latest template, a deleted pod could come back with the one before."""
        return self._status.get("observedGeneration") == self.generation


class Claim(View):
    @property
    def is_bound(self) -> bool:
        return self._status.get("phase") == "Bound"

    @property
    def requested(self) -> str:
        return _requested(self.body)

    @property
    def capacity(self) -> str | None:
        capacity: str | None = self._status.get("capacity", {}).get("storage")
        return capacity


class Job(View):
    @property
    def has_succeeded(self) -> bool:
        return self.condition("Complete").is_true

    @property
    def has_failed(self) -> bool:
        return self.condition("Failed").is_true

    @property
    def has_ended(self) -> bool:
        return self.has_succeeded or self.has_failed


@dataclass(frozen=True)
class Exit:
    """How a run of a container ended."""

    code: int | None
    reason: str | None
    message: str
    time: datetime | None


@dataclass(frozen=True)
class Container:
    """A container's status."""

    body: Object

    @property
    def name(self) -> str | None:
        return self.body.get("name")

    @property
    def restarts(self) -> int:
        return int(self.body.get("restartCount", 0))

    @property
    def waiting_reason(self) -> str | None:
        reason: str | None = self._waiting.get("reason")
        return reason

    @property
    def waiting_message(self) -> str | None:
        message: str | None = self._waiting.get("message")
        return message

    @property
    def exit(self) -> Exit | None:
        """None while it runs, or waits to."""
        return self._exit("state")

    @property
    def last_exit(self) -> Exit | None:
        return self.exit or self._exit("lastState")

    @property
    def _waiting(self) -> Object:
        waiting: Object = self.body.get("state", {}).get("waiting", {})
        return waiting

    def _exit(self, state: str) -> Exit | None:
        ended = self.body.get(state, {}).get("terminated")
        if ended is None:
            return None
        return Exit(
            ended.get("exitCode"), ended.get("reason"), ended.get("message", ""), _time(ended.get("finishedAt"))
        )


class PodView(View):
    """A pod of an app or of a Job, as far as Kubernetes knows it."""

    @property
    def phase(self) -> str:
        return str(self._status.get("phase", "Pending"))

    @property
    def address(self) -> str | None:
        address: str | None = self._status.get("podIP") if self.phase == "Running" else None
        return address

    @property
    def containers(self) -> list[Container]:
        """Those that prepare the pod come first."""
        kinds = ("initContainerStatuses", "containerStatuses")
        return [Container(each) for kind in kinds for each in self._status.get(kind, [])]

    @property
    def is_disrupted(self) -> bool:
        """It is being preempted or evicted, or its node has gone silent."""
        ready = self.condition("Ready")
        # Kubernetes marks a silent node's pods as not ready, and leaves what kubelet last said of their containers.
        is_overruled = self.condition("ContainersReady").is_true and not ready.is_true
        has_lost_its_node = is_overruled and ready.reason != "ReadinessGatesNotReady"
        return has_lost_its_node or self.condition("DisruptionTarget").is_true

    def memory_limit(self, container: str | None) -> str | None:
        spec = self.body.get("spec", {})
        containers = (*spec.get("initContainers", []), *spec.get("containers", []))
        found: Object = next((each for each in containers if each["name"] == container), {})
        limit: str | None = found.get("resources", {}).get("limits", {}).get("memory")
        return limit


def _requested(claim: Object) -> str:
    return str(claim["spec"]["resources"]["requests"]["storage"])


def _manages_replicas(entry: Object) -> bool:
    return "f:replicas" in entry.get("fieldsV1", {}).get("f:spec", {})


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
