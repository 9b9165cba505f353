"""For tests that need what a machine may lack."""

import os
import warnings

import pytest


def leave_out(what, cause):
    """Skip, with a warning that shows in any summary. In CI, where nobody reads those, fail."""
    message = f"LEFT OUT {what}: {cause}"
    if os.environ.get("TAILRACE_TEST_REQUIRE_ALL"):
        pytest.fail(message, pytrace=False)
    warnings.warn(message, stacklevel=1)
    pytest.skip(message)
