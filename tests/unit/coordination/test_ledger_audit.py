"""The audit that the chaos run relies on can fail, in each way."""

from tests.harness.ledger import ACCOUNTS, Audit, audit

SENT = 2 * ACCOUNTS
ENTRIES = [(f"account-{number % ACCOUNTS}", number // ACCOUNTS + 1, number) for number in range(SENT)]
TOTALS = {f"account-{number}": 2 for number in range(ACCOUNTS)}


def test_exact_output_passes():
    assert audit(SENT, ENTRIES, TOTALS).exact


def test_a_lost_record_is_found():
    assert audit(SENT, ENTRIES[:-1], TOTALS) == Audit(SENT, lost=1, doubled=0, miscounted=0, wrong_totals=0)


def test_a_record_counted_twice_is_found():
    assert audit(SENT, [*ENTRIES, ("account-0", 3, 0)], TOTALS) == Audit(SENT, 0, 1, 0, 0)


def test_state_that_fell_behind_is_found():
    account, _, number = ENTRIES[-1]
    assert audit(SENT, [*ENTRIES[:-1], (account, 1, number)], TOTALS) == Audit(SENT, 0, 0, 1, 0)


def test_a_wrong_or_stray_total_is_found():
    assert audit(SENT, ENTRIES, TOTALS | {"account-0": 3, "stray": 1}) == Audit(SENT, 0, 0, 0, 2)


def test_a_record_that_the_input_holds_twice_must_come_out_exactly_twice():
    twice, totals = [*ENTRIES, ("account-0", 3, 0)], TOTALS | {"account-0": 3}
    assert audit(SENT, twice, totals, repeats=[0]).exact
    assert audit(SENT, ENTRIES, totals, repeats=[0]) == Audit(SENT, 1, 0, 0, 0)
    assert audit(SENT, [*twice, ("account-0", 4, 0)], totals, repeats=[0]) == Audit(SENT, 0, 1, 0, 0)
    assert audit(SENT, twice, totals, repeats=[ACCOUNTS]) == Audit(SENT, 1, 1, 0, 0)
