"""What a deploy applies: the manifest's objects, with `spec.source` pointing at a ConfigMap of the packed files.

That ConfigMap is named after its content and never changes. So code and spec change in one step, the StreamApp's
generation counts every deploy, and two deploys at once cannot mix their files.
"""

import base64
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tailrace.errors import ConfigError
from tailrace.spec.app import KIND, StreamApp
from tailrace.spec.documents import read_objects
from tailrace.spec.manifest import load_manifest, parse_app
from tailrace.spec.plain_secrets import plain_secrets
from tailrace.spec.source import Source
from tailrace_operator import names
from tailrace_operator.names import Object
from tailrace_operator.objects.revision import immutable_config_map
from tailrace_operator.plugin.deploy.packing import Files, refuse_too_large

PINS_FILE = "requirements.lock"


@dataclass(frozen=True)
class Manifests:
    app: Object
    others: list[Object]
    """Whatever else the manifest's file holds."""
    code: Object | None = None
    """None if the code is in the image."""

    @classmethod
    def read(cls, path: Path) -> "Manifests":
        if (exposed := plain_secrets(load_manifest(path).spec)) is not None:
            raise ConfigError(f"{path} is not a valid StreamApp: {exposed}")
        objects = [each for each in read_objects(path.read_bytes(), str(path)) if each.get("kind") != "List"]
        (app,) = (each for each in objects if each.get("kind") == KIND)
        return cls(app, [each for each in objects if each is not app])

    @property
    def model(self) -> StreamApp:
        return parse_app(self.app)

    @property
    def namespace(self) -> str | None:
        """The one that the manifest names."""
        namespace: str | None = self.app["metadata"].get("namespace")
        return namespace

    @property
    def objects(self) -> list[Object]:
        """In the order in which to apply them."""
        return [*self.others, *([] if self.code is None else [self.code]), self.app]

    def in_namespace(self, namespace: str | None) -> "Manifests":
        if namespace is None:
            return self
        if self.namespace not in (None, namespace):
            raise ConfigError(f"The manifest is for the namespace {self.namespace}, and not {namespace}.")
        return Manifests({**self.app, "metadata": {**self.app["metadata"], "namespace": namespace}}, self.others)

    def with_code(self, files: Files, pins: str) -> "Manifests":
        files = files | ({PINS_FILE: pins.encode()} if pins else {})
        refuse_too_large({path: len(content) for path, content in files.items()})
        keys, name = _keys(files), self.app["metadata"]["name"]
        sections = _sections({keys[path]: content for path, content in files.items()})
        written = self.app["spec"].get("source") or {}
        code = immutable_config_map(f"{name}-code-{names.digest(sections)}", sections)
        code["metadata"]["labels"] = {names.SOURCE_LABEL: name}
        if self.namespace is not None:
            code["metadata"]["namespace"] = self.namespace
        source = {"configMap": code["metadata"]["name"]}
        if any(key != path for path, key in keys.items()):
            source["items"] = [{"key": key, "path": path} for path, key in keys.items()]
        if pins:
            source |= {"requirements": PINS_FILE, **({"index": written["index"]} if written.get("index") else {})}
        return Manifests({**self.app, "spec": {**self.app["spec"], "source": source}}, self.others, code)


def files_in(config_map: Object, source: Source) -> Files:
    contents = {key: text.encode() for key, text in config_map.get("data", {}).items()}
    contents |= {key: base64.b64decode(text) for key, text in config_map.get("binaryData", {}).items()}
    return {item.path: contents[item.key] for item in source.items if item.key in contents} or contents


def as_yaml(*objects: Object) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


class _Dumper(yaml.SafeDumper):
    """Writes code as blocks, which can be reviewed. Quotes whatever else kubectl could take for other than text."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_ambiguous = re.fullmatch("[yYnN]|[-+.0-9].*", text) is not None
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else '"' * is_ambiguous or None)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def _keys(files: Files) -> dict[str, str]:
    """A key cannot hold a slash, or most other characters."""
    keys: dict[str, str] = {}
    for path in sorted(files):
        key = re.sub("[^-._a-zA-Z0-9]", "_", path.replace("/", "."))[:200]
        keys[path] = f"{key}.{names.digest(path)}" if key in keys.values() else key
    return keys


def _sections(contents: dict[str, bytes]) -> Object:
    """Only plain text goes in `data`, since other characters do not survive every tool's YAML."""
    sections: Object = {}
    for key, content in contents.items():
        text = content.decode(errors="surrogateescape")
        if re.sub("[\t\r\n]", "", text).isprintable():
            sections.setdefault("data", {})[key] = text
        else:
            sections.setdefault("binaryData", {})[key] = base64.b64encode(content).decode()
    return sections
