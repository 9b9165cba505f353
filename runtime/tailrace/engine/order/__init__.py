"""Order across a repartition. `rules.py` says how it is kept, and `waits.py` who is holding whom back."""
