"""Inputs for the property tests of byte formats and parsers."""

from hypothesis import settings
from hypothesis import strategies as st

LONGS = st.integers(-(2**63), 2**63 - 1)
TIMES = st.integers(0, 2**62) | st.integers(0, 200_000)
PARTITIONS = st.integers(0, 2**31 - 1)
BYTES = st.lists(st.sampled_from([0, 1, 2, 0x61, 0x7F, 0x80, 0xFF]), max_size=6).map(bytes) | st.binary(max_size=30)
"""Rich in the bytes that formats use as marks."""

_DAMAGE = [b"", b"\x00", b"\xff", b"\xff\xff\xff\xfc", b"\x80", b'"', b"-", b"null", b"9" * 30, b"[" * 5000]


def examples(count):
    """That many in `make test`. The profile of `make quick` takes the same share of them as of the usual number."""
    usual = settings.get_profile("seeded").max_examples
    return settings(max_examples=max(count * settings().max_examples // usual, min(count, 5)))


@st.composite
def damaged(draw, whole):
    """Bytes from `whole`, with a stretch cut out, overwritten or added, or with their end lost."""
    data = draw(whole)
    start = draw(st.sampled_from(range(len(data) + 1)))
    damage = draw(st.sampled_from(_DAMAGE) | st.binary(max_size=4))
    return data[:start] + damage + data[start + draw(st.sampled_from([0, 1, len(damage), len(data)])) :]


def near(*texts):
    """One of the texts with a few characters changed, or any text at all."""
    odd = st.text("019 ,:/@.-+_[]~Ki\x00\x1c\n²٣\u212a\u0131", max_size=3) | st.just("9" * 5000)
    edits = st.tuples(st.sampled_from(texts), st.integers(0, 30), st.integers(0, 2), odd)
    return edits.map(lambda e: e[0][: e[1]] + e[3] + e[0][e[1] + e[2] :]) | st.text(max_size=8)
