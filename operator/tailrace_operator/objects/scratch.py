"""Moves a pod's `/tmp` from an emptyDir to its state volume, since `kubectl drain` refuses a pod with any emptyDir.

Each pod gets a directory of its own there, so it starts empty and outlasts a container's restart, as an emptyDir does.
`tailrace run` deletes those of earlier pods.
"""

from collections.abc import Iterator

from tailrace.spec.scratch import POD_UID_VARIABLE, SCRATCH_PREFIX
from tailrace_operator import names
from tailrace_operator.names import Object

VOLUME = "tmp"
EMPTY_DIR = {"name": VOLUME, "emptyDir": {}}


def move_to_state_volume(template: Object, override: Object) -> None:
    """The emptyDir stays if `override`, the user's `podTemplate`, replaces it or shares it with a sidecar."""
    if VOLUME in _names_in(override):
        return
    spec = template["spec"]
    spec["volumes"] = [volume for volume in spec["volumes"] if volume["name"] != VOLUME]
    uid = {"name": POD_UID_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}
    for container in (each for each in _objects_in(spec) if isinstance(each.get("volumeMounts"), list)):
        if VOLUME in _names_in(container["volumeMounts"]):
            moved = {"name": names.STATE_VOLUME, "subPathExpr": f"{SCRATCH_PREFIX}$({POD_UID_VARIABLE})"}
            mounts = container["volumeMounts"]
            container["volumeMounts"] = [mount | moved if mount.get("name") == VOLUME else mount for mount in mounts]
            container["env"] = [*container.get("env", []), uid]


def _names_in(value: object) -> list[object]:
    return [each.get("name") for each in _objects_in(value)]


def _objects_in(value: object) -> Iterator[Object]:
    """At any depth, since nothing has yet checked the form of a `podTemplate`."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _objects_in(each)
