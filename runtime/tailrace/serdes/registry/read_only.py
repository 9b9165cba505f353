"""A registry for trial runs, whose code may have schemas that must not be registered until it is deployed."""

from functools import cache
from typing import Any

from confluent_kafka.schema_registry import RegisteredSchema, Schema

from tailrace.errors import UnavailableError
from tailrace.serdes.registry.client import Registry, is_not_found

_LARGEST_ID = 2**31 - 1


class ReadOnlyRegistry:
    """A schema that the real one lacks is kept in this process, with an id and a version far beyond any real ones."""

    def __init__(self, real: Registry) -> None:
        self._real = real
        self._kept: list[RegisteredSchema] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def register_schema(self, subject: str, schema: Schema, *more: Any, **options: Any) -> Any:
        return self.register_schema_full_response(subject, schema, *more, **options).schema_id

    def register_schema_full_response(self, subject: str, schema: Schema, *more: Any, **options: Any) -> Any:
        if (kept := self._find(subject=subject, schema=schema)) is not None:
            return kept
        # The real registry could not even parse a schema that refers to one that it lacks.
        if not any(self._find(subject=each.subject, version=each.version) for each in schema.references or ()):
            try:
                return self._real.lookup_schema(subject, schema, *more, **options)
            except UnavailableError as error:
                if not is_not_found(error):
                    raise
        number = _LARGEST_ID - len(self._kept)
        self._kept.append(RegisteredSchema(subject=subject, version=number, schema_id=number, guid=None, schema=schema))
        return self._kept[-1]

    def lookup_schema(self, subject: str, schema: Schema, *more: Any, **options: Any) -> Any:
        kept = self._find(subject=subject, schema=schema)
        return self._real.lookup_schema(subject, schema, *more, **options) if kept is None else kept

    def get_schema(self, schema_id: int, *more: Any, **options: Any) -> Any:
        kept = self._find(schema_id=schema_id)
        return self._real.get_schema(schema_id, *more, **options) if kept is None else kept.schema

    def get_version(self, subject: str, version: int | str, *more: Any, **options: Any) -> Any:
        kept = self._find(subject=subject, version=version)
        return self._real.get_version(subject, version, *more, **options) if kept is None else kept

    def _find(self, **fields: object) -> RegisteredSchema | None:
        return next((each for each in self._kept if all(getattr(each, k) == v for k, v in fields.items())), None)


@cache
def read_only(real: Registry) -> ReadOnlyRegistry:
    """One for all serdes, so that each can read what another has written."""
    return ReadOnlyRegistry(real)
