"""The public surface. A release may add to these lists, and never take from them."""

import dataclasses
import inspect
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import tailrace
from tailrace import client, config, loading, serdes, stores, testing
from tailrace.spec import manifest
from tailrace.state.key_value import KeyValueStore
from tailrace.state.session import SessionStore
from tailrace.state.versioned import VersionedStore
from tailrace.state.window import WindowStore

SURFACE = Path(__file__).with_name("surface.txt")

# Users are handed these, or implement them, and never call their constructors.
HANDED_OUT = {
    *("KStream", "KTable", "GlobalKTable", "KGroupedStream", "KGroupedTable", "CogroupedKStream", "WindowedKStream"),
    *("WindowedCogroupedKStream", "ProcessorContext", "InputTopic", "OutputTopic", "Serde", "SerdeContext"),
    *("KeyValueStore", "WindowStore", "SessionStore", "VersionedStore", "StoreView", "AsyncStoreView"),
}


def options(function, parameter):
    """The names that a `**` parameter takes, if it is annotated with a TypedDict."""
    annotation = parameter.annotation
    if isinstance(annotation, str):
        annotation = eval(annotation, inspect.unwrap(function).__globals__)
    if typing.get_origin(annotation) is not typing.Unpack:
        return [f"**{parameter.name}"]
    (keywords,) = typing.get_args(annotation)
    return [f"{name}=" for name in sorted((typing.get_origin(keywords) or keywords).__annotations__)]


def signature(function):
    """As a caller sees it: `*` comes before what can only be named, and `=` after what can be left out."""
    shown = []
    for each in inspect.signature(function).parameters.values():
        if each.kind >= each.KEYWORD_ONLY and not any(name.startswith("*") for name in shown):
            shown.append("*")
        if each.kind == each.VAR_KEYWORD:
            shown += options(function, each)
        elif each.name != "self":
            shown.append("*" * (each.kind == each.VAR_POSITIONAL) + each.name + "=" * (each.default is not each.empty))
    return f"({', '.join(shown)})"


def describe(path, item):
    if inspect.isroutine(item):
        yield path + signature(item)
    elif not inspect.isclass(item) or issubclass(item, Exception):
        yield path
    else:
        yield path + ("" if item.__name__ in HANDED_OUT else signature(item))
        ours = [base for base in item.__mro__ if base.__module__.startswith("tailrace")]
        fields = [each.name for each in dataclasses.fields(item)] if dataclasses.is_dataclass(item) else []
        for name in sorted({*fields, *(name for base in ours for name in vars(base))}):
            if not name.startswith("_"):
                member = getattr(item, name, None)
                yield f"{path}.{name}" + (signature(member) if inspect.isroutine(member) else "")


def surface():
    for module in (tailrace, serdes, stores, testing, client):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for store in (KeyValueStore, SessionStore, VersionedStore, WindowStore):
        yield from describe(store.__name__, store)
    # The rest of `Config` is for the engine, and the manual does not show it.
    yield from describe("tailrace.config.Config.parse", config.Config.parse)
    for name in ("parse_assignments", "read_properties", "write_properties"):
        yield from describe(f"tailrace.config.{name}", getattr(config, name))
    yield from describe("tailrace.loading.load_topology", loading.load_topology)
    yield from describe("tailrace.spec.manifest.load_manifest", manifest.load_manifest)


def test_the_public_names_and_their_arguments_are_as_released():
    assert list(surface()) == SURFACE.read_text().splitlines()


@pytest.mark.slow
def test_the_spec_loads_neither_kafka_nor_rocksdb():
    script = "import sys, tailrace.spec.app; print(*{'confluent_kafka', 'rocksdict'} & sys.modules.keys())"

    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"


@pytest.mark.slow
def test_types_follow_a_chain():
    command = [sys.executable, "-m", "mypy", str(Path(__file__).with_name("chain.py"))]
    checked = subprocess.run(command, capture_output=True, text=True, check=False, cwd=Path(__file__).parents[3])

    assert checked.returncode == 0, checked.stdout
