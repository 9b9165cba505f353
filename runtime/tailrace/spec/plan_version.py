"""Kept apart from the plan's format, so that a pod's supervisor can tell it without loading the engine."""

PLAN_VERSION = 2
"""The highest version of the plan that this release reads. `topology/releases.py` says when to raise it."""
