"""Sort raw properties by who reads them: the engine, a Kafka client, the schema registry or an internal topic."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.config import java, librdkafka
from tailrace.config.files import KeyInFile
from tailrace.config.values import brokers, path, shown
from tailrace.secrecy import FILE_PREFIX

_CLIENT_PREFIX = re.compile(r"((?:(?:main|restore|global)\.)?consumer\.|producer\.|admin\.|)(.*)", re.DOTALL)
# What may be quoted as a name. In a file, a line of a pasted key or password is read as a name too.
_NAME = re.compile(r"[\w. -]{1,100}")
_DOTTED_NAME = re.compile(r"[a-z][a-z0-9_-]*(\.[a-z0-9_-]+)+")
_CLIENT_READERS = librdkafka.COMMON | librdkafka.CONSUMER | librdkafka.PRODUCER
_REGISTRY = {
    f"{prefix}{name}": name
    for prefix in ("", "schema.registry.")
    for name in (
        "basic.auth.user.info",
        *(f"bearer.auth.{part}" for part in ("token", "credentials.source", "issuer.endpoint.url", "scope")),
        *(f"bearer.auth.{part}" for part in ("client.id", "client.secret", "logical.cluster", "identity.pool.id")),
    )
} | {
    f"schema.registry.{name}": name
    for name in ("ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.key.password", "proxy")
}
# Only free text may come from a file, so that all else can be checked without reading one.
_CLIENT_TEXTS = {name for name, read in _CLIENT_READERS.items() if read in (str, str.strip)}
_CLIENT_TEXTS |= {"sasl.jaas.config", "ssl.truststore.password"}
_TOPIC_SETTINGS = """
    cleanup.policy compression.gzip.level compression.lz4.level compression.type compression.zstd.level
    delete.retention.ms file.delete.delay.ms flush.messages flush.ms index.interval.bytes local.retention.bytes
    local.retention.ms max.compaction.lag.ms max.message.bytes message.timestamp.after.max.ms
    message.timestamp.before.max.ms min.cleanable.dirty.ratio min.compaction.lag.ms min.insync.replicas preallocate
    remote.storage.enable retention.bytes retention.ms segment.bytes segment.index.bytes segment.jitter.ms segment.ms
    unclean.leader.election.enable"""
_TOPIC_NAMES = {f"topic.{name}" for name in _TOPIC_SETTINGS.split()}


@dataclass(repr=False)
class Sorted:
    """Properties under their canonical names, with their values read. `errors` has every mistake, not just one."""

    readers: Mapping[str, Callable[[str], object]]
    engine: dict[str, object] = field(default_factory=dict)
    clients: dict[str, dict[str, object]] = field(default_factory=dict)  # by prefix
    registry: dict[str, str] = field(default_factory=dict)
    topics: dict[str, str] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)  # by the property whose value each holds
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    _stray_lines: dict[str, list[int]] = field(default_factory=dict)  # by file

    def add_all(self, properties: Mapping[str, str]) -> None:
        for key in sorted(properties, key=lambda key: len(split_name(key)[0])):  # the narrowest prefix wins
            try:
                self._add(key, properties[key])
            except ValueError as wanted:
                self.errors.append(f"{key} {wanted}; it is {shown(key, properties[key])!r}.")
        self.errors += [f"{key} is given both as a value and as a secret." for key in self.files if key in properties]
        self.errors += [_stray(file, sorted(lines)) for file, lines in self._stray_lines.items()]

    def _add(self, key: str, value: str) -> None:
        prefix, name = split_name(key)
        if key.startswith(FILE_PREFIX):
            self._add_file(key.removeprefix(FILE_PREFIX), path(value))
        elif prefix and name == "bootstrap.servers":
            brokers(value)
            self.warnings.append(f"{key} has no effect: every client uses bootstrap.servers.")
        elif name in self.readers and prefix.startswith(("restore.", "global.")):
            self.readers[name](value)
            self.warnings.append(f"{key} has no effect: that client reads whole changelogs, in its own way.")
        elif name in self.readers:
            self.engine[name] = self.readers[name](value)
        elif name in _CLIENT_READERS:
            self._add_client_property(prefix, name, value)
        elif name == "sasl.jaas.config":
            self.clients.setdefault(prefix, {}).update(java.jaas_properties(value))
        elif name in java.FIXED:
            allowed, remedy = java.FIXED[name]
            if value.strip().rpartition(".")[2].lower() not in map(str.lower, allowed):
                self.errors.append(f"{key} cannot be {shown(key, value)!r}: {remedy}.")
        elif name in java.NO_EFFECT or name.startswith("client.tag."):
            self.warnings.append(f"{key} has no effect: {java.NO_EFFECT.get(name, 'set TAILRACE_ZONE instead')}.")
        elif key in _REGISTRY:
            self.registry[_REGISTRY[key]] = value.strip()
        elif key.removeprefix("schema.registry.") == "basic.auth.credentials.source":
            if value.strip() not in ("USER_INFO", "URL"):
                raise ValueError("must be USER_INFO or URL")
        elif key in _TOPIC_NAMES:
            self.topics[key.removeprefix("topic.")] = value.strip()
        else:
            self._refuse_unknown(key, value, prefix, name)

    def _add_file(self, key: str, file: Path) -> None:
        if key in _REGISTRY or split_name(key)[1] in _CLIENT_TEXTS:
            self.files[key] = file
            return
        close = difflib.get_close_matches(key, [*_CLIENT_TEXTS, *_REGISTRY], n=1, cutoff=0.7)
        advice = f"Did you mean {close[0]!r}?" if close else "Only credentials and other text for a client can."
        self.errors.append(f"{key!r} cannot come from a Secret or a {FILE_PREFIX}* property. {advice}")

    def _add_client_property(self, prefix: str, name: str, value: str) -> None:
        if name in librdkafka.PRODUCER and prefix not in ("", "producer."):
            raise ValueError("is for producers only")
        if name in librdkafka.CONSUMER and prefix in ("admin.", "producer."):
            raise ValueError("is for consumers only")
        if name == "ssl.ca.location" and value.strip().endswith((".jks", ".p12", ".pfx")):
            raise ValueError("must be a PEM file (`keytool -list -rfc -keystore FILE` prints one)")
        # Java's ways to say "no host name check" and "the system's buffer size".
        java_forms = {("ssl.endpoint.identification.algorithm", ""): "none"}
        java_forms |= {(f"socket.{way}.buffer.bytes", "-1"): "0" for way in ("send", "receive")}
        read = _CLIENT_READERS[name]
        self.clients.setdefault(prefix, {})[name] = read(java_forms.get((name, value.strip()), value))

    def _refuse_unknown(self, key: str, value: str, prefix: str, name: str) -> None:
        known = [*self.readers, *_CLIENT_READERS, *java.SYNONYMS, *java.FIXED, *java.NO_EFFECT, "sasl.jaas.config"]
        spelt = re.sub(r"[_-]", ".", name.lower())
        close = difflib.get_close_matches(spelt, [*known, *_REGISTRY, *_TOPIC_NAMES], n=1, cutoff=0.7)
        advice = f"Did you mean {prefix + close[0]!r}?" if close else "docs/properties.md lists them all."
        if not isinstance(key, KeyInFile):
            subject = repr(key) if _NAME.fullmatch(key) else f"A name of {len(key)} characters, not shown,"
            self.errors.append(f"{subject} is not a property. {advice}")
        elif value and _NAME.fullmatch(key) and (close or _DOTTED_NAME.fullmatch(key)):
            self.errors.append(f"{key.file}, line {key.line}: {key!r} is not a property. {advice}")
        else:
            self._stray_lines.setdefault(key.file, []).append(key.line)


def split_name(key: str) -> tuple[str, str]:
    """The prefix that narrows a property down to one client, which may be empty, and the property's canonical name."""
    parts = _CLIENT_PREFIX.fullmatch(key)
    assert parts is not None
    return parts[1], java.SYNONYMS.get(parts[2], parts[2])


def _stray(file: str, lines: list[int]) -> str:
    is_run = len(lines) > 2 and lines[-1] - lines[0] == len(lines) - 1
    numbers = f"{lines[0]} to {lines[-1]}" if is_run else ", ".join(map(str, lines))
    return (
        f"{file}, {'line' if len(lines) == 1 else 'lines'} {numbers}: not NAME=VALUE with a property's name. "
        "If a value goes on over several lines, as a PEM key does, end each but the last with \\n\\"
    )
