"""Whether the pods of an app with `spec.source` would get the modules that it has just imported here."""

import sys
from collections.abc import Iterator
from pathlib import Path

from tailrace.cli.apps import App
from tailrace.errors import ConfigError
from tailrace.spec.documents import read_objects


def modules_left_behind(app: App) -> Iterator[str]:
    """Raises if one is sure to be missing, and gives a warning if that depends on how the app is deployed."""
    if app.manifest is None or (source := app.manifest.spec.source) is None or app.manifest.spec.image is not None:
        return
    files = _own_modules(app.directory)
    if source.items:
        if missing := sorted(files.difference(item.path for item in source.items)):
            raise ConfigError(f"The app imports {missing[0]}, which spec.source.items lacks. Add it there.")
    elif nested := sorted(file for file in files if "/" in file):
        cause = f"The app imports {nested[0]}, but without spec.source.items a ConfigMap holds no folders."
        if app.file is not None and _has_config_map(app.file, source.config_map):
            raise ConfigError(f"{cause} List the files there, or let `kubectl tailrace deploy` pack them.")
        yield f"{cause} `kubectl tailrace deploy` adds the items; with `kubectl apply`, the pods could not import it."


def _own_modules(directory: Path) -> set[str]:
    """The paths of those that were found by their names in the app's folder, and so not in a venv that lies there."""
    found = set()
    for name, module in list(sys.modules.items()):
        stem, file = name.replace(".", "/"), vars(module).get("__file__") if hasattr(module, "__dict__") else None
        found |= {path for path in (f"{stem}.py", f"{stem}/__init__.py") if file == str(directory / path)}
    return found


def _has_config_map(manifest: Path, name: str) -> bool:
    objects = read_objects(manifest.read_bytes(), str(manifest))
    named = (each.get("metadata") for each in objects if each.get("kind") == "ConfigMap")
    return any(isinstance(metadata, dict) and metadata.get("name") == name for metadata in named)
