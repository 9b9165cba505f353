"""The soak's checks can fail."""

from types import SimpleNamespace

import msgspec
import pytest

from benchmarks.soak import audit
from benchmarks.soak.flatness import Trend
from benchmarks.soak.records import KEYS, count_at, group_of, is_good, key_of, value_of

SENT = 3300


def test_a_leak_is_growth_and_a_sawtooth_or_one_spike_is_not():
    assert Trend.of("leak", [number / 10 + number % 7 for number in range(400)], 8).growth > 8
    assert Trend.of("sawtooth", [number % 160 / 5 for number in range(400)], 8).growth <= 8
    assert Trend.of("spike", [*[100] * 399, 200], 8).growth == 0


def right_output():
    results = list(audit._results(SENT))
    for number in filter(is_good, range(SENT - 2 * KEYS, SENT)):
        results += [(f"totals {key_of(number)}", [number, count_at(number)])]
        results += [(f"grouped {key_of(number)}", [number, group_of(number).upper()])]
    return [(key.encode(), msgspec.json.encode(value)) for key, value in results]


@pytest.mark.parametrize(
    ("spoil", "surplus", "missing"),
    [
        (lambda output: output, 0, 0),
        (lambda output: output[1:], 0, 1),
        (lambda output: output[:1] + output, 1, 0),
        (lambda output: [*output, (b"totals key-0", b"[%d,1]" % (20 * KEYS))], 1, 0),
    ],
)
def test_the_audit_finds_a_result_that_is_lost_repeated_or_wrong(monkeypatch, spoil, surplus, missing):
    letters = [(key_of(number).encode(), value_of(number)) for number in range(SENT) if not is_good(number)]
    bench = SimpleNamespace(read=lambda pairs: [pairs])
    monkeypatch.setattr(audit, "pairs_of", iter)
    _, *found = audit._compare(SimpleNamespace(bench=bench, output=spoil(right_output()), dead_letters=letters), SENT)
    assert list(map(len, found)) == [surplus, missing]
