"""The StreamApp model and the status document: all that the operator imports of the runtime."""
