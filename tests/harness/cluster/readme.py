"""The README's Kubernetes steps, run as a shell runs them when they are pasted."""

import re

from tests.harness.cluster.programs import run
from tools import ROOT


def steps():
    """The block that installs Tailrace and a broker, and the one that deploys an app."""
    section = (ROOT / "README.md").read_text().partition("## On Kubernetes")[2].partition("\n## ")[0]
    install, deploy = re.findall("```sh\n(.*?)```", section, re.DOTALL)
    assert "#" not in install + deploy, "zsh takes a pasted comment for arguments"
    return install, deploy


def paste(block, environment):
    __tracebackhide__ = True
    return run("bash", "-ec", block, env=environment, cwd=ROOT, timeout=1400)
