"""`Application`: one worker, inside the caller's own process."""

import logging
import signal
import threading
from collections.abc import Mapping
from typing import Any, Self

from tailrace import logs
from tailrace.config import Config
from tailrace.dsl.builder import StreamsBuilder
from tailrace.engine.restore.state_directory import StateDirectory
from tailrace.engine.store_reads import StoreReads
from tailrace.errors import TailraceError
from tailrace.production import new_worker
from tailrace.spec.status import State, WorkerStatus
from tailrace.topology import Topology

log = logging.getLogger(__name__)


class Application:
    """Runs a topology against Kafka. As a context manager, it starts on entry and closes on exit.

    Several instances with one `application.id` share the work, whether they are Applications or `tailrace run`.
    """

    def __init__(self, topology: Topology | StreamsBuilder, config: Mapping[str, object]) -> None:
        given = Config.parse(config)
        logs.hide(given.secrets)
        logs.redact_own_records()
        for warning in given.warnings:
            log.warning("%s", warning)
        if (given.workers or 1) > 1:
            log.warning("num.stream.threads has no effect: an Application is one worker. Use `tailrace run --workers`.")
        self._config = given.with_properties({"num.stream.threads": 1})
        self._worker = new_worker(topology.build() if isinstance(topology, StreamsBuilder) else topology, self._config)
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

    def store(self, name: str, *, local: bool = False) -> Any:
        """A read-only view of a store's committed rows.

        A read whose answer depends on a partition that another instance runs raises NotLocalError, which says where
        to ask. With `local`, the view is of only the partitions that this instance runs at each read.

        A read raises StateError while one of those is being restored, and while the instance is out of touch with
        Kafka, since they may then have moved.
        """
        return StoreReads(self._worker, name, lambda: self.state).view(local=local)

    def _use(self) -> None:
        if self._used:
            raise TailraceError("An Application runs only once. Make a new one.")
        self._used = True

    def _work(self) -> None:
        try:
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
