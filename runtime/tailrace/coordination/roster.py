"""What a leader knows about the workers: their reports, the group's members, and who is thought or known to be gone."""

from collections.abc import Iterable
from dataclasses import dataclass

from tailrace.coordination.formats import Copy, Member, Report
from tailrace.topology import TaskId

FORGET_AFTER = 300.0


@dataclass(frozen=True, slots=True)
class Settings:
    """Times are in seconds."""

    standby_replicas: int = 0
    acceptable_lag: int = 10_000
    max_warmups: int | None = None
    session_timeout: float = 10.0
    revocation_timeout: float = 30.0
    report_interval: float = 5.0

    def caught_up(self, copies: Iterable[Copy]) -> frozenset[TaskId]:
        return frozenset(copy.task for copy in copies if copy.lag is not None and copy.lag <= self.acceptable_lag)


class Roster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.reports: dict[str, Report] = {}
        self.group: frozenset[str] | None = None
        """The workers in the consumer group when it was last read. A failed read changes nothing."""
        self.suspects: frozenset[str] = frozenset()
        self._heard: dict[str, float] = {}
        self._last_offer: dict[str, tuple[Report, float]] = {}
        self._fenced: dict[str, float] = {}

    def note_report(self, report: Report, heard: float) -> None:
        worker = report.identity.worker
        known = self.reports.get(worker)
        if known is not None and known.incarnation != report.incarnation and self.is_fenced(report.incarnation):
            return  # a late word from its predecessor
        self.reports[worker] = report
        self._heard[worker] = heard
        if report.phase != "running":
            self._last_offer.pop(worker, None)
        elif report.offer is not None:
            self._last_offer[worker] = (report, heard)

    def note_fenced(self, incarnations: Iterable[str], now: float) -> None:
        self._fenced.update(dict.fromkeys(incarnations, now))

    def forget_the_departed(self, now: float) -> None:
        for worker, heard in list(self._heard.items()):
            if now - heard > FORGET_AFTER and self.group is not None and worker not in self.group:
                del self._heard[worker], self.reports[worker]
                self._last_offer.pop(worker, None)
        current = {report.incarnation for report in self.reports.values()}
        self._fenced = {id: at for id, at in self._fenced.items() if id in current or now - at < FORGET_AFTER}

    def is_fenced(self, incarnation: str) -> bool:
        return incarnation in self._fenced

    def report_of(self, member: Member) -> Report | None:
        report = self.reports.get(member.identity.worker)
        return report if report is not None and report.incarnation == member.incarnation else None

    def is_lost(self, member: Member) -> bool:
        """Whether a member's incarnation is thought to be gone. Being wrong costs a pause, and nothing else."""
        latest = self.reports.get(member.identity.worker)
        return (
            member.incarnation in self.suspects
            or (self.group is not None and member.identity.worker not in self.group)
            or (latest is not None and (latest.incarnation != member.incarnation or latest.phase == "stopped"))
        )

    def present(self) -> list[Report]:
        """The reports of the incarnations that could be given work."""
        return [
            report
            for worker, report in sorted(self.reports.items())
            if worker in (self.group or ()) and report.phase != "stopped" and not self.is_fenced(report.incarnation)
        ]

    def expected(self, now: float) -> list[tuple[Report, float]]:
        """Workers that went away without a word and may yet come back to their disks, and until when they may."""
        offering = {report.identity.worker for report in self.present() if report.offer is not None}
        return [
            (report, until)
            for worker, (report, heard) in self._last_offer.items()
            if worker not in offering and (until := heard + self._settings.session_timeout) > now
        ]

    def unaware_of_fence(self) -> tuple[str, ...]:
        reports = self.reports.values()
        return tuple(sorted(r.incarnation for r in reports if self.is_fenced(r.incarnation) and r.phase != "stopped"))
