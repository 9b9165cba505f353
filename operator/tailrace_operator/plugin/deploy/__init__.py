"""`kubectl tailrace deploy`: from a folder to a running app. `command.py` lists the steps."""
