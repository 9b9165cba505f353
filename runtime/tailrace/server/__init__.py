"""The pod: a supervisor that serves one HTTP port, and the worker processes that it starts.

The supervisor imports neither the user's module nor RocksDB. It learns everything by asking its workers, over sockets
that `link` and `child` hold the two ends of, so no client can reach a worker's data loop.
"""
