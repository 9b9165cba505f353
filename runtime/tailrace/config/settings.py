"""`Config`: an application's properties, checked and typed."""

# ruff: noqa: RUF009 - `_property` is `dataclasses.field`

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from tailrace.config import java, librdkafka, roles
from tailrace.config.files import KeyInFile, read_credential
from tailrace.config.memory import DEFAULT_PER_WORKER, MemoryShares, container_limit
from tailrace.config.roles import Role
from tailrace.config.sorting import Sorted, split_name
from tailrace.config.topics import DeclaredTopic, declared_topics
from tailrace.config.values import (
    boolean,
    brokers,
    integer,
    one_of,
    path,
    shown,
    size,
    text,
    topic_name,
    urls,
)
from tailrace.errors import ConfigError
from tailrace.secrecy import FILE_PREFIX, asks_for_tls, is_secret
from tailrace.times import DAY_MS

OffsetReset = Literal["earliest", "latest", "none"]

_REQUIRED = ("application.id", "bootstrap.servers")
_TEMPORARY = Path(os.environ.get("TMPDIR") or "/tmp")  # tempfile would write there to find out, and may fail
_GUARANTEES = {"exactly_once": True, "exactly_once_v2": True, "at_least_once": False}
_RESETS = {"earliest": "earliest", "latest": "latest", "none": "none", "error": "none"}
_TLS_FILES = ("ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.keystore.location")
_TLS_TEXTS = ("ssl.ca.pem", "ssl.certificate.pem", "ssl.key.pem")


def _property(name: str, read: Callable[[str], object], default: object = MISSING) -> Any:
    return field(default=default, metadata={"name": name, "read": read})


