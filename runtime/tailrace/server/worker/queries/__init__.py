"""Answering an interactive query from the stores that this process holds."""
