"""The tier's own promises: it says when it is left out, and it leaves nothing behind."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.cluster import sandbox, site
from tests.harness.optional import leave_out
from tests.harness.waiting import wait_until
from tools import ROOT

HOLD_A_CLUSTER = """
import pathlib, signal, sys
from tests.harness.cluster.sandbox import sandbox
signal.signal(signal.SIGINT, signal.default_int_handler)
with sandbox(pathlib.Path(sys.argv[1])) as cluster:
    if sys.argv[2] == "ready":
        cluster.wait_until_ready()
    print(cluster.kubeconfig.parent.parent, flush=True)
    signal.pause()
"""


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
@pytest.mark.filterwarnings("ignore:LEFT OUT")
def test_without_root_or_a_named_cluster_the_tier_is_left_out_and_says_why(monkeypatch, ci, outcome):
    monkeypatch.setenv("TAILRACE_TEST_REQUIRE_ALL", ci)
    monkeypatch.setenv("KUBECONFIG", "the machine's own, which must not count")
    monkeypatch.delenv(site.KUBECONFIG_VARIABLE, raising=False)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(outcome, match=r"LEFT OUT the tier: TAILRACE_TEST_KUBECONFIG names no cluster.* since "):
        leave_out("the tier", site.obstacle())


def processes_that_mention(text):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if text in (process / "cgroup").read_text() + (process / "cmdline").read_text(errors="replace"):
                found.append(process.name)
    return found


@pytest.mark.timeout(1500)
@pytest.mark.parametrize(("ending", "moment"), [(signal.SIGKILL, "ready"), (signal.SIGINT, "booting")])
def test_nothing_outlives_a_run_that_is_cut_short(tmp_path, ending, moment):
    if cause := sandbox.obstacle():
        pytest.skip(f"no cluster is made here: {cause}")
    command = [sys.executable, "-c", HOLD_A_CLUSTER, tmp_path, moment]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as run:
        try:
            state = Path(run.stdout.readline().strip())
            cgroups = [Path(line) for line in (state / "cgroups").read_text().splitlines()]
            assert processes_that_mention(state.name)
            assert all(cgroup.exists() for cgroup in cgroups)
        finally:
            run.send_signal(ending)

    wait_until(lambda: not state.exists() and not processes_that_mention(state.name), timeout=240)
    assert not [cgroup for cgroup in cgroups if cgroup.exists()]
    assert state.name not in Path("/proc/self/mountinfo").read_text()
