"""Gives a worker's freed memory back to the system.

glibc keeps what is freed in the middle of its heaps, and has a heap for every few threads. Kafka clients and memtables
come and go, so those holes add up, and they count against the pod's memory limit.
"""

import ctypes
import threading
import time

_EVERY_SECONDS = 20


def trim_in_background() -> None:
    if (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)) is None:
        return  # only glibc has it

    def trim() -> None:
        while True:
            time.sleep(_EVERY_SECONDS)
            malloc_trim(ctypes.c_size_t(0))

    threading.Thread(target=trim, name="tailrace-trim", daemon=True).start()
