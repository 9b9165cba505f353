"""Chooses the files of a folder that its pods are given. Anyone who may read ConfigMaps can read them."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from tailrace.errors import TailraceError
from tailrace.spec.source import MAX_FILES

Files = dict[str, bytes]
"""Contents by path."""

MAX_BYTES = 1024 * 1024

_PRIVATE_OR_BUILT = re.compile(r"\..*|.*\.env\b.*|__pycache__|.*\.py[co]|.*\.egg-info")
# These are left out so that an edit to one restarts no pod.
_BESIDE_THE_APP = re.compile(
    r"(samples|tests|docs)/.*|(.*/)?(test_[^/]*|conftest)\.py"
    r"|Dockerfile|README(\.\w+)?|pyproject\.toml|(uv|poetry)\.lock|requirements[^/]*\.(txt|in|lock)"
)
_STREAM_APP_OR_SECRET = re.compile(rb"^(\xef\xbb\xbf)?[- ]*kind: *[\"']?(StreamApp|Secret)\b", re.MULTILINE)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\[rn])+(Proc-Type:|[A-Za-z0-9+/]{20})")
_KEY_STORES = (".p12", ".pfx", ".jks", ".keystore", ".keytab")
_PASSWORD_PROPERTY = re.compile(
    rb"^[^#!=:\n]*(password|secret|jaas\.config|user\.info)[ \t]*[=:][ \t]*(?!\$\{)\S", re.MULTILINE
)
_REMEDY = "Have git ignore what the app does not need, or build an image and name it in spec.image."


class PackingError(TailraceError):
    """The folder cannot go into a ConfigMap as it is."""


def pack(folder: Path, topology: str) -> Files:
    """In a project with a `src` layout, that directory is what is packed."""
    package = re.split("[.:]", topology)[0]
    root = folder / "src" if _has_module(folder / "src", package) and not _has_module(folder, package) else folder
    found = {path.relative_to(root).as_posix(): path for path in _unignored(folder) if path.is_relative_to(root)}
    wanted = {name: path for name, path in sorted(found.items()) if _is_wanted(name, path, package)}
    for name, path in wanted.items():
        _refuse_odd(name, path, wanted)
    refuse_too_large({name: path.stat().st_size for name, path in wanted.items()})
    files = {name: path.read_bytes() for name, path in wanted.items()}
    for name, content in files.items():
        _refuse_credentials(name, content)
    return files


def refuse_too_large(sizes: dict[str, int]) -> None:
    if len(sizes) > MAX_FILES:
        raise PackingError(f"The code has {len(sizes):,} files, and spec.source takes {MAX_FILES:,}. {_REMEDY}")
    if (total := sum(sizes.values())) > MAX_BYTES:
        largest = ", ".join(f"{name} ({sizes[name]:,})" for name in sorted(sizes, key=lambda n: -sizes[n])[:3])
        raise PackingError(
            f"The code is too large for a ConfigMap: {total:,} bytes, where {MAX_BYTES:,} fit. "
            f"The largest files are {largest}. {_REMEDY}"
        )


def _has_module(directory: Path, name: str) -> bool:
    return (directory / name).is_dir() or (directory / f"{name}.py").is_file()


def _is_wanted(name: str, path: Path, package: str) -> bool:
    parts = PurePosixPath(name).parts
    if any(_PRIVATE_OR_BUILT.fullmatch(part.lower()) for part in parts):
        return False
    if _BESIDE_THE_APP.fullmatch(name) and parts[0].removesuffix(".py") != package:
        return False
    if any((folder / "pyvenv.cfg").exists() for folder in path.parents[: len(parts) - 1]):
        return False
    return not (path.suffix in (".yaml", ".yml") and path.is_file() and _STREAM_APP_OR_SECRET.search(path.read_bytes()))


def _refuse_odd(name: str, path: Path, wanted: dict[str, Path]) -> None:
    if not name.isprintable():
        raise PackingError(f"The file {name!r} has a name that is not plain text. Rename it, or have git ignore it.")
    if path.is_symlink() and path.resolve() not in {
        each.resolve() for each in wanted.values() if not each.is_symlink()
    }:
        raise PackingError(f"{name} is a link to something that is not packed. Copy that here, or have git ignore it.")


def _refuse_credentials(name: str, content: bytes) -> None:
    remedy = "Put it in a Secret, and have git ignore the file."
    if name.lower().endswith(_KEY_STORES) or _PRIVATE_KEY.search(content):
        raise PackingError(f"{name} holds a private key. {remedy}")
    if name.endswith(".properties") and _PASSWORD_PROPERTY.search(content):
        raise PackingError(f"{name} holds a password. {remedy}")


def _unignored(folder: Path) -> Iterator[Path]:
    """The files that no ignore rule names, tracked or not. Outside a repository, git is given an empty one."""
    with tempfile.TemporaryDirectory() as empty:
        repository = []
        if not any((each / ".git").exists() for each in (folder.resolve(), *folder.resolve().parents)):
            _git(folder, "init", "--bare", empty)
            repository = [f"--git-dir={empty}", "--work-tree=."]
        listing = (*repository, "ls-files", "-z", "--cached", "--exclude-standard")
        listed, ignored = (set(_git(folder, *listing, flag).split(b"\0")) for flag in ("--others", "--ignored"))
    for path in (folder / os.fsdecode(name) for name in listed - ignored if name):
        if path.is_symlink() or path.is_file():
            yield path
        elif (path / ".git").exists():  # a submodule, or another repository
            yield from _unignored(path)


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", "-C", str(folder), *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        raise PackingError("git is not on the PATH. Install it: it says which files must not be packed.") from None
    if done.returncode != 0:
        raise PackingError(f"git could not list the files in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
