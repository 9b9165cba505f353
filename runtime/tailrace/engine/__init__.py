"""A worker. Start at `loop.py`: it feeds the `tasks`, commits them, and keeps the `copies` of their state."""
