"""A pod's worker processes as one thing: run, stopped and rebuilt together."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

from tailrace import logs
from tailrace.config import Config
from tailrace.errors import ConfigError, TailraceError
from tailrace.server import breakpoints
from tailrace.server.protocol.messages import LastWords, Launch
from tailrace.server.protocol.refusals import Refused, unavailable
from tailrace.server.supervisor import health
from tailrace.server.supervisor.host import REFRESH_SECONDS, Host
from tailrace.server.supervisor.slot import Slot
from tailrace.server.supervisor.spawning import Spawned
from tailrace.spec.scratch import delete_earlier_scratch
from tailrace.spec.status import Problem, Reason, State

log = logging.getLogger(__name__)

CLOSING_SECONDS = 9.0  # for the last commit and leaving the group, after the drain's own time is up


class StartFailed(TailraceError):
    """A worker found a mistake that a restart would not mend."""


class Pod(Host):
    """With `patient`, a worker that cannot start is tried again for ever; without, it ends the run."""

    slots: list[Slot]

    def __init__(
        self,
        config: Config | ConfigError,
        started: Sequence[tuple[Launch, Spawned]],
        *,
        application_id: str | None,
        patient: bool,
    ) -> None:
        super().__init__(config, application_id)
        stall_seconds = self._config.max_poll_interval_ms / 1000 if self._config else 0.0
        self.slots = [Slot(launch, spawned, stall_seconds) for launch, spawned in started]
        self._patient = patient
        self._stop = asyncio.Event()
        self._deadline: asyncio.TimerHandle | None = None
        self._mistake: LastWords | None = None

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    async def run(self) -> bool:
        """Run until stopped. Returns whether every worker ended well."""
        if self._config is None:
            log.error("%s", self._problems[0].message)
            await self._stop.wait()
            return True
        watching = asyncio.create_task(self._watch(self._config))
        try:
            while True:
                endings = await asyncio.gather(*(slot.run(self._give_up, self._log_if_news) for slot in self.slots))
                if self.stopping:
                    break
                await self._start_afresh(self._config)
        finally:
            watching.cancel()
        if self._mistake is not None:
            raise StartFailed(logs.redact(f"{self._mistake.problem.message}\n{self._mistake.details}".rstrip()))
        return all(endings)

    def stop(self) -> None:
        if not self.stopping and self._mistake is None:
            log.info("Stopping, once the tasks have been handed over.")
        self._stop.set()
        self._drain()

    def kill(self) -> None:
        log.warning("Not waiting for the workers any longer. What they had not committed will be processed again.")
        for slot in self.slots:
            slot.kill()

    async def rebuild(self) -> None:
        status = await self.status()
        if status.state not in (State.RUNNING, State.RESTORING, State.PAUSED):
            raise unavailable(f"The pod is {status.state}, so it cannot tell whether its state could be rebuilt.")
        if any(problem.reason == Reason.CHANGELOG_LOST for problem in status.problems):
            message = "A changelog is lost, so this pod's disk may hold the last copy. To give it up, reset the app."
            raise Refused(HTTPStatus.CONFLICT, Reason.CHANGELOG_LOST, message)
        log.warning("Rebuilding this pod's state from the changelogs, as asked.")
        self._drain()

    async def set_paused(self, paused: bool) -> None:
        for slot in self.slots:
            slot.launch.paused = paused  # so that a restarted worker obeys too
        await super().set_paused(paused)

    async def _watch(self, config: Config) -> None:
        await asyncio.to_thread(delete_earlier_scratch, config.state_dir)
        alive = True
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            logs.hide(config.secrets)  # a rotated password must not be logged either
            status = await self.status()
            self._rates.observe(time.monotonic(), status.workers)
            if alive and not status.alive:
                problem = next(filter(health.is_deadly, status.problems))
                log.error("/healthz now fails. %s", problem.message)
                self._leave_termination_message(problem)
            alive = status.alive
            if not breakpoints.is_debuggable():  # a worker may stand at a breakpoint for any time
                for slot, worker in zip(self.slots, status.workers, strict=True):
                    slot.end_if_stuck(next(filter(health.is_deadly, worker.problems), None))

    def _drain(self) -> None:
        for slot in self.slots:
            slot.stop()
        if self._deadline is None and self._config is not None:
            seconds = self._config.drain_timeout_ms / 1000 + CLOSING_SECONDS
            self._deadline = asyncio.get_running_loop().call_later(seconds, self.kill)

    async def _start_afresh(self, config: Config) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        self._deadline = None
        from tailrace.engine.restore.state_directory import (
            StateDirectory,  # the engine is otherwise no part of the supervisor
        )

        try:
            await asyncio.to_thread(StateDirectory(config).delete_all_state)
        except (TailraceError, OSError) as error:
            log.error("The state could not be deleted, so the workers start again on what is left: %s", error)
        for slot in self.slots:
            slot.reopen()
        if self.stopping:
            self._drain()

    def _give_up(self, words: LastWords) -> bool:
        self._leave_termination_message(words.problem)
        if self._patient or words.crashed:
            return False
        self._mistake = self._mistake or words
        self.stop()
        return True

    def _log_if_news(self, words: LastWords) -> None:
        """The other workers may meet the mistake that ends the run before they hear that it has ended."""
        if self._mistake is None or words.problem != self._mistake.problem:
            log.error("%s", words.problem.message)

    def _leave_termination_message(self, problem: Problem) -> None:
        """If the kubelet ends this container, `kubectl describe` and the operator still learn why."""
        path = Path("/dev/termination-log")
        if self._patient and path.is_file():
            with contextlib.suppress(OSError):
                path.write_text(logs.redact(f"{problem.reason}: {problem.message}")[:4000])
