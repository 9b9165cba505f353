"""The input. All about a record follows from its number, so that any result can be worked out separately."""

KEYS = 199
GROUPS = 7
BURST = 500  # consecutive records that make one session
STEP_MS = 10  # of event time
START = 1_700_000_000_000

_CYCLE, _BAD = 100, 57


def key_of(number: int) -> str:
    return f"key-{number % KEYS}"


def group_of(number: int) -> str:
    return f"group-{number % GROUPS}"


def time_of(number: int) -> int:
    return START + number * STEP_MS


def value_of(number: int) -> bytes:
    return b"%d" % number if is_good(number) or raises(number) else b"not JSON %d" % number


def raises(number: int) -> bool:
    """It does so after it has changed every store, so its transaction is aborted."""
    return number % (10 * _CYCLE) == _BAD


def is_good(number: int) -> bool:
    """One record in a hundred is not: a tenth of those raise, and the rest cannot be decoded."""
    return number >= 0 and number % _CYCLE != _BAD


def count_at(number: int) -> int:
    """How many good records its key has had, up to and including this one."""
    rounds, rest = divmod(number // KEYS + 1, _CYCLE)  # a key meets each place in the cycle once in a round
    return rounds * (_CYCLE - 1) + sum(is_good(number - back * KEYS) for back in range(rest))
