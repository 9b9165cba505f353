def test_orders_follow_their_customers(sampled):
    latest = {record.key.id: record.value for record in sampled.output("enriched-orders").read()}

    assert latest == {1: {"item": "kettle", "city": "Lund"}, 2: None, 3: {"item": "teapot", "city": "Kisumu"}}


def test_a_delete_is_a_tombstone_under_the_same_key_bytes(sampled):
    last = sampled.output("enriched-orders").read(raw=True)[-1]

    assert (last.key, last.value) == (b'{"id":2}', None)
