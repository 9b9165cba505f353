"""Joins, a module for each pair of sides."""
