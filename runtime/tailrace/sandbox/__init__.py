"""Runs records through an application's real tasks, on a private copy of its state, and tells what each step did.

It only reads from Kafka and the schema registry. It joins no group, opens no producer and commits nothing.

- `state_copy.py` restores a task's stores from their changelogs, and says how recent they are.
- `box.py` drives the tasks, and takes each result across its repartition.
- `tracer.py` watches the steps and `reads.py` the stores. What they find is an `outcome.py`.
- `side_effects.py` keeps the steps that reach outside from running without consent.
"""

from tailrace.sandbox.box import Sandbox
from tailrace.sandbox.outcome import Event, Hop, Outcome
from tailrace.sandbox.side_effects import MayCall
from tailrace.sandbox.state_copy import Recency

__all__ = ["Event", "Hop", "MayCall", "Outcome", "Recency", "Sandbox"]
