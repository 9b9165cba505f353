def test_a_view_counts_in_each_of_five_windows(sampled):
    latest = {
        record.value["until"]: record.value for record in sampled.output("page-audience").read() if record.key == "/"
    }
    home = [(seen["views"], seen["visitors"]) for _, seen in sorted(latest.items())]

    assert home == [(2, 1), (3, 2), (3, 2), (4, 2), (4, 2), (2, 2), (1, 1), (1, 1)]


def test_the_recent_windows_can_be_queried(sampled):
    assert [seen.visitors for _window, seen in sampled.store("audience").fetch("/pricing")] == [{"v2"}] * 4
