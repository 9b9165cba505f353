import re
import tomllib

import pytest
import yaml

from tools.generate_operator import CHART, ROOT, generated


@pytest.mark.parametrize(("path", "content"), generated().items(), ids=lambda each: getattr(each, "name", ""))
def test_generated_files_match_their_sources(path, content):
    assert path.read_text() == content, "run `python -m tools.generate_operator`"


def test_the_chart_and_its_images_have_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert chart["version"] == chart["appVersion"] == version


def test_the_manual_has_every_reason_that_the_operator_gives():
    source = "".join(path.read_text() for path in (ROOT / "operator").rglob("*.py"))
    reasons = set(re.findall(r'(?:Note\(|decide\(\w+, )\s*"([A-Z]\w+)"', source))
    manual = (ROOT / "docs/operating.md").read_text()
    assert len(reasons) > 30
    assert {reason for reason in reasons if f"`{reason}`" not in manual} == set()
