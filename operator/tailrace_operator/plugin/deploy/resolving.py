"""Pins a project's dependencies with uv, for a Python and a platform that need not be this machine's."""

import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tailrace import logs
from tailrace.cli.packages.pins import read_pins
from tailrace.cli.packages.pip import Index
from tailrace.config.files import read_text
from tailrace.errors import ConfigError, TailraceError

RUNTIME_PYTHON = "3.12"
"""That of the Dockerfile's base image."""

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
"""By Kubernetes' name for them."""

_LIBC = "manylinux_2_36"  # Debian 12's, which every later one also satisfies


class ResolutionError(TailraceError):
    """No set of wheels fits the requirements."""


@dataclass(frozen=True)
class Platform:
    python: str
    architecture: str

    def __str__(self) -> str:
        return f"Python {self.python} on linux/{self.architecture}"


def find_requirements(folder: Path, named: str | None) -> Path | None:
    """The file that lists the app's dependencies, or None if it has none."""
    if named is not None:
        return folder / named if _lists_any(folder / named) else None
    candidates = (folder / name for name in ("pyproject.toml", "requirements.txt"))
    return next((path for path in candidates if path.exists() and _lists_any(path)), None)


def _lists_any(path: Path) -> bool:
    text = read_text(path, "the requirements in")
    if path.name != "pyproject.toml":
        return any(line.partition("#")[0].strip() for line in text.splitlines())
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    project = document.get("project", {})
    if project.get("dependencies"):
        return True
    is_elsewhere = "dependencies" in (*project.get("dynamic", ()), *document.get("tool", {}).get("poetry", ()))
    exported = path.with_name("requirements.txt")
    if is_elsewhere and not (exported.exists() and _lists_any(exported)):
        raise ConfigError(f"{path} has its dependencies outside [project]. List them there, or in requirements.txt.")
    return False


class Resolver:
    """Tailrace itself is left out, since the image has it, but nothing is chosen that it could not run with."""

    def __init__(self, requirements: Path, index: Index | None) -> None:
        self._requirements, self._index = requirements.absolute(), index

    def pin(self, platform: Platform, deployed: str) -> str:
        """Versions stay as the project has locked them, or else as `deployed` has them, wherever they still fit."""
        target = [f"--python-version={platform.python}", f"--python-platform={MACHINES[platform.architecture]}-{_LIBC}"]
        return self._compile(self._locked() or deployed, target, f"for {platform}")

    def install_here(self, pins: str, directory: Path) -> None:
        """For this machine's Python, with the same versions wherever they fit it."""
        with tempfile.TemporaryDirectory() as scratch:
            local = Path(scratch, "requirements.txt")
            local.write_text(
                self._compile(pins, [], "for this machine, to check the app (--no-check skips that)"), "utf-8"
            )
            install = ["pip", "install", "--no-deps", f"--target={directory}", f"--requirements={local}"]
            self._uv("install the requirements here, to check the app (--no-check skips that)", *install)

    def _locked(self) -> str | None:
        if self._requirements.name == "pyproject.toml":
            if not self._requirements.with_name("uv.lock").exists():
                return None
            return self._uv("read uv.lock", "export", "--frozen", "--no-emit-local", "--no-header")
        try:
            return "\n".join(read_pins(self._requirements))  # so that its own hashes are kept
        except ConfigError:
            return None

    def _compile(self, preferred: str, target: Sequence[str], purpose: str) -> str:
        own_needs = [each for each in metadata.requires("tailrace") or () if "extra ==" not in each]
        inputs = {"constraints": "\n".join(own_needs), "excludes": "tailrace", "output-file": preferred}
        with tempfile.TemporaryDirectory() as scratch:
            for option, text in inputs.items():
                Path(scratch, f"{option}.txt").write_text(text, "utf-8")
            options = [f"--{option}={scratch}/{option}.txt" for option in inputs]
            options += ["--generate-hashes", "--only-binary=:all:", "--no-header", "--no-annotate"]
            doing = f"resolve {self._requirements.name} {purpose}"
            self._uv(doing, "pip", "compile", *target, *options, str(self._requirements))
            pins = Path(scratch, "output-file.txt")
            try:
                read_pins(pins)
            except ConfigError:
                raise ResolutionError(
                    f"{self._requirements.name} needs a package from a path or a repository, which a pod cannot check "
                    "by a hash. Put its code in the folder, publish it to an index, or build an image."
                ) from None
            return pins.read_text("utf-8")

    def _uv(self, doing: str, *arguments: str) -> str:
        try:
            from uv import find_uv_bin  # an extra, which an app with no dependencies does not need
        except ImportError:
            raise ResolutionError("Resolving requirements needs uv: pip install 'tailrace[deploy]'") from None
        index = {} if self._index is None else {"UV_DEFAULT_INDEX": self._index.url_with_login}
        done = subprocess.run(
            [find_uv_bin(), *arguments, f"--python={sys.executable}", "--no-python-downloads", "--color=never"],
            cwd=self._requirements.parent,
            env=os.environ | index,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if done.returncode != 0:
            raise ResolutionError(f"uv could not {doing}:\n{logs.redact(done.stderr).strip().removeprefix('error: ')}")
        return done.stdout