@dataclass(frozen=True, kw_only=True, repr=False)
class Config:
    """Make one with `Config.parse`. docs/properties.md says what each property does."""

    application_id: str = _property("application.id", topic_name)
    bootstrap_servers: str = _property("bootstrap.servers", brokers)
    client_id: str | None = _property("client.id", text, None)
    exactly_once: bool = _property("processing.guarantee", one_of(_GUARANTEES), True)
    endpoint: str | None = _property("application.server", text, None)
    workers: int | None = _property("num.stream.threads", integer(1, 1024), None)
    state_dir: Path = _property("state.dir", path, _TEMPORARY / "tailrace")

    key_serde: str | None = _property("default.key.serde", java.serde_name, None)
    value_serde: str | None = _property("default.value.serde", java.serde_name, None)
    offset_reset: OffsetReset | None = _property("auto.offset.reset", one_of(_RESETS), None)
    named_dead_letter_topic: str | None = _property("errors.dead.letter.queue.topic.name", topic_name, None)
    declared_topics: tuple[DeclaredTopic, ...] = _property("tailrace.topics", declared_topics, ())

    commit_interval_ms: int = _property("commit.interval.ms", integer(0, 400_000), 100)
    transaction_timeout_ms: int = _property("transaction.timeout.ms", integer(1000, 2**31 - 1), 60_000)
    max_task_idle_ms: int = _property("max.task.idle.ms", integer(-1), 0)
    ordered_repartitions: bool = _property("tailrace.repartition.ordered", boolean, True)
    poll_ms: int = _property("poll.ms", integer(1, 10_000), 100)
    max_poll_records: int = _property("max.poll.records", integer(1, 1_000_000), 1000)
    buffered_records: int | None = _property("buffered.records.per.partition", integer(1), None)
    task_timeout_ms: int = _property("task.timeout.ms", integer(0), 300_000)

    largest_metadata: int = _property("tailrace.offset.metadata.max.bytes", integer(4096), 4096)
    memory_bytes: int | None = _property("tailrace.memory.bytes", size, None)
    cache_bytes: int | None = _property("statestore.cache.max.bytes", size, None)
    uncommitted_bytes: int | None = _property("statestore.uncommitted.max.bytes", size, None)
    cleanup_delay_ms: int = _property("state.cleanup.delay.ms", integer(0), 600_000)

    replication_factor: int = _property("replication.factor", integer(-1, 32767), -1)
    purge_interval_ms: int = _property("repartition.purge.interval.ms", integer(0), 30_000)
    extra_retention_ms: int = _property("windowstore.changelog.additional.retention.ms", integer(0), DAY_MS)

    standby_replicas: int = _property("num.standby.replicas", integer(0, 1000), 0)
    acceptable_recovery_lag: int = _property("acceptable.recovery.lag", integer(0), 10_000)
    max_warmup_replicas: int | None = _property("max.warmup.replicas", integer(1), None)
    session_timeout_ms: int = _property("session.timeout.ms", integer(1, 3_600_000), 10_000)
    heartbeat_interval_ms: int | None = _property("heartbeat.interval.ms", integer(1, 3_600_000), None)
    max_poll_interval_ms: int = _property("max.poll.interval.ms", integer(1, DAY_MS), 300_000)
    drain_timeout_ms: int = _property("tailrace.drain.timeout.ms", integer(0), 20_000)
    owner: str | None = _property("tailrace.owner", text, None)
    allow_state_loss: bool = _property("tailrace.allow.state.loss", boolean, False)

    username_file: Path | None = _property("tailrace.sasl.username.file", path, None)
    password_file: Path | None = _property("tailrace.sasl.password.file", path, None)
    registry_url: str | None = _property("schema.registry.url", urls, None)
    registry_username_file: Path | None = _property("tailrace.schema.registry.username.file", path, None)
    registry_password_file: Path | None = _property("tailrace.schema.registry.password.file", path, None)

    properties: Mapping[str, str]  # as given, credentials included
    warnings: tuple[str, ...]
    topic_settings: Mapping[str, str]  # for internal topics, from `topic.*`
    _clients: Mapping[str, Mapping[str, object]]
    _registry: Mapping[str, str]
    _files: Mapping[str, Path]  # from `tailrace.file.*`

    @classmethod
    def parse(cls, properties: Mapping[str, object]) -> "Config":
        """Check every property, and raise one ConfigError that lists every mistake. Reads no file."""
        raw = {_as_name(key): _as_text(value) for key, value in properties.items() if value is not None}
        declared = {each.metadata["name"]: each for each in dataclasses.fields(cls) if each.metadata}
        found = Sorted({name: each.metadata["read"] for name, each in declared.items()})
        found.add_all(raw)
        _follow_tls_prefix(raw, found)
        given = {java.SYNONYMS.get(key, key) for key in raw}
        found.errors += [f"{name} is required." for name in _REQUIRED if name not in given]
        if not found.errors:
            values: dict[str, Any] = {declared[name].name: value for name, value in found.engine.items()}
            values.setdefault("transaction_timeout_ms", max(60_000, 2 * values.get("commit_interval_ms", 0)))
            config = cls(
                **values,
                properties={str(key): value for key, value in raw.items()},
                warnings=tuple(found.warnings),
                topic_settings=found.topics,
                _clients=found.clients,
                _registry=found.registry,
                _files=found.files,
            )
            found.errors += config._contradictions()
            if not found.errors:
                return config
        raise ConfigError("\n".join(found.errors))

    def with_properties(self, changes: Mapping[str, object]) -> "Config":
        return Config.parse({**self.properties, **changes})

    def __repr__(self) -> str:
        return f"Config({ {key: shown(key, value) for key, value in sorted(self.properties.items())} })"

    @property
    def dead_letter_topic(self) -> str:
        return self.named_dead_letter_topic or f"{self.application_id}-dead-letters"

    @property
    def folding(self) -> bool:
        return self.cache_bytes != 0

    @property
    def largest_record_bytes(self) -> int:
        """The most that a record's key and value may come to, leaving room for its framing."""
        return int(str(self._chosen("producer").get("message.max.bytes", 1_000_000))) - 100

    @property
    def memory(self) -> MemoryShares:
        """One worker's part of the pod's memory."""
        total = container_limit() if self.memory_bytes is None else self.memory_bytes
        return MemoryShares.of(DEFAULT_PER_WORKER if total is None else total // (self.workers or 1))

    def client(self, role: Role) -> dict[str, Any]:
        """librdkafka's settings for one kind of client, with the credentials that are in their files now."""
        settings = roles.defaults(role, self.memory.fetching) | self._with_files_read()._chosen(role)
        settings["bootstrap.servers"] = self.bootstrap_servers
        settings["client.id"] = f"{self.client_id or self.application_id}-{role}"
        if role not in ("admin", "producer"):
            settings["group.id"] = self.application_id
            # librdkafka refuses a fetch limit below the largest message.
            largest = int(str(settings.get("message.max.bytes", 0)))
            settings["fetch.max.bytes"] = max(int(str(settings["fetch.max.bytes"])), largest)
        if role == "member":
            settings["session.timeout.ms"] = self.session_timeout_ms
            settings["max.poll.interval.ms"] = self.max_poll_interval_ms
            settings["heartbeat.interval.ms"] = self.heartbeat_interval_ms or min(self.session_timeout_ms // 3, 1000)
        if "sasl.oauthbearer.token.endpoint.url" in settings:
            settings.setdefault("sasl.oauthbearer.method", "oidc")  # Java selects it with a class name
        if self.username_file is not None:
            settings["sasl.username"] = read_credential(self.username_file)
        if self.password_file is not None:
            settings["sasl.password"] = read_credential(self.password_file)
        return settings

    @property
    def schema_registry(self) -> dict[str, str] | None:
        """Settings for confluent-kafka's SchemaRegistryClient, or None if no registry is named."""
        if self.registry_url is None:
            return None
        settings = {"url": self.registry_url, **self._with_files_read()._registry}
        if self.registry_username_file is not None and self.registry_password_file is not None:
            files = (self.registry_username_file, self.registry_password_file)
            settings["basic.auth.user.info"] = ":".join(map(read_credential, files))
        return settings

    @property
    def credential_files(self) -> list[Path]:
        """The files that Kafka clients read once, so that a change needs new clients."""
        named = {str(each[name]) for each in self._clients.values() for name in _TLS_FILES if name in each}
        own = {file for file in (self.username_file, self.password_file) if file is not None}
        return sorted(own | set(self._files.values()) | {Path(name) for name in named - {"probe"}})

    @property
    def secrets(self) -> set[str]:
        """Every credential, so that a log can be kept clean of them."""
        found = {value for key, value in self.properties.items() if is_secret(key)}
        found |= {str(value) for each in self._clients.values() for key, value in each.items() if is_secret(key)}
        if self._files:
            with contextlib.suppress(ConfigError):
                found |= self._with_files_read().secrets
        for file in (self.password_file, self.registry_password_file):
            with contextlib.suppress(ConfigError):
                found |= set() if file is None else {read_credential(file)}
        found |= {value.partition(":")[2] for key, value in self._registry.items() if key == "basic.auth.user.info"}
        found |= {urlsplit(url).password or "" for url in (self.registry_url or "").split(",")}
        return found - {""}

    def _with_files_read(self) -> "Config":
        """With what each `tailrace.file.*` holds now, in place of its path."""
        if not self._files:
            return self
        others = {key: value for key, value in self.properties.items() if not key.startswith(FILE_PREFIX)}
        return Config.parse(others | {key: read_credential(file) for key, file in self._files.items()})

    def _chosen(self, role: Role) -> dict[str, object]:
        own = {"admin": {}, "producer": librdkafka.PRODUCER}.get(role, librdkafka.CONSUMER)
        return {
            name: value
            for prefix in roles.PREFIXES[role]
            for name, value in self._clients.get(prefix, {}).items()
            if name in librdkafka.COMMON or name in own
        }

    def _contradictions(self) -> list[str]:
        producer = self._chosen("producer")
        protocol, mechanism = str(producer.get("security.protocol", "plaintext")), producer.get("sasl.mechanism")
        named = {*producer, *(split_name(key)[1] for key in self._files)}
        has_user = self.username_file is not None or bool(named & {"sasl.username", "sasl.jaas.config"})
        has_password = self.password_file is not None or bool(named & {"sasl.password", "sasl.jaas.config"})
        rules = {
            "application.id leaves no room for its internal topics' names: use 200 characters at most.": (
                len(self.application_id) > 200
            ),
            "transaction.timeout.ms must be longer than commit.interval.ms.": (
                self.transaction_timeout_ms <= self.commit_interval_ms
            ),
            "heartbeat.interval.ms must be shorter than session.timeout.ms.": (
                (self.heartbeat_interval_ms or 0) >= self.session_timeout_ms
            ),
            "max.poll.interval.ms must be at least session.timeout.ms.": (
                self.max_poll_interval_ms < self.session_timeout_ms
            ),
            "replication.factor must be 1 or more, or -1 to follow the inputs.": self.replication_factor == 0,
            "max.in.flight.requests.per.connection must be 5 or less, or the producer may reorder records.": (
                int(str(producer.get("max.in.flight.requests.per.connection", 5))) > 5
            ),
            "retries must be 1 or more, which an idempotent producer needs.": producer.get("retries") == 0,
            f"security.protocol is {protocol.upper()}, so sasl.mechanism is required.": (
                protocol.startswith("sasl") and mechanism is None
            ),
            f"sasl.mechanism is {mechanism}, so security.protocol must be SASL_SSL or SASL_PLAINTEXT.": (
                mechanism is not None and not protocol.startswith("sasl")
            ),
            f"{mechanism} needs sasl.username, and sasl.password or tailrace.sasl.password.file.": (
                mechanism not in (None, "OAUTHBEARER") and not (has_user and has_password)
            ),
            "Certificates are set, but security.protocol is not SSL or SASL_SSL, so nothing would be encrypted.": (
                not protocol.endswith("ssl") and bool(named & {*_TLS_FILES, *_TLS_TEXTS})
            ),
            "tailrace.schema.registry.username.file and tailrace.schema.registry.password.file go together.": (
                (self.registry_username_file is None) != (self.registry_password_file is None)
            ),
        }
        return [message for message, broken in rules.items() if broken]


def _follow_tls_prefix(raw: Mapping[str, str], found: Sorted) -> None:
    """Whoever writes `SASL_SSL://host` expects encryption, so the prefix chooses the protocol or must agree with it."""
    servers = " ".join(value for key, value in raw.items() if split_name(key) == ("", "bootstrap.servers"))
    if not asks_for_tls(servers):
        return
    common = found.clients.setdefault("", {})
    common.setdefault("security.protocol", "sasl_ssl" if "sasl.mechanism" in common else "ssl")
    found.errors += [
        f"The prefix in bootstrap.servers asks for TLS, but {prefix}security.protocol has none. Remove one of the two."
        for prefix, settings in found.clients.items()
        if str(settings.get("security.protocol")).endswith("plaintext")
    ]


def _as_name(key: object) -> str:
    name = str(key).strip()
    return KeyInFile.at(name, key.file, key.line) if isinstance(key, KeyInFile) else name


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)
