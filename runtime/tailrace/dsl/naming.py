"""Names for the steps that the user leaves unnamed."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from tailrace.topology.graph import check_name


class StateName(NamedTuple):
    name: str
    numbered: bool = False
    """Whether only its order tells it from another generated name."""


class Namer:
    def __init__(self) -> None:
        self._numbers = count()
        self._uses: Counter[str] = Counter()

    def step(self, kind: str) -> str:
        """Numbered as Java's are. Nothing stored depends on these."""
        return f"{kind}-{next(self._numbers):010d}"

    def state(self, kind: str, given: str | None, lineage: Iterable[str], detail: str = "") -> StateName:
        """A name for what is stored, from the topics and stateful steps before it, and so unmoved by other edits."""
        if given is not None:
            return StateName(check_name(given, "stateful step"))
        digest = hashlib.sha256("\n".join([*sorted(lineage), detail]).encode()).hexdigest()[:8]
        name = f"{kind}-{digest}"
        self._uses[name] += 1
        return StateName(name) if self._uses[name] == 1 else StateName(f"{name}-{self._uses[name]}", numbered=True)
