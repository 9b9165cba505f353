"""The manual's Python runs, and its links lead somewhere.

A page's ```python blocks run in order, as one module, in an empty directory. A block that starts with `# NAME.py` is
also saved there under that name, for later ones to import. Functions named `test_*` are then called. A block that
cannot run, such as a list of signatures, is fenced as ```text.
"""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[3]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
CALL_TESTS = "\n[test() for name, test in list(globals().items()) if name.startswith('test_') and callable(test)]\n"


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def python_blocks(page):
    return [token for token in parse(page) if token.type == "fence" and token.info.strip() in ("python", "py")]


def run_page(page, directory):
    source = ""
    for block in python_blocks(page):
        source += "\n" * (block.map[0] + 1 - source.count("\n")) + block.content  # line numbers stay the page's
        if named := re.match(r"# (\w+\.py)\n", block.content):
            (directory / named[1]).write_text(block.content, "utf-8")
    (directory / page.name).write_text(source + CALL_TESTS, "utf-8")
    return subprocess.run([sys.executable, page.name], cwd=directory, capture_output=True, text=True, check=False)


def anchors(page):
    tokens = parse(page)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    inline = [child for token in parse(page) for child in token.children or ()]
    targets = [each.attrGet("href") or each.attrGet("src") for each in inline if each.type in ("link_open", "image")]
    for target in targets:
        url = urlsplit(target)
        if url.scheme:
            continue
        file = page.parent / unquote(url.path) if url.path else page
        if not file.exists() or (url.fragment and file.suffix == ".md" and unquote(url.fragment) not in anchors(file)):
            yield target


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=name)
def test_the_python_runs(page, tmp_path):
    result = run_page(page, tmp_path)

    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_these_checks_can_fail(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `title`\n[a](#a-title) [b](#other) [c](gone.md)\n```python\nx = 1\n```\n\n"
        "```python\ndef test_x():\n    assert x == 2\n```\n"
    )
    (tmp_path / "run").mkdir()

    assert list(broken_links(page)) == ["#other", "gone.md"]
    assert 'page.md", line 9' in run_page(page, tmp_path / "run").stderr
