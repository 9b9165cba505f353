"""The APP argument, and the Kafka that a command should talk to."""

import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from tailrace.cli.local.beacon import find_beacon
from tailrace.cli.options import DEFAULT_MANIFEST, is_manifest
from tailrace.config import Config
from tailrace.engine.blueprints import blueprint_for
from tailrace.errors import ConfigError
from tailrace.loading import load_topology
from tailrace.spec.app import StreamApp
from tailrace.spec.manifest import load_manifest
from tailrace.spec.properties import app_properties
from tailrace.topology import Blueprint

_NO_BROKER = "unused:9092"


@dataclass(frozen=True)
class App:
    module: str
    directory: Path
    manifest: StreamApp | None
    file: Path | None = None
    """The manifest's."""

    @staticmethod
    def find(reference: str) -> "App":
        """A manifest, a directory that holds one, or a module in the working directory."""
        if (Path(reference) / DEFAULT_MANIFEST).is_file():
            reference = str(Path(reference) / DEFAULT_MANIFEST)
        if not is_manifest(reference):
            return App(reference, Path.cwd(), None)
        if reference == DEFAULT_MANIFEST and not Path(reference).exists():
            raise ConfigError(f"There is no {reference} here. Name an app, or make one with `tailrace init DIR`.")
        manifest = load_manifest(reference)
        return App(manifest.spec.topology, Path(reference).absolute().parent, manifest, Path(reference))

    @staticmethod
    def find_if_any(reference: str | None) -> "App | None":
        if reference is None and not Path(DEFAULT_MANIFEST).exists():
            return None
        return App.find(reference or DEFAULT_MANIFEST)

    @property
    def properties(self) -> dict[str, str]:
        """What the manifest sets, other than how to reach Kafka: its addresses and Secrets hold only in a pod."""
        if self.manifest is None:
            return {}
        properties = app_properties(self.manifest, bootstrap_servers=_NO_BROKER)
        del properties["bootstrap.servers"]
        return properties

    def offline_config(self, given: Mapping[str, str]) -> Config:
        """For commands that never connect."""
        return Config.parse({"application.id": "app", "bootstrap.servers": _NO_BROKER, **self.properties, **given})

    @property
    def environment(self) -> dict[str, str]:
        """The manifest's variables that have plain values."""
        variables = () if self.manifest is None else self.manifest.spec.env
        return {each.name: each.value for each in variables if each.value is not None}

    def set_environment(self) -> None:
        """A variable that the shell has set stays as it is."""
        for name, value in self.environment.items():
            os.environ.setdefault(name, value)

    def blueprint(self, config: Config) -> Blueprint:
        """Imports the module."""
        self.set_environment()
        with redirect_stdout(sys.stderr):  # what the module prints must not end up in a lock file or in JSON
            return blueprint_for(load_topology(self.module, self.directory), config)


def connect(app: App | None, given: Mapping[str, str], *, application_id: str | None = "tailrace") -> Config:
    """The broker is the one given, or that of the `tailrace dev` which is running for this app. It is never guessed."""
    local: Mapping[str, str] = {}
    if "bootstrap.servers" not in given:
        beacon = find_beacon(Path.cwd() if app is None else app.directory)
        if beacon is None:
            raise ConfigError("Name a Kafka with --bootstrap-servers HOST:PORT, or start `tailrace dev` for this app.")
        local = beacon.properties
    properties = {"application.id": application_id, **({} if app is None else app.properties), **local, **given}
    if properties["application.id"] is None:
        raise ConfigError("This needs the application's id. Pass --application-id ID.")
    return Config.parse(properties)
