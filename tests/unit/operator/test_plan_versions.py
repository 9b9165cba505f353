"""No working pod is replaced with one whose release of Tailrace cannot read the app's plan."""

import pytest

from tailrace.spec.status import Failure, Problem
from tests.harness.planner_world import World, park

OLD, NEW = "good:old", "good:new"
CRASH = Problem(
    reason="WorkerCrashed",
    message="Worker 0 died of FormatError.",
    failure=Failure(type="FormatError", file="/usr/lib/tailrace/coordination/formats.py", line=237),
)


class Releases(World):
    """An image tagged `old` has Tailrace 0.1.0. The others raise the plan to version 2 once they have half the pods."""

    def __init__(self, image=OLD, replicas=3, **spec):
        super().__init__(image=image, replicas=replicas, **spec)
        self.plan_version, self.raises, self.fails, self.tells = 1, True, False, True
        self.touch_up = self._as_released

    def _as_released(self, pod, report):
        if pod["spec"]["containers"][0]["image"].endswith(":old"):
            if self.plan_version > 1:
                report.ready, report.problems, report.workers = False, [CRASH], []
            return
        if self.raises and 2 * sum(not each.endswith(":old") for each in self.images) >= len(self.images):
            self.plan_version = 2
        report.highest_plan_version, report.plan_version = 2, self.plan_version if self.tells else None
        if self.fails and set(self.images) == {NEW}:
            park(report)

    def assert_held_on(self, image):
        """The hold lasts, and no pod was or is replaced for it."""
        assert self.images == [image] * len(self.images)
        replaced = len(self.deleted_pods)
        self.until(lambda: self.phase == "RollbackHeld").run(20)
        assert self.condition("Degraded") == (True, "RollbackHeld")
        assert (self.images, len(self.deleted_pods)) == ([image] * self.spec["replicas"], replaced)
        assert self.stateful_set["spec"]["template"]["spec"]["containers"][0]["image"] == image


def failing_upgrade(**options):
    world = Releases(upgrade={"soakSeconds": 10, "deadlineSeconds": 30}, **options).settle()
    world.fails = True
    world.edit(image=NEW)
    return world


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_failed_upgrade_is_not_rolled_back_past_the_plans_version(replicas):
    world = failing_upgrade(replicas=replicas)
    world.until(lambda: set(world.images) == {NEW}).assert_held_on(NEW)
    assert "version 2, which the release of Tailrace in good:old cannot read" in world.message("Degraded")
    assert "made no progress" in world.message("Degraded")

    world.edit(image="good:fixed")
    assert world.settle().images == ["good:fixed"] * replicas


def test_the_version_is_remembered_while_no_pod_answers():
    world = failing_upgrade()
    world.until(lambda: set(world.images) == {NEW} and world.status.get("planVersion") == 2)
    world.down = {"app-0", "app-1", "app-2"}
    world.assert_held_on(NEW)


def test_an_upgrade_that_leaves_the_version_alone_is_rolled_back():
    world = failing_upgrade()
    world.raises = False
    assert world.until(lambda: world.phase == "RolledBack").images == [OLD] * 3


def test_a_rollback_that_nobody_could_warn_of_goes_forward_again_at_the_first_refusal():
    world = failing_upgrade()
    world.tells = False
    world.until(lambda: world.phase == "RollingBack").until(lambda: world.phase == "RollbackHeld")
    assert "cannot read the app's plan" in world.message("Degraded")
    assert world.run(30).images == [NEW] * 3


def test_reverting_the_spec_is_held_too_even_after_later_changes():
    world = Releases().settle()
    for image in (NEW, "good:newer"):
        world.edit(image=image)
        world.settle()
    assert [each["image"] for each in world.status["images"]] == [OLD, NEW, "good:newer"]
    world.edit(image=OLD)
    world.assert_held_on("good:newer")
    world.edit(image="good:newer")
    assert world.settle().condition("Degraded") == (False, "Healthy")


def test_a_revert_in_mid_rollout_finishes_the_rollout_instead():
    world = Releases().settle()
    world.edit(image=NEW)
    world.until(lambda: world.plan_version == 2).edit(image=OLD)
    assert world.run(30).images == [NEW] * 3
    assert world.phase == "RollbackHeld"


def test_an_image_that_has_never_run_is_tried_on_one_pod_and_only_once():
    world = Releases(image=NEW).settle()
    world.edit(image=OLD)
    world.until(lambda: world.phase == "RollbackHeld").run(20)
    assert (world.images, {name for name, _ in world.deleted_pods}) == ([NEW] * 3, {"app-2"})
    world.edit(restartNonce="again")
    world.run(1).assert_held_on(NEW)


@pytest.mark.parametrize(("state", "image"), [("clear", OLD), ("keep", NEW)])
def test_a_reset_runs_on_the_later_release_and_frees_the_way_back_if_it_clears_the_state(state, image):
    world = Releases().settle()
    world.edit(image=NEW)
    world.settle().edit(image=OLD, reset={"id": "back", "state": state})
    (job,) = world.until(lambda: world.all("Job")).all("Job")
    assert job["spec"]["template"]["spec"]["containers"][0]["image"] == NEW
    world.end_job("Complete")
    world.plan_version = 1 if state == "clear" else 2
    assert world.run(30).images == [image] * 3
    assert world.phase == ("Stable" if state == "clear" else "RollbackHeld")
