"""Virtual environments that add an app's requirements to an image's own packages. They are kept on the pod's volume.

<directory>/
    <digest>/    one for each set of requirements and image
    current      a link to the one that the app runs in
"""

import hashlib
import os
import shutil
import site
import sys
import sysconfig
import venv
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from tailrace.cli.packages.pip import Index, pip_install
from tailrace.dev.cache import cached

_KEPT = 3  # so that a rollback, even past a second bad revision, needs no network


def activate(directory: Path, pins: Sequence[str], index: Index | None) -> None:
    """Points `current` at an environment with these requirements, and installs them only if there is none."""
    name = _digest(pins)
    try:
        environment = cached(name, lambda place: _create(place, pins, index), within=directory)
    except BaseException:
        _remove(directory / name)
        raise
    environment.touch()
    link = directory / "next"
    link.unlink(missing_ok=True)
    link.symlink_to(name)
    link.replace(directory / "current")
    others = [each for each in directory.iterdir() if each.is_dir() and not each.is_symlink() and each != environment]
    for unused in sorted(others, key=lambda each: each.stat().st_mtime_ns, reverse=True)[_KEPT - 1 :]:
        _remove(unused)


def _digest(pins: Sequence[str]) -> str:
    """An environment uses the image's Python, and leaves out the packages that the image has at the pinned version."""
    image = sorted(f"{each.name}=={each.version}" for each in metadata.distributions())
    identity = [sys.version, sysconfig.get_platform(), sys.prefix, *image, *pins]
    return hashlib.sha256("\n".join(identity).encode()).hexdigest()[:16]


def _create(place: Path, pins: Sequence[str], index: Index | None) -> None:
    venv.create(place, symlinks=True)
    # `system_site_packages` would miss an image whose Tailrace is itself in a virtual environment.
    inherited = "".join(f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages())
    (Path(sysconfig.get_path("purelib", "venv", {"base": str(place)})) / "image.pth").write_text(inherited, "utf-8")
    if pins:
        pip_install(place / "bin" / "python", pins, index)
    os.sync()  # or, after a node's crash, files that were never written could pass for a whole environment


def _remove(environment: Path) -> None:
    (environment / ".complete").unlink(missing_ok=True)  # first, so that a removal that is cut short is not trusted
    shutil.rmtree(environment, ignore_errors=True)
    environment.with_name(f"{environment.name}.lock").unlink(missing_ok=True)
