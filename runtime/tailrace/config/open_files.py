"""The process's limit on open files. containerd 2 starts a container with 1,024, which a hundred tasks pass."""

import resource
from contextlib import suppress

_ENOUGH = 1 << 20
_MOST_ON_MACOS = 10_240  # whatever its hard limit says


def raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_ENOUGH, _MOST_ON_MACOS):
        if _finite(soft) >= (allowed := min(wanted, _finite(hard))):
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return


def open_file_limit() -> int:
    return _finite(resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def _finite(limit: int) -> int:
    return _ENOUGH if limit == resource.RLIM_INFINITY else limit
