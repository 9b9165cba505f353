"""A class that has the name of a union's record stands for that branch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from types import UnionType
from typing import Any, Union, get_args, get_origin

from msgspec import Struct

from tailrace.serdes.losses import fields_of
from tailrace.serdes.registry.avro_branches import BRANCH
from tailrace.serdes.registry.avro_writing import short_name
from tailrace.serdes.type_arguments import field_annotations
from tailrace.serdes.typed_json import is_model


def classes_in(kind: Any) -> dict[str, type]:
    """The record classes at any depth of an annotation, by name."""
    return {each.__name__: each for each in _walk(kind)[0]}


def classes_in_unions(kind: Any) -> set[str]:
    """The names of the record classes that share a union with another."""
    classes, annotations = _walk(kind)
    unions = (each for each in annotations if get_origin(each) in (Union, UnionType))
    members = ([member for member in get_args(union) if member in classes] for union in unions)
    return {member.__name__ for each in members if len(each) > 1 for member in each}


def _walk(kind: Any) -> tuple[list[type], list[Any]]:
    """The record classes within an annotation, and every annotation."""
    found: list[type] = []
    pending = [kind]
    for each in pending:
        pending += get_args(each)
        if isinstance(each, type) and each not in found:
            if is_model(each):
                found.append(each)
                pending += [field.annotation for field in each.model_fields.values()]  # type: ignore[attr-defined]
            elif is_dataclass(each) or issubclass(each, Struct):
                found.append(each)
                pending += field_annotations(each).values()
    return found, pending


def with_instances(plain: Any, classes: Mapping[str, type], convert: Callable[[Any, type], Any]) -> Any:
    """Turns each record that tells its branch into an instance of that branch's class, if there is one."""
    if isinstance(plain, list):
        return [with_instances(item, classes, convert) for item in plain]
    if not isinstance(plain, dict):
        return plain
    record = {key: with_instances(item, classes, convert) for key, item in plain.items()}
    if isinstance(name := record.get(BRANCH), str) and (kind := classes.get(short_name(name))) is not None:
        del record[BRANCH]
        return convert(record, kind)
    return record


def name_branches(plain: Any, obj: Any, look_alikes: Mapping[str, Any]) -> None:
    """Adds to the dicts of `plain`, which was made from `obj`, the branches that their classes stood for."""
    pending = [(plain, obj)]
    for made, source in pending:
        if isinstance(made, list | tuple) and isinstance(source, list | tuple):
            pending += zip(made, source, strict=False)
        elif isinstance(made, dict):
            parts = source if isinstance(source, Mapping) else fields_of(source) or {}
            pending += [(item, parts[key]) for key, item in made.items() if key in parts]
            names = [name for name in look_alikes if short_name(name) == type(source).__name__]
            if len(names) == 1:
                made.setdefault(BRANCH, names[0])
                # msgspec needs a tag on the Structs of a union, for which the schema need have no field.
                tag = source.__struct_config__.tag_field if isinstance(source, Struct) else None
                if tag not in (BRANCH, *(field["name"] for field in look_alikes[names[0]]["fields"])):
                    made.pop(tag, None)
