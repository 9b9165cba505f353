import gc

# As a worker in production has it. It is set before collection, which makes many objects and little garbage.
gc.set_threshold(100_000, 20, 10)


def pytest_collection_finish():
    """Otherwise the garbage collector goes through every module and test again and again."""
    gc.freeze()
