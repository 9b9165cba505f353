"""One task: records in, results and changelog records out. Start at `stream_task.py`."""
