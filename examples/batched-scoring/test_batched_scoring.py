def test_scores_keep_their_keys_and_order(sampled):
    scores = [(record.key, record.value) for record in sampled.output("order-risk").read()]

    assert scores == [("c1", 0.269), ("c2", 0.953), ("c1", 0.119)]


def test_a_row_that_the_model_refuses_goes_to_the_dead_letters_alone(sampled):
    (letter,) = sampled.output("unscored-orders").read()

    assert (letter.key, letter.value) == (b"c3", b"-5.0")
    assert dict(letter.headers)["__streams.errors.exception"] == b"ValueError"
