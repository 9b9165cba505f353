"""What the supervisor and a worker say to each other, apart from queries. Both always run the same version."""

from msgspec import Struct

from tailrace.spec.status import Placement, Problem, WorkerStatus


class Launch(Struct, tag=True, kw_only=True):
    """The first message to a worker. It is not on the command line, where anyone could read its credentials."""

    module: str
    search_path: str
    properties: dict[str, str]
    slot: int
    paused: bool = False


class GetReport(Struct, tag=True):
    """Answered with a `Report`."""


class GetGraph(Struct, tag=True):
    """Answered with a `Graph`."""


class GetLock(Struct, tag=True):
    """Answered with the topology's lock."""


class GetUserMetrics(Struct, tag=True):
    """Answered with a list of `Family`."""


class SetPaused(Struct, tag=True):
    paused: bool


class Skip(Struct, tag=True, forbid_unknown_fields=True):
    topic: str
    partition: int
    offset: int


Request = GetReport | GetGraph | GetLock | GetUserMetrics | SetPaused | Skip


class Report(Struct):
    status: WorkerStatus
    placement: dict[str, Placement] = {}  # by task


class LastWords(Struct):
    """Sent unasked by a worker that is about to exit with an error."""

    problem: Problem
    details: str = ""  # may hold an exception's text, so it is for the log alone
    crashed: bool = False  # as against finding a mistake that a restart is unlikely to mend
    plan_version: int | None = None  # if the plan was too new to read
