"""Follows the tutorial to the letter, up to Kubernetes: it types each command and saves each file, in the page's order.

What a command is shown to print must be in its output, where `...` stands for anything.
"""

import os
import pty
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from markdown_it import MarkdownIt

from tests.harness.commands import ROOT, environment, in_background
from tests.harness.waiting import wait_until

QUESTION = "[y/N]: "


class Reader:
    def __init__(self, directory, stack):
        self.directory, self._stack, self._log = directory, stack, directory / "dev.log"
        self._starts = 0

    def follow(self, block):
        if block.info == "python":
            self._save(block.content)
        elif block.info == "console":
            for entry in block.content.split("$ ")[1:]:
                self._type(*entry.split("\n", 1))
        else:
            for line in block.content.splitlines():
                self._type(line, "")

    def _save(self, source):
        if source.startswith("# app.py"):
            (self.directory / "app.py").write_text(source)
            self._await_dev()
        else:
            with (self.directory / "test_app.py").open("a") as file:
                file.write(f"\n\n{source}")

    def _await_dev(self):
        self._starts += 1
        wait_until(lambda: self._log.read_text().count("Ctrl-C stops") >= self._starts, "dev to start", timeout=180)
        wait_until(lambda: "grace" in self._log.read_text().rpartition("Ctrl-C stops")[2], "output", timeout=180)

    def _type(self, command, shown):
        if command.startswith("cd "):
            self.directory /= command.removeprefix("cd ")
        elif command == "tailrace dev":
            self._stack.enter_context(in_background("dev", cwd=self.directory, log=self._log))
            self._await_dev()
        elif not shown:
            assert self._run(command, "").returncode == 0
        else:  # the app takes a moment, as it does for a person
            answer = shown.partition(QUESTION)[2].partition("\n")[0]
            expected = ".*".join(
                re.escape(part.strip()) for part in shown.replace(f"{QUESTION}{answer}\n", "...").split("...")
            )
            wait_until(lambda: re.search(expected, self._run(command, answer).stdout, re.DOTALL), shown, timeout=60)

    def _run(self, command, answer):
        variables = environment(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}", COLUMNS="400")
        keyboard, terminal = pty.openpty()
        with os.fdopen(keyboard, "w") as keys, os.fdopen(terminal) as stdin:
            print(answer, file=keys, flush=True)
            result = subprocess.run(
                ["bash", "-c", command],
                cwd=self.directory,
                env=variables,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                timeout=120,
                check=False,
            )
        print(f"$ {command}\n{result.stdout}")  # pytest shows it if the test fails
        return result


def test_the_tutorial_does_what_it_says(tmp_path):
    page, _ = (ROOT / "docs/tutorial.md").read_text("utf-8").split("## Put it on Kubernetes")
    with ExitStack() as stack:
        reader = Reader(tmp_path, stack)
        for block in (token for token in MarkdownIt().parse(page) if token.type == "fence"):
            reader.follow(block)
    assert (tmp_path / "dev.log").read_text().count("starting again") == 1, "saving a test wipes nothing"
