"""The verdict that a deploy draws from what the real planner writes."""

import pytest

from tailrace_operator.plugin.deploy.following import Exit, Until, follow, has_failed, outcome
from tailrace_operator.plugin.kubectl import KubectlError
from tests.harness.planner_world import World

SOURCE = {"configMap": "code", "requirements": "pins"}


def end(world, until=Until.STABLE):
    assert outcome(world.resource, until) is None, "the status is still about the spec before"
    return outcome(world.until(lambda: outcome(world.resource, until)).resource, until)


@pytest.mark.parametrize(("until", "phase"), [(Until.READY, "Soaking"), (Until.STABLE, "Stable")])
def test_a_good_revision_ends_well_and_no_sooner_than_asked(until, phase):
    world = World(replicas=2).settle()
    world.edit(image="good:2")

    assert (end(world, until).exit, world.phase, world.images) == (Exit.DONE, phase, ["good:2"] * 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image": "crashing:1"}, "ImportError: no module"),
        ({"image": "renamed:1"}, "The store counts is removed"),
        ({"source": {"configMap": "gone"}}, "ConfigMap gone"),
    ],
)
def test_a_bad_one_ends_with_its_cause(change, cause):
    world = World(replicas=2).settle()
    world.edit(**change)

    ended = end(world)
    assert (ended.exit, cause in ended.message) == (Exit.FAILED, True)


@pytest.mark.parametrize("change", [{"suspend": True}, {"replicas": 0}])
def test_an_app_with_no_pods_is_not_waited_for(change):
    world = World().settle()
    world.edit(image="good:2", **change)

    assert end(world).exit == Exit.DONE


@pytest.mark.parametrize("before", ["good:1", "crashing:1"])
def test_a_trial_is_not_judged_by_how_the_rollout_before_it_ended(before):
    world = World().settle()
    world.edit(image=before)
    world.run(1).until(lambda: world.phase in ("Stable", "RolledBack"))
    world.source = {"data": {"pins": "money==1"}}
    world.edit(image="good:1", source=SOURCE)

    assert (outcome(world.run(30).resource, Until.READY), has_failed(world.resource)) == (None, False)

    world.end_job("Failed", said="no wheel")
    ended = outcome(world.run(1).resource, Until.STABLE)
    assert (ended.exit, "no wheel" in ended.message, has_failed(world.resource)) == (Exit.FAILED, True, True)


class Answers:
    """Stands for the app in a cluster, and gives these answers in turn."""

    name = "app"

    def __init__(self, *answers):
        self._answers = iter(answers)

    def resource(self):
        if isinstance(answer := next(self._answers), str):
            raise KubectlError(answer)
        return answer


def test_a_lost_connection_and_a_scaling_are_ridden_out_but_not_another_deploy_or_a_deletion(monkeypatch):
    monkeypatch.setattr("tailrace_operator.plugin.deploy.following._POLL_SECONDS", 0)
    applied = World().settle().resource

    def ending(*answers):
        return follow(Answers(*answers), applied, Until.STABLE, 600)

    def changed(**fields):
        return {**applied, "spec": applied["spec"] | fields}

    assert ending("Unable to connect to the server", changed(replicas=5)).exit == Exit.DONE
    assert "Somebody else changed app" in ending(changed(image="good:2")).message
    assert "was deleted" in ending('Error from server (NotFound): streamapps "app" not found').message
