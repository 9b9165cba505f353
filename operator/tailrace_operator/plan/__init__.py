"""The planner: a pure function from what was seen to a status and actions. It has no I/O and no clock."""
