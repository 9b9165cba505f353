"""`Application`: one worker, inside the caller's own process."""

import asyncio
import logging
import signal
import threading
from collections.abc import Awaitable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from tailrace import logs
from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.dsl.builder import StreamsBuilder
from tailrace.engine.restore.state_directory import StateDirectory
from tailrace.engine.store_reads import StoreReads
from tailrace.errors import ConfigError, TailraceError
from tailrace.metrics.families import collect_user_metrics
from tailrace.production import new_worker
from tailrace.queries import AsyncStoreView, StoreView
from tailrace.queries.forms import Raw
from tailrace.queries.retrying import DEFAULT_TIMEOUT, Attempts
from tailrace.server.embedded.host import EmbeddedHost
from tailrace.server.supervisor.main import advertised, open_listener
from tailrace.spec.status import Problem, Severity, State, WorkerStatus
from tailrace.topology import Topology

if TYPE_CHECKING:
    from tailrace.server.embedded.server import EmbeddedServer

log = logging.getLogger(__name__)

_WORKING = (State.RUNNING, State.RESTORING, State.PAUSED)


@dataclass(frozen=True)
class Health:
    """One instance's verdict on itself. It is true if `ok` is."""

    ok: bool
    """It is running, restoring or paused, and nothing is in error: no task is parked, and Kafka is in reach."""
    alive: bool
    """False only if a restart is the remedy. It is not for a parked task or an absent broker."""
    state: State
    problems: list[Problem]
    """Errors first, then warnings. A parked task's `failure` has the record's topic, partition and offset."""

    def __bool__(self) -> bool:
        return self.ok


