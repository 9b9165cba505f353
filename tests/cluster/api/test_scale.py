"""Who sets the count of an app whose manifest has none: the real HPA controller, our autoscaler or a later edit."""

import json

from tests.harness.cluster.external_metrics import external_metric
from tests.harness.manual import example
from tests.harness.operator import stream_app
from tests.harness.waiting import wait_until

AS_FLUX = ("--server-side", "--field-manager=kustomize-controller")


def sync(team, *flags, **spec):
    """The spec that is stored once the manifest has been applied."""
    manifest = json.dumps(stream_app("shop", **spec))
    return json.loads(team.kubectl("apply", "-f-", "--output=json", *flags, input=manifest))["spec"]


def wait_for_count(team, pods, *, in_spec):
    def has_count():
        app, stateful_set = team.get("streamapp", "shop"), team.wait_for("statefulset", "shop")
        assert app["status"]["observedGeneration"] == app["metadata"]["generation"]
        assert (stateful_set["spec"]["replicas"], app["spec"].get("replicas")) == (pods, in_spec)
        ours = [each for each in app["metadata"]["managedFields"] if each["manager"] == "tailrace"]
        return not any("f:spec" in each["fieldsV1"] for each in ours)

    wait_until(has_count)


def test_the_manuals_hpa_scales_an_app_from_git_and_no_sync_undoes_it(operator, team):
    hpa = example("operating.md", "HorizontalPodAutoscaler")
    hpa["spec"]["behavior"]["scaleDown"]["stabilizationWindowSeconds"] = 0
    (metric,) = (each["external"] for each in hpa["spec"]["metrics"])
    per_pod = int(metric["target"]["averageValue"])

    lag = 3 * per_pod
    with external_metric(team.server, metric["metric"]["name"], lambda: lag):
        sync(team, *AS_FLUX)
        team.server.apply(hpa, namespace=team.name)
        wait_for_count(team, 3, in_spec=3)

        assert sync(team, *AS_FLUX, "--force-conflicts", image="example/shop:2")["replicas"] == 3
        assert sync(team, image="example/shop:3")["replicas"] == 3

        # This drops the field, and the HPA cannot go on until the operator has put it back.
        team.kubectl("replace", "-f-", input=json.dumps(stream_app("shop")))
        lag = 2 * per_pod
        wait_for_count(team, 2, in_spec=2)
    events = team.server.read("events", team.name)
    scaled = [each["message"] for each in events if each["reason"] == "Scaled"]
    assert scaled == ["from 1 to 3 pods", "from 3 to 2 pods"]


def test_the_count_that_the_operator_fills_in_yields_to_its_autoscaler_and_to_a_manifest(operator, team):
    sync(team, "--server-side")
    wait_for_count(team, 1, in_spec=1)

    sync(team, "--server-side", autoscaling={"minReplicas": 3, "maxReplicas": 4})
    wait_for_count(team, 3, in_spec=None)
    sync(team, "--server-side")
    wait_for_count(team, 3, in_spec=3)

    sync(team, "--server-side", replicas=2)  # which would fail if the operator managed the field
    wait_for_count(team, 2, in_spec=2)
    sync(team, "--server-side", replicas=2, autoscaling={"minReplicas": 3, "maxReplicas": 4})
    wait_for_count(team, 3, in_spec=2)
