"""From an exception or a running frame to the step, and the user's line, that it belongs to."""

from __future__ import annotations

import inspect
import sysconfig
from contextlib import suppress
from dataclasses import replace
from traceback import walk_tb
from types import FrameType

from tailrace.engine.rejections import with_clients_remedy
from tailrace.failure import Failure
from tailrace.processors.code import Line, line_at
from tailrace.processors.context import Output, TaskContext
from tailrace.processors.failure_state import ReleaseFailed
from tailrace.spec import status
from tailrace.state.backend import BackendError
from tailrace.topology.graph import PACKAGE

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def is_no_records_fault(error: BaseException | None, output: Output) -> bool:
    """Whether the disk or the transaction has failed, which must never cost a record."""
    while isinstance(error, Exception):
        if isinstance(error, BackendError | MemoryError) or (output.is_broken(error) and _is_ours(error)):
            return True
        error = error.__cause__
    return False


def _is_ours(error: Exception) -> bool:
    """The user's code may have a Kafka client of its own, whose errors say nothing of our transaction."""
    innermost = list(walk_tb(error.__traceback__))[-1:]
    return all(line_at(*place) is not None or place[0].f_code.co_filename.startswith(PACKAGE) for place in innermost)


def failure_of(error: Exception, context: TaskContext) -> Failure:
    line, message = failing_line(error), context.in_hand.message
    file, number = _users_place(error, line) or (None, None)
    stage, step = ("processing", None) if line is None else (line.stage, line.step.name)
    topic, offset = (None, None) if message is None else (context.in_hand.topic, message.offset())
    failure = Failure(_explained(error), stage, step, file, number, topic, context.task_id[1], offset)
    if isinstance(error, ReleaseFailed) and isinstance(error.__cause__, Exception):
        return replace(failure, error=_explained(error.__cause__), key=error.key_text, value=error.value_text)
    if message is None:
        return failure
    timestamp, (key, headers) = message.timestamp()[1], context.in_hand.as_sent(message, topic)
    return replace(failure, key=key, value=message.value(), timestamp=timestamp, headers=headers)


def whereabouts(failure: Failure) -> status.Failure:
    """All of a failure that may be shown to anybody, which leaves out the error's text."""
    return status.Failure(
        type=type(failure.error).__name__,
        file=failure.file,
        line=failure.line,
        step=failure.step,
        topic=failure.topic,
        partition=failure.partition,
        offset=failure.offset,
    )


def _explained(error: Exception) -> Exception:
    return with_clients_remedy(error) if _is_ours(error) else error


def drop_locals(error: BaseException) -> None:
    """A traceback keeps every variable of its frames, such as a total or a batch. Its text needs none of them."""
    errors: list[BaseException | None] = [error]
    seen = set()
    while errors:
        if (each := errors.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        errors += each.__cause__, each.__context__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())
        for frame, _ in walk_tb(each.__traceback__):
            # A generator or a coroutine may have caught the error and gone on, and clearing its frame would close it.
            if not frame.f_code.co_flags & _RESUMABLE:
                with suppress(RuntimeError):  # it is still running
                    frame.clear()


def failing_line(error: BaseException) -> Line | None:
    """The innermost line of fused code that the error passed through."""
    lines = _fused_lines(error)
    return lines[-1] if lines else None


def left_no_trace(error: BaseException) -> bool:
    """Every fused line counts, since an exception that is raised again also keeps its earlier traceback."""
    lines = _fused_lines(error)
    return bool(lines) and all(line.harmless for line in lines)


def _fused_lines(error: BaseException) -> list[Line]:
    return [line for frame, number in _frames(error) if (line := line_at(frame, number)) is not None]


def _users_place(error: BaseException, line: Line | None) -> tuple[str, int] | None:
    """Where in the user's code it went wrong; failing that, where the step was declared."""
    places: list[tuple[str, int]] = []
    for frame, number in _frames(error):
        if line_at(frame, number) is not None:
            places.clear()  # what came before was another step's function
        elif not frame.f_code.co_filename.startswith(PACKAGE):
            places.append((frame.f_code.co_filename, number))
    own = [place for place in places if not place[0].startswith((*_LIBRARIES, "<frozen"))]
    if own:
        return own[-1]
    origin = None if line is None else line.step.origin
    # An application can itself be installed among the libraries.
    return next((place for place in places if origin is not None and place[0] == origin[0]), origin)


def running_line(frame: FrameType | None) -> Line | None:
    """The innermost line of fused code on a live stack."""
    while frame is not None:
        if (line := line_at(frame, frame.f_lineno)) is not None:
            return line
        frame = frame.f_back
    return None


def _frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Outermost first, and on into the causes, since our own errors wrap those of a user's serde."""
    frames = list(walk_tb(error.__traceback__))
    cause = error.__cause__
    if cause is not None and type(error).__module__.startswith("tailrace."):
        frames += _frames(cause)[1:]
    return frames
