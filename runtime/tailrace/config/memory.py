"""One memory budget for a pod: where it comes from, and how each worker spends its share."""

from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
DEFAULT_PER_WORKER = 512 * MIB
_INTERPRETER = 96 * MIB  # Python, the libraries and the Kafka clients at rest
_UNLIMITED = 1 << 60  # cgroup v1 writes "no limit" as a huge number


@dataclass(frozen=True, slots=True)
class MemoryShares:
    """What one worker may use, in bytes. The rest is headroom for user code and the allocator."""

    stores: int
    fetching: int
    sending: int
    holding: int
    """For the records of ordered repartitions that wait for their turn."""

    @classmethod
    def of(cls, worker_bytes: int) -> "MemoryShares":
        spare = max(worker_bytes - _INTERPRETER, 32 * MIB)
        return cls(
            stores=spare // 2,
            fetching=min(spare // 24, 64 * MIB),
            sending=min(spare // 16, 64 * MIB),
            holding=spare // 8,
        )


def container_limit(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int | None:
    """The tightest memory limit on this process's cgroup or any above it, or None where there is none."""
    limits = []
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, name = (cgroups / "memory", "memory.limit_in_bytes") if controllers else (cgroups, "memory.max")
        own = Path(path.lstrip("/"))
        limits += [_read(root / group / name).strip() for group in (own, *own.parents)]
    return min((int(limit) for limit in limits if limit.isdigit() and int(limit) < _UNLIMITED), default=None)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
