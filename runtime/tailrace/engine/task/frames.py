"""Where another thread is in its code."""

import gc
import sys
import threading
from types import FrameType

_looking = threading.Lock()


def frame_of(thread: int) -> FrameType | None:
    """The innermost frame of the thread with that id.

    Python 3.11 can collect garbage inside `sys._current_frames`, while it holds the lock on its list of threads.
    A Kafka client that is collected lets another thread run, and if that one needs the lock, the process hangs.
    """
    with _looking:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return sys._current_frames().get(thread)
        finally:
            if was_collecting:
                gc.enable()
