"""The header by which one record on a count's repartition topic stands for several. Absent, the weight is 1."""

from typing import Final

from tailrace.records import Headers

WEIGHT: Final = "tailrace.weight"


def weight_header(weight: int) -> tuple[str, bytes]:
    return WEIGHT, b"%d" % weight


def take_weight(headers: Headers) -> tuple[int, Headers | None]:
    """The weight, and the headers without it."""
    name, weight = headers[-1]
    if name != WEIGHT or weight is None:
        return 1, headers
    return int(weight), headers[:-1] or None
