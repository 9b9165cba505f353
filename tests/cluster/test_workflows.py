"""GitHub's workflows under actionlint, which has shellcheck read their scripts."""

import os

import pytest

from tests.harness.cluster import programs
from tools import ROOT

WORKFLOWS = ROOT / ".github/workflows"


def lint(*workflows):
    programs.run("actionlint", *workflows, env=os.environ | {"PATH": programs.search_path(programs.workflow_linters())})


def test_the_workflows_pass():
    lint(*WORKFLOWS.iterdir())


@pytest.mark.parametrize(
    ("right", "wrong", "finding"),
    [("github.token", "github.tokne", "tokne"), ('"$GITHUB_ACTOR"', "$GITHUB_ACTOR", "SC2086")],
)
def test_a_slip_in_an_expression_or_a_script_does_not(tmp_path, right, wrong, finding):
    (tmp_path / "release.yaml").write_text((WORKFLOWS / "release.yaml").read_text().replace(right, wrong))
    with pytest.raises(programs.ProgramError, match=finding):
        lint(tmp_path / "release.yaml")
