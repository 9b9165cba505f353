"""The manual's health checks, run by Argo CD's and Flux's own code on statuses that the planner has written."""

import copy
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.harness.cluster.programs import run
from tests.harness.manual import example
from tests.harness.planner_world import World, ail

pytestmark = pytest.mark.timeout(1800)  # the first run downloads and compiles much of Kubernetes

# What Argo CD, Flux, and Flux with no expressions must say.
UNDER_WAY = ("Progressing", "InProgress", "InProgress")
SOAKING = ("Progressing", "InProgress", "Current")
HEALTHY = ("Healthy", "Current", "Current")
STOPPED = ("Suspended", "Current", "InProgress")
WARNED = ("Degraded", "Current", "Current")
AILING = ("Degraded", "InProgress", "InProgress")
FAILED = ("Degraded", "Failed", "InProgress")


def life_of_an_app():
    """Yields the name of each moment, the world at that moment, and the verdicts that are due."""
    world = World(replicas=2)
    world.resource["status"] = {"observedGeneration": -1}
    yield "created", world, UNDER_WAY
    yield "starting", world.run(2), UNDER_WAY
    yield "soaking", world.until(lambda: world.condition("Ready")[0]), SOAKING
    yield "stable", world.settle(), HEALTHY
    world.edit(image="good:2")
    yield "edited", world, UNDER_WAY
    yield "rolling", world.run(2), UNDER_WAY

    world.settle().touch_up = lambda _, report: ail(report, "LateRecords", ready=True, severity="warning")
    yield "with a warning", world.run(2), WARNED
    world.touch_up = lambda _, report: ail(report, "BrokerUnreachable")
    yield "in an outage", world.run(2), AILING
    world.touch_up = lambda _, report: setattr(report.workers[0], "state", "paused")
    yield "paused", world.run(2), STOPPED
    world.touch_up = lambda *_: None

    world.edit(image="crashing:3")
    yield "rolled back", world.until(lambda: world.phase == "RolledBack"), FAILED
    world.edit(image="good:4")
    yield "mended", world, UNDER_WAY
    yield "rolling the mended one", world.run(2), UNDER_WAY
    world.settle().edit(image="renamed:5")
    yield "held", world.until(lambda: world.phase == "Held"), FAILED
    world.edit(image="good:4", podTemplate={"spec": []})
    yield "invalid", world.run(2), FAILED


def other_apps():
    yield "suspended", World(suspend=True).run(2), STOPPED
    yield "with no replicas", World(replicas=0).run(2), HEALTHY
    idle = World()
    idle.commits = 0
    yield "with no input", idle.run(30), HEALTHY
    failing = World(image="crashing:1")
    yield "never started", failing.until(lambda: failing.phase == "Failed"), FAILED
    installing = World(source={"configMap": "code"})
    installing.source = {"data": {"wordcount.py": "", "pins": f"money==1 --hash=sha256:{'0' * 64}"}}
    installing.settle().edit(source={"configMap": "code", "requirements": "pins"})
    yield "trying an install", installing.run(2), UNDER_WAY
    installing.end_job("Failed", said="No matching distribution")
    yield "not installed", installing.run(2), FAILED


def evaluate(apps):
    assert shutil.which("go"), "This check builds Argo CD's and Flux's evaluators, and so needs Go on PATH."
    ((key, script),) = example("deploying.md", "resource.customizations.health").items()
    kind = key.removeprefix("resource.customizations.health.").replace("_", "/")
    (expressions,) = example("deploying.md", "healthCheckExprs")["healthCheckExprs"]
    assert {(app["apiVersion"], app["kind"]) for app in apps.values()} == {
        (expressions["apiVersion"], expressions["kind"])
    }
    request = {"argo": {kind: {"health.lua": script}}, "flux": expressions, "apps": apps}
    go_run = ["go", "run", "-gcflags=all=-N -l -dwarf=false", "."]  # unoptimized, for a shorter build
    folder, environment = Path(__file__).with_name("evaluators"), os.environ | {"CGO_ENABLED": "0"}
    return json.loads(run(*go_run, cwd=folder, env=environment, input=json.dumps(request)))


def test_argo_cd_and_flux_judge_each_moment_as_the_manual_says():
    apps, expected = {}, {}
    for moments in (life_of_an_app(), other_apps()):
        for name, world, verdicts in moments:
            apps[name], expected[name] = copy.deepcopy(world.resource), verdicts

    judged = evaluate(apps)

    assert {name: (each["argo"], each["flux"], each["plainFlux"]) for name, each in judged.items()} == expected
    assert "ImportError" in judged["rolled back"]["argoMessage"]
    assert "No matching distribution" in judged["not installed"]["argoMessage"]
