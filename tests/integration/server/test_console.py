import json
import re

from playwright.sync_api import expect

from tailrace.spec import status as s
from tests.harness import troubles
from tests.harness.browser import console
from tests.harness.waiting import wait_until
from tests.harness.web import OUTSIDE, call


def test_it_shows_the_topology_and_the_pods_live(browser, shop, kafka):
    with console(browser, shop.pods[0].address) as page:
        expect(page.locator("#verdict")).to_have_text(re.compile("Healthy|with warnings"))
        expect(page.locator("[data-tile=Tasks] .figure")).to_have_text("8 of 8")
        expect(page.locator("#pods h2")).to_have_text(["pod-0running", "pod-1running"])
        expect(page.locator(".lane h3")).to_have_count(5)
        expect(page.locator(".store", has_text="counts")).to_have_text(f"counts{len(shop.counts)}")
        text = page.locator(".node.source", has_text=shop.topics["TEXT"])
        expect(text.locator(".figures")).to_have_text("0/slag 0")

        slowest = page.locator(".node.slowest .title")

        def flowing():
            kafka.produce(shop.topics["TEXT"], [(None, " ")] * 2)
            return text.locator(".flow").inner_text() != "0/s" and slowest.all_inner_texts() == ["split"]

        wait_until(flowing)
        expect(page.locator("#slowest strong")).to_have_text("split")
        boxes = [node.bounding_box() for node in page.locator(".node").all()]
        corners = [(box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]) for box in boxes]
        overlaps = [a for a in corners for b in corners if a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]]
        assert overlaps == corners


def test_the_store_browser_pages_and_shows_markup_as_text(browser, shop):
    with console(browser, shop.pods[1].address) as page:
        keys, words = page.locator("#rows td:first-child"), sorted(shop.counts)
        previous, following = (page.get_by_role("button", name=f"{which} page") for which in ("Previous", "Next"))
        page.locator(".store", has_text="counts").click()
        expect(keys).to_have_text(words[:20])
        expect(previous).to_be_disabled()
        following.focus()
        for start in range(20, len(words), 20):
            page.keyboard.press("Enter")
            expect(keys).to_have_text(words[start : start + 20])
        expect(following).to_be_disabled()
        expect(following).to_be_focused()
        previous.click()
        expect(keys).to_have_text(words[-40:-20])

        page.locator(".store", has_text="notes").click()
        expect(page.locator("#rows tr", has_text="<img src=x onerror=alert(1)>")).to_contain_text("<script>alert(2)")
        assert page.locator("#rows img, #rows script").count() == 0

        page.locator("[name=store]").select_option("by-minute")
        expect(keys).to_have_text(["ann", "ann", "ann", "bob", "dee"])
        page.locator("[name=mode]").select_option("key")
        page.locator("[name=key]").fill("bob")
        page.get_by_role("button", name="Query").click()
        expect(page.locator("#rows tbody")).to_contain_text(f"{shop.minutes[1]} to {shop.minutes[2]}{2**60 + 1}")
        expect(page.get_by_text("The times match a window's start.")).to_be_visible()
        page.locator("[name=from_time]").fill("noon")
        page.get_by_role("button", name="Query").click()
        expect(page.locator("#rows")).to_contain_text("from_time must be epoch milliseconds")

        page.go_back()
        expect(keys).to_have_text(["bob"])
        page.reload()
        expect(keys).to_have_text(["bob"])
        expect(page.locator("[name=key]")).to_have_value("bob")
        expect(page.locator("[name=from_time]")).to_have_value("")


def test_from_another_host_it_asks_for_the_token(browser, shop):
    with console(browser, shop.pods[0].address.replace("127.0.0.1", "app.test")) as page:
        expect(page.locator("#verdict")).to_have_text("Locked")
        page.locator("[name=token]").fill("guess")
        page.keyboard.press("Enter")
        expect(page.locator("#sign-in-note")).to_have_text("That is not this app's token.")
        page.locator("[name=token]").fill(shop.token)
        page.keyboard.press("Enter")
        page.locator(".store", has_text="rates").click()
        expect(page.locator("#rows td:first-child")).to_have_text(["eur", "gbp"])


