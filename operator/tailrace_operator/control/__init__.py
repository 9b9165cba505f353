"""The operator's I/O: it observes, asks the planner, and applies what the planner says."""
