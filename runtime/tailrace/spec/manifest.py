"""Finds the StreamApp in a file, and words what is wrong with it."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tailrace.errors import ConfigError
from tailrace.spec.app import KIND, StreamApp
from tailrace.spec.documents import MAX_BYTES, read_objects
from tailrace.spec.fields import Model


def load_manifest(path: Path | str) -> StreamApp:
    """The one StreamApp in a file, which may hold other objects too. Raises `ConfigError`."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the manifest {path}: {error.strerror}") from None
    return parse_manifest(data, str(path))


def parse_manifest(data: bytes | str, origin: str = "the manifest") -> StreamApp:
    objects = read_objects(data, origin)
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
            return f"{field}: {str(detail['ctx']['error']).removeprefix(f'{field} ')}"
        case "model_type" | "dict_type":
            return f"{field} must be a mapping of fields"
        case "string_type" if isinstance(detail["input"], int | float):
            return f"{field} must be text: put it in quotes"
        case "int_type" | "bool_type" if isinstance(detail["input"], str):
            return f"{field} must be {'a whole number' if detail['type'] == 'int_type' else 'true or false'}, unquoted"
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
