"""What `spec.source` adds to a pod: its files, and a container that installs its requirements before the app starts."""

import copy
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath

from tailrace.errors import ConfigError
from tailrace.spec.app import StreamApp
from tailrace.spec.source import Index, Source
from tailrace_operator import names
from tailrace_operator.names import Object

_PACKAGES_DIRECTORY = f"{names.STATE_DIRECTORY}/@packages"  # no application's id has an @, so no state is there
COMMAND_WITH_REQUIREMENTS = (f"{_PACKAGES_DIRECTORY}/current/bin/python", "-P", "-m", "tailrace")

_SHARED_WITH_THE_APP = (
    "image",
    "imagePullPolicy",
    "workingDir",
    "envFrom",
    "resources",
    "securityContext",
    "volumeMounts",
)


@dataclass(frozen=True)
class Code:
    """A copy of the source's ConfigMap that never changes."""

    config_map: str
    source: Source
    requirements: str | None = None
    """The content of the requirements file."""

    @classmethod
    def of(cls, app: StreamApp, source: Source, files: Object) -> "Code":
        """`files` has the ConfigMap's `data` and `binaryData`. Raises ConfigError if the spec does not fit them."""
        contents = {key: content for section in files.values() for key, content in section.items()}
        if missing := [item.key for item in source.items if item.key not in contents]:
            raise ConfigError(f"spec.source.items has the key {missing[0]}, which ConfigMap {source.config_map} lacks")
        _refuse_clashes([item.path for item in source.items])
        by_path = {item.path: contents[item.key] for item in source.items} or contents
        if source.requirements is not None and source.requirements not in by_path:
            raise ConfigError(
                f"spec.source.requirements is {source.requirements}, which is not among the source's files"
            )
        requirements = None if source.requirements is None else by_path[source.requirements]
        return cls(names.source_config_map(app.metadata.name, files), source, requirements)

    def volume(self) -> Object:
        items = [item.as_written() for item in self.source.items]
        return {"name": "source", "configMap": {"name": self.config_map, **({"items": items} if items else {})}}


def _refuse_clashes(paths: list[str]) -> None:
    folders = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    for path, count in Counter(paths).items():
        if count > 1 or path in folders:
            raise ConfigError(f"spec.source.items has the path {path} twice, or as both a file and a folder")


def add_installer(template: Object, app_container: Object, code: Code) -> None:
    """It runs last, so that sidecars are up. It has the app's image and variables, for its Python and any proxy."""
    index = code.source.index
    arguments = ["install", f"./{code.source.requirements}", f"--into={_PACKAGES_DIRECTORY}"]
    installer = {
        **{field: copy.deepcopy(app_container[field]) for field in _SHARED_WITH_THE_APP if field in app_container},
        "name": names.INSTALLER,
        "command": ["tailrace"],
        "args": arguments + ([] if index is None else [f"--index-url={index.url}"]),
        "env": [*app_container.get("env", []), *_login(index)],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    others = template["spec"].get("initContainers", [])
    if not isinstance(others, list):
        raise ConfigError("spec.podTemplate.spec.initContainers must be a list")
    template["spec"]["initContainers"] = [*others, installer]
    # Equal for two revisions if one's install shows that the other's will work.
    digest = names.digest(code.requirements, installer.get("image"), None if index is None else index.as_written())
    template["metadata"]["annotations"][names.REQUIREMENTS_ANNOTATION] = digest


def _login(index: Index | None) -> list[Object]:
    """As variables, since the kubelet then says in the pod's status if the Secret or a key is missing."""
    if index is None or index.secret is None:
        return []
    keys = {"TAILRACE_INDEX_USERNAME": index.username_key, "TAILRACE_INDEX_PASSWORD": index.password_key}
    return [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": index.secret, "key": key}}} for name, key in keys.items()
    ]
