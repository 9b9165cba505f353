"""The objects in a YAML file, read as `kubectl apply` reads them."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from tailrace.errors import ConfigError

MAX_BYTES = 4 * 1024 * 1024
_MAX_NODES = 200_000  # aliases let a few lines of YAML stand for billions of values

_YAML = "tag:yaml.org,2002:"
_NUMBERS = {
    "int": r"[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*)",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?",
}


class _KubectlLoader(yaml.SafeLoader):
    """Where PyYAML and kubectl differ, follows kubectl: dates and `12:30` are text, `1e3` is 1000 and `y` is true."""

    def construct_document(self, node: yaml.Node) -> Any:
        if any(count > _MAX_NODES for count, _ in enumerate(_walk(node))):
            raise yaml.MarkedYAMLError(problem=f"it expands to over {_MAX_NODES:,} values: use fewer YAML aliases")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    def construct_number(self, node: yaml.ScalarNode) -> float:
        number = self.construct_yaml_float(node)
        return int(number) if number.is_integer() else number


_KubectlLoader.yaml_implicit_resolvers = {
    first: [(tag, form) for tag, form in resolvers if tag.removeprefix(_YAML) in ("bool", "null", "merge")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_KubectlLoader.bool_values = {**yaml.SafeLoader.bool_values, "y": True, "n": False}
_KubectlLoader.add_implicit_resolver(f"{_YAML}bool", re.compile("[yYnN]$"), list("yYnN"))
for _kind, _form in _NUMBERS.items():
    _KubectlLoader.add_implicit_resolver(_YAML + _kind, re.compile(f"({_form})$"), list("-+.0123456789"))
_KubectlLoader.add_constructor(f"{_YAML}float", _KubectlLoader.construct_number)


def read_objects(data: bytes | str, origin: str) -> list[dict[str, Any]]:
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{origin} is over {MAX_BYTES >> 20} MiB, which is more than Kubernetes accepts")
    try:
        documents = list(yaml.load_all(data, _KubectlLoader))
    except yaml.MarkedYAMLError as error:
        if error.problem_mark is None:
            raise ConfigError(f"{origin}: not valid YAML: {error.problem}") from None
        line = error.problem_mark.line + 1
        advice = _false_spaces(data, line)
        raise ConfigError(f"{origin}, line {line}: not valid YAML: {error.problem}{advice}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{origin} is not text: save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{origin} is nested too deeply, or an alias in it refers to itself") from None
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML's constructors, given `!!int x` and the like
        raise ConfigError(f"{origin}: not valid YAML: {error}") from None
    objects = [each for each in documents if isinstance(each, dict)]
    lists = [each["items"] for each in objects if each.get("kind") == "List" and isinstance(each.get("items"), list)]
    return objects + [item for items in lists for item in items if isinstance(item, dict)]


def _walk(node: yaml.Node) -> Iterator[yaml.Node]:
    """Every node, as often as aliases repeat it. Refuses a key given twice, of which YAML would silently keep one."""
    yield node
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _walk(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is there twice", problem_mark=key.start_mark)
                seen.add(key.value)
            yield from _walk(key)
            yield from _walk(value)


def _false_spaces(data: bytes | str, last_line: int) -> str:
    """Advice on characters that look like spaces, which YAML trips over, sometimes on the next line."""
    text = data if isinstance(data, str) else data.decode(errors="replace")
    for number, line in list(enumerate(text.split("\n")[:last_line], start=1))[-2:]:
        if re.match(" *\t", line):
            return f". Line {number} is indented with a tab: use spaces"
        if re.match("([^#:]*:)? *\xa0", line):
            return f". Line {number} has a no-break space, as text copied from a web page does: type a plain one"
    return ""
