"""Compiles a sub-topology, for one task, into a few plain functions.

Each input gets one loop that decodes a message and runs every inline step after it with no call between them. Steps
with state are closures that the loop calls, and what follows each of those is fused in turn.

- `input_loop.py` writes an input's loop, from a message to the record that the first step is given.
- `input_times.py` writes the lines of that loop which keep the input's time and its sort time.
- `wiring.py` writes the way from each step to the next, and decides which are inlined.
- `redating.py` writes the guard before a sink whose topic may refuse a result that is dated ahead.
- `probe.py` is how `tailrace explain` adds lines of its own around each step.
"""

from __future__ import annotations

from tailrace.engine.task.compiler.input_loop import InputLoop
from tailrace.engine.task.compiler.probe import Probe
from tailrace.engine.task.compiler.wiring import TaskWiring
from tailrace.engine.task.partition_group import RecordQueue
from tailrace.engine.task.timekeeper import Timekeeper
from tailrace.processors.context import TaskContext
from tailrace.topology import Blueprint, SubTopology
from tailrace.topology.timing import preloaded_inputs


class Compiler:
    """Without a `timekeeper`, every record moves the clocks to its own timestamp."""

    def __init__(
        self,
        blueprint: Blueprint,
        subtopology: SubTopology,
        context: TaskContext,
        *,
        folding: bool,
        timekeeper: Timekeeper | None = None,
        probe: Probe | None = None,
    ) -> None:
        context.clocks.preloaded = preloaded_inputs(blueprint, subtopology)
        self._timekeeper = timekeeper
        self._wiring = TaskWiring(
            blueprint, subtopology, context, folding=folding, redates=timekeeper is not None, probe=probe
        )
        self.steps = self._wiring.steps

    def connect(self, queue: RecordQueue) -> None:
        """Gives an input the function that processes its messages."""
        InputLoop(self._wiring, queue, self._timekeeper).connect()
