"""Reads a StreamApp from a file the way `kubectl apply` does, and words what is wrong with it."""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tailrace.errors import ConfigError
from tailrace.spec.app import KIND, StreamApp
from tailrace.spec.fields import Model

MAX_BYTES = 4 * 1024 * 1024
_MAX_NODES = 200_000  # aliases let a few lines of YAML stand for billions of values

_YAML = "tag:yaml.org,2002:"
_NUMBERS = {
    "int": r"[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*)",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?",
}


class _KubectlLoader(yaml.SafeLoader):
    """Where PyYAML and kubectl differ, follows kubectl: dates and `12:30` are text, `1e3` is 1000 and `y` is true."""

    def construct_document(self, node: yaml.Node) -> Any:
        if any(count > _MAX_NODES for count, _ in enumerate(_walk(node))):
            raise yaml.MarkedYAMLError(problem=f"it expands to over {_MAX_NODES:,} values: use fewer YAML aliases")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    def construct_number(self, node: yaml.ScalarNode) -> float:
        number = self.construct_yaml_float(node)
        return int(number) if number.is_integer() else number


_KubectlLoader.yaml_implicit_resolvers = {
    first: [(tag, form) for tag, form in resolvers if tag.removeprefix(_YAML) in ("bool", "null", "merge")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_KubectlLoader.bool_values = {**yaml.SafeLoader.bool_values, "y": True, "n": False}
_KubectlLoader.add_implicit_resolver(f"{_YAML}bool", re.compile("[yYnN]$"), list("yYnN"))
for _kind, _form in _NUMBERS.items():
    _KubectlLoader.add_implicit_resolver(_YAML + _kind, re.compile(f"({_form})$"), list("-+.0123456789"))
_KubectlLoader.add_constructor(f"{_YAML}float", _KubectlLoader.construct_number)


def load_manifest(path: Path | str) -> StreamApp:
    """The one StreamApp in a file, which may hold other objects too. Raises `ConfigError`."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the manifest {path}: {error.strerror}") from None
    return parse_manifest(data, str(path))


def parse_manifest(data: bytes | str, origin: str = "the manifest") -> StreamApp:
    objects = _read_objects(data, origin)
    apps = [each for each in objects if each.get("kind") == KIND]
    if not apps:
        kinds = ", ".join(sorted({str(each["kind"]) for each in objects if each.get("kind")}))
        raise ConfigError(f"{origin} holds no object with `kind: {KIND}`" + (f", only {kinds}" if kinds else ""))
    if len(apps) > 1:
        raise ConfigError(f"{origin} holds {len(apps)} StreamApps: give each a file of its own")
    return parse_app(apps[0], origin)


def parse_app(document: Mapping[str, Any], origin: str = "the manifest") -> StreamApp:
    try:
        return StreamApp.model_validate(document)
    except ValidationError as error:
        faults = [_describe(detail) for detail in error.errors()]
        listed = f" {faults[0]}" if len(faults) == 1 else "".join(f"\n  {fault}" for fault in faults)
        raise ConfigError(f"{origin} is not a valid StreamApp:{listed}") from None


def _read_objects(data: bytes | str, origin: str) -> list[dict[str, Any]]:
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{origin} is over {MAX_BYTES >> 20} MiB, which is more than Kubernetes accepts")
    try:
        documents = list(yaml.load_all(data, _KubectlLoader))
    except yaml.MarkedYAMLError as error:
        line = "" if error.problem_mark is None else f", line {error.problem_mark.line + 1}"
        raise ConfigError(f"{origin}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{origin} is not text: save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{origin} is nested too deeply, or an alias in it refers to itself") from None
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML's constructors, given `!!int x` and the like
        raise ConfigError(f"{origin}: not valid YAML: {error}") from None
    objects = [each for each in documents if isinstance(each, dict)]
    lists = [each["items"] for each in objects if each.get("kind") == "List" and isinstance(each.get("items"), list)]
    return objects + [item for items in lists for item in items if isinstance(item, dict)]


def _walk(node: yaml.Node) -> Iterator[yaml.Node]:
    """Every node, as often as aliases repeat it. Refuses a key given twice, of which YAML would silently keep one."""
    yield node
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _walk(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is there twice", problem_mark=key.start_mark)
                seen.add(key.value)
            yield from _walk(key)
            yield from _walk(value)


def _describe(detail: ErrorDetails) -> str:
    location = detail["loc"]
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).removeprefix(".")
    match detail["type"]:
        case "missing":
            return f"{field} is required"
        case "extra_forbidden":
            known = _fields_at(location[:-1])
            close = difflib.get_close_matches(str(location[-1]), known, 1)
            return f"{field} is unknown: " + (f"did you mean {close[0]}?" if close else f"use {', '.join(known)}")
        case "value_error":
            return f"{field}: {detail['ctx']['error']}"
        case "model_type" | "dict_type":
            return f"{field} must be a mapping of fields"
        case "string_type" if isinstance(detail["input"], int | float):
            return f"{field} must be text: put it in quotes"
        case _:
            return f"{field}: {detail['msg'].removeprefix('Input ')}"


def _fields_at(location: tuple[int | str, ...]) -> list[str]:
    model: type[Model] = StreamApp
    for step in location:
        for field in model.model_fields.values():
            if field.alias == step:
                model = next(_models_in(field.annotation))
    return [str(field.alias) for field in model.model_fields.values()]


def _models_in(annotation: Any) -> Iterator[type[Model]]:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
