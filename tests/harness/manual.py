"""The manual's own examples, for tests that run them as they stand."""

import re

import yaml

from tools import ROOT


def example(page, containing):
    """The page's one YAML block that has this text, parsed."""
    blocks = re.findall("```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (found,) = (block for block in blocks if containing in block)
    return yaml.safe_load(found)
