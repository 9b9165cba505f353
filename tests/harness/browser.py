"""Chromium, kept to loopback, and the console in it."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.harness.optional import leave_out

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    program = shutil.which("chromium")
    if program is None:
        leave_out("the console's tests", "`chromium` is not on the PATH")
    with sync_playwright() as playwright:
        # By the name app.test, a test reaches a pod on loopback as if it were another host.
        flags = [*QUIET, "--disable-quic", "--no-proxy-server"]
        flags.append("--host-resolver-rules=MAP app.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        yield playwright.chromium.launch(executable_path=program, args=flags, chromium_sandbox=os.geteuid() != 0)


@contextmanager
def console(browser, address, query=""):
    """Fails if the page raises, opens a dialog, breaks its own security policy or asks for anything from elsewhere."""
    page, wrongs = browser.new_page(viewport={"width": 1360, "height": 900}), []
    page.on("pageerror", wrongs.append)
    page.on("dialog", wrongs.append)
    page.on("console", lambda message: "Content Security" in message.text and wrongs.append(message.text))
    page.on("request", lambda request: request.url.startswith(f"http://{address}/") or wrongs.append(request.url))
    page.goto(f"http://{address}/{query}")
    yield page
    page.close()
    assert wrongs == []
