"""What a pass decides, as data."""

from dataclasses import dataclass, field

from tailrace_operator import names
from tailrace_operator.names import Object
from tailrace_operator.plan.views import View
from tailrace_operator.status import AppStatus

MOVING, SAMPLING, RESTING = 1.0, 2.0, 5.0  # the seconds between passes over an app in that state


@dataclass(frozen=True)
class Note:
    """A reason, which reaches a condition or an Event."""

    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class _Step:
    body: Object
    note: Note | None = None

    @property
    def kind(self) -> str:
        return View(self.body).kind

    @property
    def name(self) -> str:
        return View(self.body).name

    @property
    def key(self) -> str:
        """Equal for the same step in two passes, so that a refusal can be remembered."""
        return f"{type(self).__name__}/{self.kind}/{self.name}/{names.digest(self._intent())}"

    def _intent(self) -> object:
        return self.body["metadata"].get("uid")


@dataclass(frozen=True)
class Apply(_Step):
    """Creates the object, or sets our fields of it. One that somebody else owns is refused."""

    is_repair: bool = False
    """It was applied before, and has been changed since. If a webhook did that it always will, so nothing waits."""

    def _intent(self) -> object:
        return self.body


@dataclass(frozen=True)
class Create(_Step):
    """Creates the object, unless there is one of its name."""


@dataclass(frozen=True)
class EnsureToken(_Step):
    """Creates a Secret with a new token, unless it exists. The operator cannot look, so it tries once per `cause`."""

    cause: str = ""

    def _intent(self) -> object:
        return self.cause


@dataclass(frozen=True)
class Delete(_Step):
    """Deletes the very object that was seen, never a successor of the same name."""

    keep_children: bool = False


@dataclass(frozen=True)
class Grow(_Step):
    """Raises a claim's request. A refusal holds up no other step."""

    size: str = ""

    def _intent(self) -> object:
        return self.size


@dataclass(frozen=True)
class Patch(_Step):
    """Merges changes into a live object. No other step depends on them, so a refusal is only logged."""

    changes: Object = field(default_factory=dict)

    def _intent(self) -> object:
        metadata = self.body["metadata"]
        return metadata["uid"], metadata.get("generation"), sorted(self.changes)


@dataclass(frozen=True)
class SetFinalizer(_Step):
    present: bool = True


Action = Apply | Create | EnsureToken | Delete | Grow | Patch | SetFinalizer


@dataclass
class Plan:
    status: AppStatus | None = None
    """None if the stored one is good enough. It is written first, so that no action is ever taken and forgotten."""
    notes: list[Note] = field(default_factory=list)
    """Decisions that the status records: Events once it is written."""
    actions: list[Action] = field(default_factory=list)
    """In order. Each is safe to repeat."""
    period: float = RESTING
    """The seconds until the pods are asked again, and the next pass is due even if no object changes."""
