"""A worker process: the data loop on the main thread, and two threads that answer the supervisor."""

import ctypes
import logging
import os
import signal
import socket
import sys
import traceback

import msgspec

from tailrace import logs
from tailrace.config import Config
from tailrace.coordination.formats import NewerFormatError
from tailrace.errors import ConfigError, StateError, TailraceError, TopologyError
from tailrace.loading import LoadError, UserCodeError, load_topology
from tailrace.production import new_worker
from tailrace.server import breakpoints
from tailrace.server.protocol.frames import UNASKED
from tailrace.server.protocol.messages import LastWords, Launch
from tailrace.server.worker.answering import Channel, answer_queries, answer_requests
from tailrace.server.worker.trimming import trim_in_background
from tailrace.spec.status import Failure, Problem, Reason

_PR_SET_PDEATHSIG = 1
_REASONS = {
    ConfigError: Reason.INVALID_CONFIG,
    LoadError: Reason.IMPORT_FAILED,
    TopologyError: Reason.INVALID_TOPOLOGY,
    StateError: Reason.STATE_UNUSABLE,
}


def main(control_descriptor: int, queries_descriptor: int) -> int:
    control, queries = (Channel(socket.socket(fileno=number)) for number in (control_descriptor, queries_descriptor))
    launch = msgspec.msgpack.decode(control.receive()[0][1], type=Launch)
    _die_with_parent()
    signal.signal(signal.SIGINT, lambda *_: None)  # not left blocked, which the user's own subprocesses would inherit
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    try:
        config = Config.parse(launch.properties)
        logs.configure(config.application_id, worker=launch.slot, secrets=config.secrets)
        breakpoints.pass_over_unless_debuggable()
        worker = new_worker(load_topology(launch.module, launch.search_path), config, slot=launch.slot)
        if launch.paused:
            worker.pause()
        signal.signal(signal.SIGTERM, lambda *_: worker.stop())
        # A query waits this long for the data loop each time that it needs the interpreter. The default is 5 ms.
        sys.setswitchinterval(0.001)
        answer_requests(control, worker, config)
        answer_queries(queries, worker)
        trim_in_background()
        worker.run()
    except (Exception, SystemExit) as error:
        control.send((UNASKED, _last_words(error, launch.slot)))
        return 1
    return 0


def _die_with_parent() -> None:
    """A channel's end tells a worker so too, but only the kernel can end one that is frozen or holds the GIL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _last_words(error: BaseException, slot: int) -> LastWords:
    if isinstance(error, NewerFormatError):
        return LastWords(Problem(reason=Reason.PLAN_TOO_NEW, message=str(error)), plan_version=error.version)
    if isinstance(error, TailraceError):
        known = next((reason for kind, reason in _REASONS.items() if isinstance(error, kind)), None)
        if (reason := getattr(error, "reason", known)) is not None:
            details = error.details() if isinstance(error, UserCodeError) else ""
            return LastWords(Problem(reason=reason, message=str(error)), logs.redact(details))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    failure = Failure(type=type(error).__name__, file=frame.filename, line=frame.lineno)
    problem = Problem(reason=Reason.WORKER_CRASHED, message=f"Worker {slot} died of {failure}.", failure=failure)
    return LastWords(problem, logs.redact("".join(traceback.format_exception(error))), crashed=True)


if __name__ == "__main__":
    code = main(*map(int, sys.argv[1:]))
    if code != 0:
        # Not a normal exit, which would wait for the user's threads while this worker's tasks wait for it.
        logging.shutdown()
        os._exit(code)