def test_it_shows_restoration_problems_and_what_is_unknown(browser, shop):
    # A real restoration is over before a page could be read, so the page is given a real status, altered.
    status = s.decode(call(shop.pods[0], "/status", source=OUTSIDE).text)
    task = status.tasks[0]
    task.state, task.restoration = "restoring", s.Restoration(done=3000, left=9000, rate=300)
    status.problems = [s.Problem(reason="RecordFailed", message="<b>ValueError</b> at app.py:3")]
    late = s.Lateness()
    late.observe(90)
    status.workers[0].counters.drops = {"<i>minutes</i>": s.Drops(by_reason={"late": 1200}, lateness=late)}
    body = b'{"pods": [%b], "unreachable": ["127.0.0.1:1"]}' % s.encode(status)
    with console(browser, shop.pods[0].address) as page:
        page.route("**/pods", lambda route: route.fulfill(body=body))
        expect(page.locator("#verdict")).to_have_text("Needs attention")
        expect(page.locator("#problems")).to_contain_text("RecordFailed<b>ValueError</b> at app.py:3")
        expect(page.locator("#problems .problem", has_text="Unreachable")).to_contain_text("127.0.0.1:1")
        expect(page.locator("#drops td")).to_have_text(["<i>minutes</i>", "late", "1,200", "1.5 min"])
        expect(page.locator("#pods .restoring")).to_have_text("25% · 300/s · 30 s left")
        expect(page.locator("#pods [role=progressbar]")).to_have_attribute("aria-valuenow", "25")
        expect(page.locator("[data-tile=Lag] .figure")).to_have_text("unknown")
        expect(page.locator("#pods")).to_contain_text("127.0.0.1:1unreachable")
        page.route("**/pods", lambda route: route.abort())
        expect(page.locator("#verdict")).to_have_text("Disconnected")


def test_dead_letters_of_one_cause_are_summed_over_the_pods(browser, shop):
    found = call(shop.pods[0], "/pods").json
    for number, pod in enumerate(found["pods"]):
        failure = {"type": "KeyError", "file": "/app/shop.py", "line": 9, "step": "<b>keep</b>"}
        latest = {"topic": "orders", "partition": number, "offset": 7}
        times = {"first_at": 1000 * number, "last_at": 60_000 * (number + 1)}
        cause = {"action": "dead_letter", "kind": "record", "failure": failure | latest, "count": 600, **times}
        pod["workers"][0]["left_out"] = [cause]
    with console(browser, shop.pods[0].address) as page:
        page.route("**/pods", lambda route: route.fulfill(body=json.dumps(found)))
        when = "1970-01-01T00:00:00Z to 1970-01-01T00:02:00Z"
        row = ["<b>keep</b>", "KeyError at shop.py:9", "dead letter", "1,200", "orders/1@7", when]
        expect(page.locator("#left-out td")).to_have_text(row)
        expect(page.locator("#left-out")).to_be_visible()
        page.route("**/pods", lambda route: route.abort())
        expect(page.locator("#left-out-when")).to_have_text("as last heard")


def test_it_shows_who_waits_for_whom_and_each_trouble_of_a_real_worker(browser, shop, stepped):
    def serve(pod):
        page.route("**/pods", lambda route: route.fulfill(body=b'{"pods": [%b], "unreachable": []}' % s.encode(pod)))

    with console(browser, shop.pods[0].address) as page:
        expect(page.locator("#pods h2")).to_have_count(2)
        expect(page.locator("#waits")).to_be_hidden()

        serve(troubles.with_parked_writer(stepped))
        cells = page.locator("#waits td")
        expect(cells).to_have_text(["1_0", "0_1", "is parked", "reads app-by-page-repartition", "1 min"])
        expect(page.locator("#waits")).to_be_visible()
        reader = page.locator("#pods tr", has_text="1_0").locator("td")
        expect(reader.nth(2)).to_have_text("waits for 0_1")
        expect(reader.nth(4)).to_have_text("1 d")
        expect(page.locator("#pods tr", has_text="0_0").locator("td").nth(4)).to_have_text("0 s")

        serve(troubles.with_open_transaction(stepped))
        expect(page.locator("#problems .bad")).to_contain_text("OpenTransactionin/1 cannot be read")
        expect(cells.nth(2)).to_have_text("is behind a producer's open transaction")
        expect(page.locator("#verdict")).to_have_text("Needs attention")

        serve(troubles.with_late_records(stepped))
        expect(page.locator("#problems .warning")).to_contain_text("LateRecordsStep views drops")
        expect(page.locator("#verdict")).to_have_text("Running, with warnings")
        expect(page.locator("#waits")).to_be_hidden()
