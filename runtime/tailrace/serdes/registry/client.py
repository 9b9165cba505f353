"""The connection to the registry, and the line between its faults and a record's.

Only one answer blames a record: that the schema it names does not exist, and still does not a while later. Everything
else (no answer, a proxy's error page, a refused password, a schema that may not be registered) would hit every record
alike, so it raises `UnavailableError`, and `on_error="skip"` cannot turn it into the loss of a whole topic.
"""

import functools
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError

from tailrace.config import Config
from tailrace.errors import SerdeError, UnavailableError
from tailrace.serdes.registry.patience import MissingSchemas, SchemaAwaitedError, Stall

# A request blocks its worker, and the engine tries again by itself.
_IMPATIENT = {"max.retries": 0, "timeout": 5}
_ITS_OWN = ("schema.registry.", "tailrace.schema.registry.", "basic.auth.", "bearer.auth.")
_SUBJECT_NOT_FOUND, _SCHEMA_NOT_FOUND = 40401, 40403
_NOT_FOUND_IN_MEMORY = 40400
_SLOW_SECONDS = 1
_READING = ("get_schema", "get_schema_by_guid")
_REMEDIES = {
    401: "Check the registry's credentials.",
    403: "Give this user access to the subject.",
    404: "Check schema.registry.url, and that the schema is registered if auto.register.schemas is off.",
    409: "Make the schema compatible with the subject's earlier versions, or relax the subject's compatibility level.",
    422: "Correct the schema.",
}
_NO_LATEST = (
    "A serde with no schema writes with its subject's latest version: register one, or give the serde a schema."
)


class Registry:
    """Stands in for a SchemaRegistryClient, whose errors it sorts."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._missing = MissingSchemas(time.monotonic)
        self._absent: set[str] = set()
        self._stall: Stall | None = None
        self._answered: set[tuple[Any, ...]] = set()
        """The calls that the client now answers from its cache."""
        self._connect(config.schema_registry or {})

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = functools.partial(self._call, name)
        setattr(self, name, method)
        return method

    def has_subject(self, subject: str) -> bool:
        """The first answer stands, so that all of a worker's tasks agree."""
        if subject in self._absent:
            return False
        try:
            self.get_latest_version(subject)
        except UnavailableError as error:
            if getattr(error.__cause__, "error_code", None) not in (_SUBJECT_NOT_FOUND, _NOT_FOUND_IN_MEMORY):
                raise
            self._absent.add(subject)
            return False
        return True

    def refresh_latest(self, subject: str) -> bool:
        """Whether the subject has gained a version since it was last asked for, which is then the one in use."""
        known = self.get_latest_version(subject)
        self._answered.discard(("get_version", subject, "latest"))
        if self.get_version(subject, "latest").version == known.version:
            return False
        self._client.clear_latest_caches()  # type: ignore[no-untyped-call]
        self._answered = {call for call in self._answered.copy() if not call[0].startswith("get_latest")}
        return True

    def _connect(self, settings: Mapping[str, Any]) -> None:
        self._client = SchemaRegistryClient.new_client({**_IMPATIENT, **settings})
        self._settings = settings
        self._answered = set()

    def _call(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        request = functools.partial(getattr(self._client, name), *arguments, **keywords)
        call = (name, *(each for each in arguments if each is not None))
        if (stall := self._stall) is not None and call not in self._answered:
            if not stall.is_over(request):
                raise UnavailableError(stall.message)
            self._stall = None
        started = time.monotonic()
        try:
            answer = request()
        except Exception as error:
            explained = self._explain(name, arguments, error)
            if _has_stalled(error, started):
                self._stall = Stall(str(explained), _has_stalled)
            raise explained from error
        self._answered.add(call)
        return answer

    def _explain(self, name: str, arguments: tuple[Any, ...], error: Exception) -> Exception:
        if not isinstance(error, SchemaRegistryError):
            return UnavailableError(
                f"{self._name} gave no usable answer ({type(error).__name__}). "
                "Check that it is up, and schema.registry.url. It will be asked again."
            )
        if name in _READING and error.error_code in (_SCHEMA_NOT_FOUND, _NOT_FOUND_IN_MEMORY):
            schema, subject = (*arguments, None)[:2]
            missing = f"it names schema {schema}, which {self._name} does not have"
            if error.error_code == _SCHEMA_NOT_FOUND and self._missing.may_yet_come(schema, subject):
                return SchemaAwaitedError(f"{missing}. Another of its nodes may have just stored it")
            return SerdeError(missing)
        about = f"schema {arguments[0]}" if name in _READING else f"subject {arguments[0]}"
        remedy = _REMEDIES.get(error.http_status_code, "It will be asked again.")
        if name == "get_latest_version" and error.error_code in (_SUBJECT_NOT_FOUND, _NOT_FOUND_IN_MEMORY):
            remedy = _NO_LATEST
        if error.http_status_code == 401 and (settings := self._config.schema_registry) != self._settings:
            self._connect(settings or {})  # the mounted password has been rotated
        return UnavailableError(f"{self._name} answered HTTP {error.http_status_code} for {about}. {remedy}")

    @property
    def _name(self) -> str:
        return "Schema Registry at " + re.sub(r"//[^/,]*@", "//", self._config.registry_url or "")


def _has_stalled(error: Exception, started: float) -> bool:
    """Whether a request took long and then got no answer, or only a gateway's that it had none."""
    was_answered = isinstance(error, SchemaRegistryError) and error.http_status_code < 500
    return not was_answered and time.monotonic() - started > _SLOW_SECONDS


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
