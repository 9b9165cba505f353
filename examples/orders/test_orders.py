def test_a_paid_order_carries_its_customer_and_product(sampled):
    paid = {record.key: record.value for record in sampled.output("paid-orders").read()}

    assert paid == {
        "o1": {"paid": "19.90", "customer": {"country": "SE"}, "product": {"name": "Kettle"}},
        "o3": {"paid": "5.00", "customer": None, "product": {"name": "Mug"}},
    }


def test_an_order_is_unpaid_only_once_its_hour_is_over(sampled):
    assert [record.key for record in sampled.output("unpaid-orders").read()] == ["o2"]
