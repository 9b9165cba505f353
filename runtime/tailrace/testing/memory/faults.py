"""Where a test can get between one worker and the cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tailrace.ports import Partition

Point = Literal["fetch", "request", "commit", "offsets sent", "committed", "abort", "write plan", "plan written"]
"""A "request" is any call of the admin client. A commit passes "commit", "offsets sent" and "committed", in order."""


class Killed(BaseException):
    """Raised at a point, or from a user's function, it ends the worker there as `kill -9` would."""


@dataclass
class Faults:
    at: Callable[[Point], None] = lambda _point: None
    """Called at each point. It may raise one of the ports' failures or `Killed`, move the clock, or step others."""
    withheld: set[Partition] = field(default_factory=set)
    """Partitions from which nothing arrives for now, as from a slow broker."""
