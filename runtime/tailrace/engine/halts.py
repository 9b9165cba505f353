"""Why a task may not run. It keeps its disk, shows this as a problem, and looks again every few seconds."""

from dataclasses import dataclass

from tailrace.spec.status import Reason


@dataclass(frozen=True, slots=True)
class Halt:
    reason: Reason
    message: str
    needs_clocks: bool = False
    """Whether the disk that last ran the task would let it start."""


def changelog_lost(topic: str, how: str) -> Halt:
    return Halt(
        Reason.CHANGELOG_LOST,
        f"Changelog {topic} {how}. The state on disk is kept, and may be the last copy: read it with "
        "`tailrace state`. Run `tailrace reset` to start again without it.",
    )
