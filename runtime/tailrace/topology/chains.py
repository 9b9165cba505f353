"""How many steps may follow each other with no topic between them, and the room on Python's stack that they need.

A step passes a record on by calling the next, and a table asks its parent for a row in the same way. So the stack grows
with the chain, both while a topology is built and while it runs.
"""

import sys
import threading
from typing import Final

LONGEST_CHAIN: Final = 1000

_CALLS_PER_STEP = 10  # a processor takes five, and a window that closes seven
_OTHER_CALLS = 750  # for the engine and the user's functions, so that Python's default is enough for 25 steps
_THREAD_STACK_BYTES = 16 << 20


def make_room_on_stack(chain_length: int) -> None:
    """Raises the process's recursion limit, if a chain of that many steps could reach it.

    In Python 3.11 that limit is also what stops C code, such as a JSON parser, before it overflows a thread's stack.
    So the threads that start later get a stack with room for it: some systems give them 2 MiB or less.
    """
    needed = _OTHER_CALLS + _CALLS_PER_STEP * chain_length
    if needed > sys.getrecursionlimit():
        sys.setrecursionlimit(needed)
        threading.stack_size(_THREAD_STACK_BYTES)
