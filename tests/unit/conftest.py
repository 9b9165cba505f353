import gc


def pytest_collection_finish():
    """Otherwise the garbage collector goes through every module and test again and again."""
    gc.freeze()
    gc.set_threshold(100_000, 20, 10)  # as a worker in production has it
