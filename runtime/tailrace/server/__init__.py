"""The pod: a `supervisor` that serves one HTTP port, the `worker` processes that it starts, and the port's `client`.

The three share only the `protocol`. For an `Application`, `embedded` joins the first two in one process.
"""
