"""What a running task notes beside its offsets, and the repairs that those notes call for."""
