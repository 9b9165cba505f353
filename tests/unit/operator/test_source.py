"""`spec.source` with folders and requirements: what a pod is given, and the trial that comes before a rollout."""

import pytest

from tailrace.spec.manifest import parse_app
from tailrace_operator import names
from tailrace_operator.objects.jobs import clean_up_job, reset_job
from tests.harness.planner_world import World

ITEMS = [{"key": "shop.app.py", "path": "shop/app.py"}, {"key": "pins", "path": "pins.txt"}]
INDEX = {"url": "https://pypi.example.com/simple", "secret": "pypi", "passwordKey": "token"}
SOURCE = {"configMap": "code", "items": ITEMS, "requirements": "pins.txt", "index": INDEX}
NO_WHEEL = "pip could not install the requirements: ERROR: No matching distribution found for money==3"


def running(**spec):
    world = World(**{"source": SOURCE, "replicas": 2, **spec})
    change(world, pins="money==1")
    return world.settle()


def change(world, pins, code="v1"):
    world.source = {"data": {"shop.app.py": code, "pins": pins}}


def uids(world):
    return [pod.uid for pod in world.observe().pods]


def test_a_pod_mounts_the_folders_and_only_its_installer_has_the_indexs_secret():
    overriding = {"spec": {"containers": [{"name": "app", "image": "good:2"}], "initContainers": [{"name": "mesh"}]}}
    pod = running(podTemplate=overriding, env=[{"name": "HTTPS_PROXY", "value": "p"}]).all("Pod")[0]["spec"]
    (mesh, installer), (app,) = pod["initContainers"], pod["containers"]

    assert next(each for each in pod["volumes"] if each["name"] == "source")["configMap"]["items"] == ITEMS
    assert (mesh["name"], installer["image"], installer["volumeMounts"]) == ("mesh", "good:2", app["volumeMounts"])
    assert app["command"][0] == f"{installer['args'][2].removeprefix('--into=')}/current/bin/python"
    assert all(each in installer["env"] for each in app["env"])
    assert [each["valueFrom"]["secretKeyRef"] for each in installer["env"] if each not in app["env"]] == [
        {"name": "pypi", "key": "username"},
        {"name": "pypi", "key": "token"},
    ]


def test_a_reset_needs_the_requirements_and_a_clean_up_does_not():
    world = running()
    app = parse_app({**world.resource, "spec": world.spec | {"reset": {"id": "1"}}})
    revision = world.observe().revision(world.status["revision"])

    reset = reset_job(app, revision, app.spec.reset)["spec"]["template"]["spec"]
    clean_up = clean_up_job(app, revision, "clean-up", 60)["spec"]["template"]["spec"]
    assert [each["name"] for each in reset["initContainers"]] == [names.INSTALLER]
    assert (clean_up["initContainers"], clean_up["containers"][0]["command"]) == ([], ["tailrace"])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"items": [*ITEMS, {"key": "gone", "path": "gone.py"}]}, "has the key gone, which ConfigMap code lacks"),
        ({"items": [*ITEMS, {"key": "pins", "path": "shop"}]}, "has the path shop twice, or as both"),
        ({"requirements": "pins"}, "requirements is pins, which is not among the source's files"),
    ],
)
def test_a_source_that_does_not_fit_its_config_map_is_named_and_changes_nothing(fields, message):
    world = running()
    world.edit(source=SOURCE | fields)
    world.run(30)

    assert (world.condition("Degraded"), world.deleted_pods) == ((True, "InvalidSpec"), [])
    assert message in world.message("Degraded")


@pytest.mark.slow
@pytest.mark.parametrize("crash_after", [None, 1, 2, 3])
def test_new_requirements_are_rolled_out_once_a_job_has_installed_them(crash_after):
    world = running()
    before, pods = world.status["revision"], uids(world)
    change(world, pins="money==2")
    world.reconcile(crash_after)
    world.run(30)

    candidate = world.status["trialRevision"]
    assert (world.status["revision"], uids(world)) == (before, pods)
    assert world.condition("Ready") == (False, "TryingInstall")
    (job,) = world.all("Job")
    assert [each["name"] for each in job["spec"]["template"]["spec"]["containers"]] == [names.INSTALLER]

    world.end_job("Complete")
    world.settle()
    assert (world.status["stableRevision"], world.all("Job")) == (candidate, [])
    assert "trialRevision" not in world.status


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_failed_install_takes_no_pod_down_and_the_app_is_still_looked_after(replicas):
    world = running(replicas=replicas)
    before = world.status["revision"]
    change(world, pins="money==3")
    assert world.run(2).condition("Stable") == (False, "TryingInstall")
    world.end_job("Failed", said=f"Collecting money==3\nerror: {NO_WHEEL}")
    assert world.run(400, step=10).condition("Stable") == (False, "InstallFailed")

    assert world.condition("Degraded") == (True, "InstallFailed")
    assert NO_WHEEL in world.message("Degraded")

    world.edit(replicas=4)
    world.until(lambda: world.status["readyReplicas"] == 4)
    assert ({pod.revision for pod in world.observe().pods}, world.deleted_pods) == ({before}, [])

    change(world, pins="money==1")
    world.settle()
    assert (world.all("Job"), world.deleted_pods, len(world.all("ConfigMap"))) == ([], [], 2)


def test_a_trial_that_cannot_start_says_why():
    world = running()
    change(world, pins="money==2")
    world.run(2).hold_job("CreateContainerConfigError", 'secret "pypi" not found')

    assert 'secret "pypi" not found' in world.run(12).message("Progressing")


def test_a_trial_may_share_a_node_with_the_apps_pods():
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "kubernetes.io/hostname"}]}
    world = running(affinity={"podAntiAffinity": apart}, nodeSelector={"disk": "ssd"})
    change(world, pins="money==2")

    pod = world.run(2).all("Job")[0]["spec"]["template"]["spec"]
    assert (pod["affinity"], pod["nodeSelector"]) == ({}, {"disk": "ssd"})


def test_code_alone_needs_no_trial_but_another_image_does():
    world = running()
    change(world, pins="money==1", code="v2")
    world.settle()
    assert not any(action.kind == "Job" for action in world.done)

    world.edit(image="good:2")
    assert world.run(2).condition("Ready") == (False, "TryingInstall")


@pytest.mark.slow
@pytest.mark.parametrize("riders", [{"reset": {"id": "1"}}, {"upgrade": {"allowStateLoss": True}}])
def test_what_comes_with_new_requirements_waits_for_their_trial(riders):
    world = running()
    world.edit(image="renamed:1")
    world.run(2).end_job("Complete")
    world.until(lambda: world.phase == "Held").run(30)
    pods = uids(world)

    change(world, pins="money==3")
    world.edit(**riders)
    world.run(30).end_job("Failed", said=NO_WHEEL)
    world.run(30)

    assert (world.phase, uids(world), world.condition("Degraded")) == ("Held", pods, (True, "InstallFailed"))
