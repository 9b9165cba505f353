"""The last release of Tailrace, built from this repository's history and installed once in the user's cache."""

import io
import subprocess
import sys

import pytest

from tailrace.dev import cache
from tests.harness.archives import unpack
from tools import ROOT

VERSION = "0.1.0"
COMMIT = "596c4a89efa89ffa3c821152b439dd23e4cb5882"
_EXTRA = "operator"


def python():
    """An interpreter that has that release, with the libraries that it pinned."""
    return str(_installed() / "venv/bin/python")


def operator():
    return _installed() / "venv/bin/tailrace-operator"


def chart():
    return _installed() / "source/charts/tailrace"


def wheel():
    (found,) = (_installed() / "wheel").glob("*.whl")
    return found


def _installed():
    return cache.cached(f"releases/{COMMIT[:12]}-{_EXTRA}-{sys.implementation.cache_tag}", _install)


def _install(directory):
    source, pip = directory / "source", [directory / "venv/bin/python", "-m", "pip", "--disable-pip-version-check"]
    unpack(source, fileobj=io.BytesIO(archive(ROOT)))
    _run(sys.executable, "-m", "venv", directory / "venv")
    _run(*pip, "wheel", "--no-deps", "--wheel-dir", directory / "wheel", source)
    (built,) = (directory / "wheel").glob("*.whl")
    _run(*pip, "install", "--constraint", source / "constraints.txt", f"{built}[{_EXTRA}]")


def archive(repository):
    """The release's files, as a tar archive."""
    git = ["git", "-C", repository]
    found = subprocess.run([*git, "archive", COMMIT], capture_output=True, check=False)
    if found.returncode == 0:
        return found.stdout
    is_shallow = subprocess.run([*git, "rev-parse", "--is-shallow-repository"], capture_output=True, check=False)
    cause = (
        "This clone is shallow: run `git fetch --unshallow`"
        if is_shallow.stdout.strip() == b"true"
        else f"Run them in a full clone of the repository. git said: {found.stderr.decode().strip()}"
    )
    pytest.fail(f"The upgrade tests install release {VERSION} from commit {COMMIT[:7]}, which is not here. {cause}")


def _run(*command):
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, f"Could not install release {VERSION}:\n{ended.stdout}\n{ended.stderr}"
