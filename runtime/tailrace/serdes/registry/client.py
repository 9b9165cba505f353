"""The connection to the registry, and the line between its faults and a record's.

Only one answer blames a record: that the schema it names does not exist. Everything else (no answer, a proxy's error
page, a refused password, a schema that may not be registered) would hit every record alike, so it raises
`UnavailableError`, and `on_error="skip"` cannot turn it into the loss of a whole topic.
"""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError

from tailrace.config import Config
from tailrace.errors import SerdeError, UnavailableError

# A request blocks its worker, and the engine tries again by itself.
_IMPATIENT = {"max.retries": 0, "timeout": 5}
_ITS_OWN = ("schema.registry.", "tailrace.schema.registry.", "basic.auth.", "bearer.auth.")
_SCHEMA_NOT_FOUND = 40403
_READING = ("get_schema", "get_schema_by_guid")
_REMEDIES = {
    401: "Check the registry's credentials.",
    403: "Give this user access to the subject.",
    404: "Check schema.registry.url, and that the schema is registered if auto.register.schemas is off.",
    409: "Make the schema compatible with the subject's earlier versions, or relax the subject's compatibility level.",
    422: "Correct the schema.",
}


class Registry:
    """Stands in for a SchemaRegistryClient, whose errors it sorts."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._connect(config.schema_registry or {})

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = functools.partial(self._call, name)
        setattr(self, name, method)
        return method

    def _connect(self, settings: Mapping[str, Any]) -> None:
        self._client = SchemaRegistryClient.new_client({**_IMPATIENT, **settings})
        self._settings = settings

    def _call(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        try:
            return getattr(self._client, name)(*arguments, **keywords)
        except SchemaRegistryError as error:
            if name in _READING and error.error_code == _SCHEMA_NOT_FOUND:
                raise SerdeError(f"it names schema {arguments[0]}, which {self._name} does not have") from None
            about = f"schema {arguments[0]}" if name in _READING else f"subject {arguments[0]}"
            remedy = _REMEDIES.get(error.http_status_code, "It will be asked again.")
            if error.http_status_code == 401 and (settings := self._config.schema_registry) != self._settings:
                self._connect(settings or {})  # the mounted password has been rotated
            raise UnavailableError(
                f"{self._name} answered HTTP {error.http_status_code} for {about}. {remedy}"
            ) from error
        except Exception as error:
            raise UnavailableError(
                f"{self._name} gave no usable answer ({type(error).__name__}). "
                "Check that it is up, and schema.registry.url. It will be asked again."
            ) from error

    @property
    def _name(self) -> str:
        return "Schema Registry at " + re.sub(r"//[^/,]*@", "//", self._config.registry_url or "")


def is_not_found(error: UnavailableError) -> bool:
    return isinstance(error.__cause__, SchemaRegistryError) and error.__cause__.http_status_code == 404


def registry_for(properties: Mapping[str, str]) -> Registry:
    """One client for all the serdes of an application, so that they share its cache."""
    if "schema.registry.url" not in properties:
        raise UnavailableError(
            "A serde needs Schema Registry, and none is named. Set schema.registry.url, or spec.kafka.schemaRegistry "
            "in a StreamApp. In a test, mock://any-name is a registry in memory."
        )
    return _registry(frozenset((name, value) for name, value in properties.items() if name.startswith(_ITS_OWN)))


@functools.cache
def _registry(properties: frozenset[tuple[str, str]]) -> Registry:
    try:
        return Registry(Config.parse({"application.id": "unused", "bootstrap.servers": "unused:1", **dict(properties)}))
    except (ValueError, TypeError, OSError) as error:
        raise UnavailableError(f"The Schema Registry client cannot start: {error}") from error
