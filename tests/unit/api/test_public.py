"""The public surface. A release may add to these lists, and never take from them."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import tailrace
from tailrace import serdes, stores, testing

SURFACE = Path(__file__).with_name("surface.txt")


def parameters(function):
    found = inspect.signature(function).parameters.values()
    kinds = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return ", ".join(
        kinds.get(each.kind, "") + each.name + ("" if each.default is each.empty else "=")
        for each in found
        if each.name != "self"
    )


def surface():
    for module in (tailrace, serdes, stores, testing):
        for name in sorted(module.__all__):
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            yield f"{path}({parameters(item)})" if inspect.isfunction(item) else path
            for member, value in sorted(vars(item).items()) if inspect.isclass(item) else ():
                if not member.startswith("_"):
                    yield f"{path}.{member}({parameters(value)})" if inspect.isfunction(value) else f"{path}.{member}"


def test_the_public_names_and_their_arguments_are_as_released():
    assert list(surface()) == SURFACE.read_text().splitlines()


def test_the_spec_loads_neither_kafka_nor_rocksdb():
    script = "import sys, tailrace.spec.app; print(*{'confluent_kafka', 'rocksdict'} & sys.modules.keys())"

    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"


@pytest.mark.slow
def test_types_follow_a_chain():
    command = [sys.executable, "-m", "mypy", str(Path(__file__).with_name("chain.py"))]
    checked = subprocess.run(command, capture_output=True, text=True, check=False, cwd=Path(__file__).parents[3])

    assert checked.returncode == 0, checked.stdout
