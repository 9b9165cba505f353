"""Moves stored rows, and records on their way, when the bytes or the partitions of their keys change."""
