"""Records as lines of text, for `produce`, `consume` and `dev`."""