class Application:
    """Runs a topology against Kafka. As a context manager, it starts on entry and closes on exit.

    Several instances with one `application.id` share the work, whether they are Applications or `tailrace run`.

    With `listen`, which is HOST:PORT, it serves a pod's routes there, and so can query the others and answer them.
    Port 0 takes a free one.
    """

    def __init__(
        self, topology: Topology | StreamsBuilder, config: Mapping[str, object], *, listen: str | None = None
    ) -> None:
        given = Config.parse(config)
        logs.hide(given.secrets)
        logs.redact_own_records()
        for warning in given.warnings:
            log.warning("%s", warning)
        if (given.workers or 1) > 1:
            log.warning("num.stream.threads has no effect: an Application is one worker. Use `tailrace run --workers`.")
        self._config = given.with_properties({"num.stream.threads": 1})
        built = topology.build() if isinstance(topology, StreamsBuilder) else topology
        with ExitStack() as resources:
            listener = None if listen is None else resources.enter_context(open_listener(listen, "listen="))
            if listener is not None and self._config.endpoint is None:
                self._config = self._config.with_properties({"application.server": advertised(listener)})
            self._worker = new_worker(built, self._config)
            self._host = EmbeddedHost(self._worker)
            self._server: EmbeddedServer | None = None
            if listener is not None:
                from tailrace.server.embedded import server  # one that does not listen is spared aiohttp

                self._server = server.EmbeddedServer(self._host, listener)
            self._resources = resources.pop_all()
        self._thread: threading.Thread | None = None
        self._used = False
        self._ended = threading.Event()
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> Self:
        """Run on a background thread. Does not wait for Kafka: watch `state`."""
        self._use()
        self._thread = threading.Thread(target=self._work, name="tailrace-worker")
        self._thread.start()
        while not self._worker.has_started and not self._ended.wait(0.005):
            pass
        self._raise_error()
        return self

    def run(self) -> None:
        """Run on this thread until `close`, or, on the main thread, until SIGTERM or Ctrl-C."""
        self._use()
        on_main = threading.current_thread() is threading.main_thread()
        handled = (signal.SIGINT, signal.SIGTERM) if on_main else ()
        before = {number: signal.getsignal(number) for number in handled}

        def stop(number: int, _frame: object) -> None:
            self._worker.stop()
            signal.signal(number, before[signal.Signals(number)])  # so that a second one ends the wait

        for number in handled:
            signal.signal(number, stop)
        try:
            self._thread = threading.current_thread()
            self._work()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        self._raise_error()

    def close(self, timeout: float | None = None) -> bool:
        """Commit, hand the tasks over and stop. Says whether that ended within `timeout` seconds.

        Raises whatever error stopped a started application by itself.
        """
        self._worker.stop()
        if not self._used:
            self._used = True
            self._resources.close()
            self._ended.set()
        # Called from a step, it can only ask.
        ended = self._ended.wait(0 if threading.current_thread() is self._thread else timeout)
        self._raise_error()
        return ended

    def pause(self) -> None:
        """Take no more records until `resume`. Restoration and standbys go on, and stores can be read."""
        self._worker.pause()

    def resume(self) -> None:
        self._worker.resume()

    def skip(self, topic: str, partition: int, offset: int) -> None:
        """Pass over the record at which a task is parked, on this instance or another. It waits for Kafka."""
        administration.skip(self._config, topic, partition, offset)

    def clean_up(self) -> None:
        """Delete the local state, which the next start restores from the changelogs. Only while not running."""
        StateDirectory(self._config).delete_all_state()

    @property
    def state(self) -> State:
        """`starting` until it is in the application's plan; in the end `stopped`, or `failed`."""
        if self._ended.is_set():
            return State.FAILED if self._worker.has_failed else State.STOPPED
        return State(self.status().state)

    def status(self) -> WorkerStatus:
        """Tasks, lag, restoration and problems, as `/status` shows them."""
        return self._worker.status()

    def health(self) -> Health:
        """For a health check. It waits for nothing, so an async handler may call it."""
        status, state = self._host.describe(), self.state
        ok = state in _WORKING and not any(problem.severity == Severity.ERROR for problem in status.problems)
        return Health(ok, status.alive and not self._ended.is_set(), state, status.problems)

    def metrics(self) -> bytes:
        """What a pod's `/metrics` has, in Prometheus' text format: ours, and prometheus_client's default registry."""
        return self._host.metrics([collect_user_metrics()])

    @property
    def endpoint(self) -> str | None:
        """HOST:PORT, as the other instances know this one."""
        return self._config.endpoint

    def query(self, name: str, *, timeout: float = DEFAULT_TIMEOUT) -> StoreView[Any, Any]:
        """A view of the whole store, whose reads reach each key's owner and wait out a hand-over. Needs `listen`."""
        server = self._listening()

        def fetch(store: str, parameters: Mapping[str, str], attempts: Attempts) -> bytes:
            return server.ask(store, parameters, attempts.seconds).result()

        return StoreView(name, *self._forms(name), fetch, timeout)

    def query_async(self, name: str, *, timeout: float = DEFAULT_TIMEOUT) -> AsyncStoreView[Any, Any]:
        """`query`, for asyncio."""
        server = self._listening()

        def fetch(store: str, parameters: Mapping[str, str], attempts: Attempts) -> Awaitable[bytes]:
            return asyncio.wrap_future(server.ask(store, parameters, attempts.seconds))

        return AsyncStoreView(name, *self._forms(name), fetch, timeout)

    def store(self, name: str, *, local: bool = False) -> Any:
        """A read-only view of a store's committed rows.

        A read whose answer depends on a partition that another instance runs raises NotLocalError, which says where
        to ask. With `local`, the view is of only the partitions that this instance runs at each read.

        A read raises StateError while one of those is being restored, and while the instance is out of touch with
        Kafka, since they may then have moved.
        """
        return StoreReads(self._worker, name, lambda: self.state).view(local=local)

    def _listening(self) -> "EmbeddedServer":
        if self._server is None:
            raise ConfigError('To query across instances, give each Application an address, as in listen="HOST:0".')
        return self._server

    def _forms(self, name: str) -> tuple[Raw, Raw]:
        schema = self._worker.blueprint.readable_store(name)
        return Raw(schema.keys), Raw(schema.values)

    def _use(self) -> None:
        if self._used:
            raise TailraceError("An Application runs only once. Make a new one.")
        self._used = True

    def _work(self) -> None:
        try:
            with self._resources:
                if self._server is not None:
                    self._resources.enter_context(self._server.running())
                self._worker.run()
        except BaseException as error:
            self._error = error
            if threading.current_thread() is not threading.main_thread() and self._worker.has_started:
                log.exception("The application has stopped")
        finally:
            self._ended.set()

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error
