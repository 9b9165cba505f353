import shutil

import pytest

from tests.harness.cluster import programs
from tests.harness.optional import leave_out


@pytest.fixture(scope="session")
def promtool():
    if not shutil.which("promtool") and not shutil.which("apt-get"):
        leave_out("the tests of alerts and dashboards", "this machine has no promtool")
    return programs.promtool()
