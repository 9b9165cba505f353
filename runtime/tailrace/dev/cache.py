"""The per-user cache of downloads, safe to share between processes."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path


def cache_directory() -> Path:
    """`TAILRACE_CACHE_DIR`, or `tailrace` in the platform's cache directory."""
    if chosen := os.environ.get("TAILRACE_CACHE_DIR"):
        return Path(chosen).absolute()
    default = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or default) / "tailrace"


def cached(name: str, fill: Callable[[Path], object], *, within: Path | None = None) -> Path:
    """The cache entry `name`: a directory that `fill` fills once, however many processes ask at the same time.

    It is filled in place, because installed programs record their path. So a marker, written last, tells a whole
    entry from one that was interrupted. `within` is a directory to use in place of the user's cache.
    """
    entry = (within or cache_directory()) / name
    marker = entry / ".complete"
    if marker.exists():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    with entry.with_name(f"{entry.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir()
            fill(entry)
            marker.touch()
    return entry
