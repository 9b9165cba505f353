import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.config import Config
from tailrace.errors import ConfigError
from tailrace.spec.documents import MAX_BYTES
from tailrace.spec.manifest import load_manifest, parse_manifest
from tailrace.spec.properties import app_properties
from tests.harness.manifests import INVALID, VALID, manifest
from tests.harness.strategies import examples


@pytest.mark.parametrize("case", ["CRLF and a byte order mark", "UTF-16", "several documents"])
def test_how_the_file_was_saved_changes_nothing(case):
    assert parse_manifest(VALID[case]) == parse_manifest(manifest())


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("unquoted config", {"a": "100", "b": "true", "c": "0.5", "d": "1000", "e": "false", "f": "12:30", "g": "1"}),
        ("nested, listed and empty config", {"commit.interval.ms": "5", "debug": "cgrp,eos"}),
        ("a broker list as pasted", {"bootstrap.servers": "a:9092,b:9093,[::1]:9094"}),
        (
            "empty fields",
            {"security.protocol": "SSL", "application.id": "default.app", "tailrace.owner": "default/app"},
        ),
    ],
)
def test_properties(case, expected):
    assert expected.items() <= app_properties(parse_manifest(VALID[case])).items()


def test_the_runtime_takes_the_properties():
    app = parse_manifest(manifest("processingGuarantee: exactly_once_v2\n  workers: 3\n  standbyReplicas: 1"))
    config = Config.parse(app_properties(app))
    assert (config.exactly_once, config.workers, config.standby_replicas, config.owner) == (True, 3, 1, "default/app")


def test_the_runtime_takes_the_topics():
    topics = Config.parse(app_properties(parse_manifest(VALID["topics"]))).declared_topics
    assert [(t.name, t.partitions, t.config) for t in topics] == [("a.b", 3, {"retention.ms": "-1"}), ("c", 1, {})]


def test_a_local_broker_gets_none_of_the_clusters_security():
    sasl = "sasl: {mechanism: PLAIN, secret: s, username: u}"
    app = parse_manifest(manifest("config: {ssl.endpoint.identification.algorithm: none}", kafka=sasl))
    assert app_properties(app)["security.protocol"] == "SASL_PLAINTEXT"
    assert set(app_properties(app, "localhost:1")) == {"application.id", "bootstrap.servers", "tailrace.owner"}


@pytest.mark.parametrize(("written", "module"), [("app.py", "app"), ("./a/b.py:x", "a.b:x"), ("a.happy", "a.happy")])
def test_a_file_stands_for_its_module(written, module):
    assert parse_manifest(manifest(topology=written)).spec.topology == module


_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
_MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        *INVALID.values(),
        (manifest("replica: 3"), "did you mean replicas?"),
        (manifest("env: [{name: A, value: true}]"), "put it in quotes"),
        (manifest("\tsuspend: true"), "line 10: not valid YAML"),
        (manifest("replicas: !!int x"), "not valid YAML"),
        (manifest("replicas: 1\n  replicas: 2"), "line 11: not valid YAML: replicas is there twice"),
        (manifest("config: {state: {dir: /x}}"), "state.dir"),
        (manifest() + b"---\n" + manifest(name="other"), "2 StreamApps"),
        (b"kind: Deployment", "only Deployment"),
        (b"", "no object with"),
        (manifest("\tsuspend: true"), "Line 10 is indented with a tab"),
        (manifest().replace(b"apiVersion: ", "apiVersion:\xa0".encode()), "Line 1 has a no-break space"),
        (manifest('replicas: "3"'), "spec.replicas must be a whole number, unquoted"),
        (manifest('suspend: "false"'), "spec.suspend must be true or false, unquoted"),
        (manifest(name="Café"), "StreamApp: metadata.name: must start with a letter"),
        (b"name: caf\xe9", "UTF-8"),
        (b"a: &a [*a]", "refers to itself"),
        pytest.param(b"[" * 5000, "nested too deeply", marks=pytest.mark.slow),
        (_ALIASES.encode(), "fewer YAML aliases"),
        (_MERGES.encode(), "fewer YAML aliases"),
        (b"#" * (MAX_BYTES + 1), "over 4 MiB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_fault_is_named(data, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        parse_manifest(data)


def test_an_empty_kind_is_no_kind():
    with pytest.raises(ConfigError, match=r"holds no object with `kind: StreamApp`$"):
        parse_manifest(manifest().replace(b"kind: StreamApp", b"kind:"))


@pytest.mark.parametrize(
    ("written", "count"), [("2", 2), ('" +2 "', 2), ("many", 1), (f'"{"9" * 5000}"', 1)], ids=range(4)
)
def test_the_operator_counts_workers_as_the_runtime_will(written, count):
    assert parse_manifest(manifest(f"config: {{num.stream.threads: {written}}}")).workers == count


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: No such file"):
        load_manifest(tmp_path / "absent.yaml")


@examples(300)
@given(st.sampled_from(list(VALID.values())), st.integers(0, 250), st.integers(0, 20), st.text("{}[]:,&*!?-'\n 0_x."))
def test_a_damaged_manifest_loads_or_gets_advice(data, start, length, damage):
    with contextlib.suppress(ConfigError):
        properties = app_properties(parse_manifest(data[:start] + damage.encode() + data[start + length :]))
        assert all(isinstance(text, str) for text in (*properties, *properties.values()))
