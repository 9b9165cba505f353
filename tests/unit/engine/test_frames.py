"""Looking at another thread's frame."""

import gc
import sys
import threading

import pytest

from tailrace.engine.task.frames import frame_of


@pytest.mark.parametrize("collecting", [True, False])
def test_no_garbage_is_collected_while_the_threads_are_listed(monkeypatch, collecting):
    real, seen = sys._current_frames, []
    monkeypatch.setattr(sys, "_current_frames", lambda: seen.append(gc.isenabled()) or real())
    if not collecting:
        gc.disable()
    try:
        assert frame_of(threading.get_ident()) is not None
        assert (any(seen), gc.isenabled()) == (False, collecting)
        assert seen
    finally:
        gc.enable()
