import pytest
import yaml

from tailrace.config import read_properties
from tailrace.spec.manifest import load_manifest, parse_app, parse_manifest
from tailrace.spec.source import Source
from tailrace_operator import names
from tailrace_operator.objects.jobs import clean_up_job, reset_job
from tailrace_operator.objects.merge import holds
from tailrace_operator.objects.revision import Revision, revision_name
from tailrace_operator.objects.source import Code
from tests.harness.manifests import PLACED, manifest
from tests.harness.operator import stream_app
from tools import ROOT

SECURE = {
    "bootstrapServers": "kafka:9093",
    "tls": {"caSecret": "ca", "clientSecret": "user"},
    "sasl": {"mechanism": "PLAIN", "secret": "user", "usernameKey": "name"},
    "schemaRegistry": {"url": "https://registry", "secret": "registry"},
}


def build(name="app", **spec):
    app = parse_app(stream_app(name, "team", **spec))
    return app, Revision.build(app, "abc", "runtime:1", Code("app-source-1", Source(configMap="code")))


def test_every_file_that_the_properties_name_is_mounted_from_its_secret(tmp_path):
    _, revision = build(kafka=SECURE)
    pod = revision.template["spec"]
    (mount,) = (each for each in pod["containers"][0]["volumeMounts"] if each["name"] == "credentials")
    (volume,) = (each for each in pod["volumes"] if each["name"] == "credentials")
    secrets = [source["secret"] for source in volume["projected"]["sources"]]
    mounted = {f"{mount['mountPath']}/{i['path']}": (s["name"], i["key"]) for s in secrets for i in s["items"]}
    (tmp_path / "app.properties").write_text(revision.properties)
    properties = read_properties(tmp_path / "app.properties")
    assert {name: mounted[value] for name, value in properties.items() if value.startswith("/")} == {
        "ssl.ca.location": ("ca", "ca.crt"),
        "ssl.certificate.location": ("user", "user.crt"),
        "ssl.key.location": ("user", "user.key"),
        "tailrace.sasl.username.file": ("user", "name"),
        "tailrace.sasl.password.file": ("user", "password"),
        "tailrace.schema.registry.username.file": ("registry", "username"),
        "tailrace.schema.registry.password.file": ("registry", "password"),
    }


def test_a_pod_template_is_merged_but_cannot_change_the_selector():
    _, revision = build(
        env=[{"name": "TAILRACE_ZONE", "value": "a"}],
        podTemplate={
            "metadata": {"labels": {"team": "x", names.APP_LABEL: "another"}},
            "spec": {
                "terminationGracePeriodSeconds": 300,
                "securityContext": {"runAsUser": None},
                "containers": [{"name": "proxy", "image": "p"}, {"name": "app", "imagePullPolicy": "Always"}],
                "volumes": [{"name": "tmp", "ephemeral": {}}],
            },
        },
    )
    labels, pod = revision.template["metadata"]["labels"], revision.template["spec"]
    app, proxy = pod["containers"]
    assert (labels["team"], labels[names.APP_LABEL]) == ("x", "app")
    assert (app["image"], app["imagePullPolicy"], proxy["name"]) == ("runtime:1", "Always", "proxy")
    assert {"name": "TAILRACE_ZONE", "value": "a"} in app["env"]
    assert {"name": "tmp", "ephemeral": {}} in pod["volumes"]
    assert ("runAsUser" in pod["securityContext"], pod["securityContext"]["runAsNonRoot"]) == (False, True)
    assert "tailrace.drain.timeout.ms=290000" in revision.properties


def test_the_fields_that_place_a_pod_reach_it_as_written():
    written = yaml.safe_load(manifest(PLACED))["spec"]
    template = Revision.build(parse_manifest(manifest(PLACED)), "abc", "runtime:1", None).template

    for field in ("nodeSelector", "tolerations", "affinity", "serviceAccountName", "priorityClassName"):
        assert template["spec"][field] == written[field]
    own_pods = {"labelSelector": {"matchLabels": names.labels("app")}}
    assert template["spec"]["topologySpreadConstraints"] == [written["topologySpreadConstraints"][0] | own_pods]
    assert template["metadata"]["labels"] == written["podLabels"] | names.labels("app") | {names.REVISION_LABEL: "abc"}
    assert written["podAnnotations"].items() < template["metadata"]["annotations"].items()


def test_a_pod_template_is_merged_over_those_fields():
    overriding = {"spec": {"serviceAccountName": "b", "nodeSelector": {"zone": "x"}}}
    _, revision = build(serviceAccountName="a", nodeSelector={"disk": "ssd"}, podTemplate=overriding)

    pod = revision.template["spec"]
    assert (pod["serviceAccountName"], pod["nodeSelector"]) == ("b", {"disk": "ssd", "zone": "x"})


def test_an_app_of_the_last_release_keeps_the_revision_that_that_release_gave_it():
    app = load_manifest(ROOT / "tests/fixtures/streamapp-0.1.0.yaml")

    assert revision_name(app, "orders-source-1", "2") == "694ba7b2d4"


def test_jobs_have_the_apps_identity_but_neither_its_selector_nor_its_sidecars():
    template = {"spec": {"serviceAccountName": "mine", "containers": [{"name": "proxy", "image": "p"}]}}
    app, revision = build("a" * 52, kafka=SECURE, reset={"id": "x"}, podTemplate=template)
    clean_up = clean_up_job(app, revision, names.job("a" * 52, "clean-up", "uid"), 60)
    for job in (reset_job(app, revision, app.spec.reset), clean_up):
        pod = job["spec"]["template"]
        assert len(job["metadata"]["name"]) <= 63
        assert (pod["spec"]["serviceAccountName"], len(pod["spec"]["containers"])) == ("mine", 1)
        assert pod["metadata"]["labels"][names.COMPONENT_LABEL] == "job"
        assert any("projected" in volume for volume in pod["spec"]["volumes"])
    assert not any("configMap" in volume for volume in clean_up["spec"]["template"]["spec"]["volumes"])


@pytest.mark.parametrize(
    ("live", "wanted", "expected"),
    [
        ({"a": 1, "default": 2}, {"a": 1, "empty": [], "off": False}, True),
        ({"cpu": "1", "memory": "1Gi"}, {"cpu": "1000m", "memory": "1024Mi"}, True),
        ({"cpu": "500m"}, {"cpu": 0.5}, True),
        ([{"name": "injected"}, {"name": "a", "x": 1}], [{"name": "a"}], True),
        ({"replicas": 3}, {"replicas": 0}, False),
        ({}, {"image": "a"}, False),
        (None, {"kind": "Service"}, False),
    ],
)
def test_what_the_api_server_adds_or_rewrites_is_not_drift(live, wanted, expected):
    assert holds(live, wanted) is expected
