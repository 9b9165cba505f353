"""The Service and the read-only token by which other services query an app."""

import copy
import json

import pytest

from tailrace_operator import names
from tests.harness.planner_world import World

LONGEST = "a" * 52


def test_the_longest_name_gives_a_valid_service_that_selects_only_the_apps_pods():
    world = World(name=LONGEST).settle()
    service = world.objects["Service", f"{LONGEST}-queries"]
    assert len(service["metadata"]["name"]) <= 63
    assert (service["spec"]["type"], service["spec"]["selector"]) == ("ClusterIP", names.labels(LONGEST))
    assert world.names("Secret") == [f"{LONGEST}-token", f"{LONGEST}.query-token"]


def test_a_read_only_token_never_has_the_name_of_another_apps_admin_token():
    assert not set(World(name="shop").run(1).names("Secret")) & set(World(name="shop-query").run(1).names("Secret"))


@pytest.mark.parametrize("crash_after", [None, 1, 2])
def test_an_app_from_before_these_gets_both_with_no_restart_and_mounts_the_token_at_its_next_change(crash_after):
    world = World().run(1)
    (revision,) = world.all("ConfigMap")
    template = json.loads(revision["data"]["pod-template.v1.json"])
    for mounts in (template["spec"]["volumes"], template["spec"]["containers"][0]["volumeMounts"]):
        mounts[:] = [each for each in mounts if each["name"] != names.QUERY_TOKEN_VOLUME]
    revision["data"]["pod-template.v1.json"] = json.dumps(template)
    world.settle()
    made = [("Secret", f"{world.name}.query-token"), ("Service", f"{world.name}-queries")]
    for key in made:
        del world.objects[key]
    before = copy.deepcopy(world.stateful_set)
    assert "query-token" not in json.dumps(before["spec"]["template"]["spec"]["volumes"])

    world.reconcile(crash_after)
    world.run(30)
    assert all(key in world.objects for key in made)
    assert (world.stateful_set, world.deleted_pods, world.reconcile().actions) == (before, [], [])

    world.edit(image="good:2")
    volumes = world.settle().all("Pod")[0]["spec"]["volumes"]
    assert {"secretName": made[0][1], "optional": True} in [volume.get("secret") for volume in volumes]


def test_a_deleted_token_is_made_again_at_a_restart():
    world = World().settle()
    del world.objects["Secret", f"{world.name}.query-token"]
    world.edit(restartNonce="1")
    assert f"{world.name}.query-token" in world.settle().names("Secret")


@pytest.mark.parametrize("refused", ["-queries", ".query-token"])
def test_a_refusal_of_either_is_reported_and_holds_up_no_rollout(refused):
    world = World()
    world.refuse = lambda action: "exceeded quota" if action.name.endswith(refused) else None
    world.settle().edit(image="good:2")
    assert set(world.settle().images) == {"good:2"}
    assert world.condition("Degraded") == (True, "QueriesNotExposed")
    assert "exceeded quota" in world.message("Degraded")

    world.refuse = lambda action: None
    assert world.run(2).condition("Degraded") == (False, "Healthy")
