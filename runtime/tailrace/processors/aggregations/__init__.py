"""Counts, reductions and aggregates: plain, in windows, and of tables."""
