"""What a deploy will change, as lines for a person."""

import difflib
import re
from collections.abc import Iterator

from tailrace_operator.names import Object
from tailrace_operator.plugin.deploy.manifests import PINS_FILE, as_yaml
from tailrace_operator.plugin.deploy.packing import Files


def file_changes(before: Files, after: Files) -> Iterator[str]:
    for path in sorted((before.keys() | after.keys()) - {PINS_FILE}):
        if before.get(path) != after.get(path):
            yield f"{'+' if path not in before else '-' if path not in after else '~'} {path}"
    old, new = _versions(before), _versions(after)
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new:
            yield f"+ {name} {new[name]}" if name in new else f"- {name} {old[name]}"
        elif old[name] != new[name]:
            yield f"~ {name} {old[name]} -> {new[name]}"


def spec_changes(before: Object, after: Object) -> Iterator[str]:
    """Both are as the API server has them, with their fields in order."""
    old, new = (as_yaml({"spec": _without_files(spec)}).splitlines() for spec in (before, after))
    for line in list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]:
        if not line.startswith("@@"):
            yield f"{line[0]} {line[1:]}"


def _versions(files: Files) -> dict[str, str]:
    pins = files.get(PINS_FILE, b"").decode(errors="replace")
    return dict(re.findall(r"^([\w.-]+)(?:==| @ )(\S+)", pins, re.MULTILINE))


def _without_files(spec: Object) -> Object:
    index = spec.get("source", {}).get("index")
    return {field: spec[field] for field in spec if field != "source"} | ({"source": {"index": index}} if index else {})
