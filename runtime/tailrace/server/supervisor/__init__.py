"""The pod's first process. It starts the workers, keeps them running, and speaks for them over HTTP.

It imports neither the user's module nor RocksDB. It learns everything by asking its workers, so no client can reach a
worker's data loop.
"""
