"""A worker. Start at `loop.py`: its `task_manager` follows the plan, and its `executor` processes, commits and aborts.

The engine reaches Kafka, the clock and background threads only through `tailrace.ports`.
"""
