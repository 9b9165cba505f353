"""A changelog key with no room for what its layout adds is refused, and not read as some other row."""

import pytest

from tailrace import SerdeError, StateError
from tests.harness.layouts import SCHEMAS, changelogs, opened, restore, rows_of

ADDED_BYTES = {
    "session": 16,
    "window": 12,
    "join_window": 12,
    "join_grace": 13,
    "join_unmatched": 9,
    "join_subscriptions": 4,
}
NAMES = [name for name, schema in SCHEMAS.items() if schema.kind in ADDED_BYTES]


def test_every_such_layout_is_tried():
    assert {SCHEMAS[name].kind for name in NAMES} == set(ADDED_BYTES)


@pytest.mark.parametrize("name", NAMES)
def test_a_backlog_with_a_short_key_is_refused_whole(name, tmp_path):
    schema = SCHEMAS[name]
    for changelog in changelogs()[name]:
        with opened(schema, tmp_path) as store:
            restore(store, changelog[:1])
            before, (_, value, time) = rows_of(store), changelog[0]
            for length in range(ADDED_BYTES[schema.kind]):
                with pytest.raises(StateError, match=f"{schema.changelog} holds a record"):
                    restore(store, [*changelog, (bytes(length), value, time), changelog[-1]])
                assert (store.position, rows_of(store)) == (1, before)
                with pytest.raises(SerdeError):
                    schema.decode_changelog(bytes(length), value)

            restore(store, [*changelog, (bytes(ADDED_BYTES[schema.kind]), value, time)])  # an empty key is a key
            assert store.position == len(changelog) + 1
