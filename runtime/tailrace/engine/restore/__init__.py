"""The local copies of state: where they lie, whether they can be trusted, and how they catch up."""
