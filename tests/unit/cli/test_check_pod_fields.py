import pytest

from tests.harness.manifests import manifest


@pytest.fixture
def check(tailrace, here):
    source = "from tailrace import StreamsBuilder\nbuilder = StreamsBuilder()\nbuilder.stream('in').to('out')\n"
    (here / "wordcount.py").write_text(source)

    def run(fields, status):
        (here / "streamapp.yaml").write_bytes(manifest(fields))
        return " ".join(tailrace("check", status=status).err.split())

    return run


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            "podTemplate: {spec: {nodeSelecter: {a: b}}}",
            "spec.podTemplate.spec.nodeSelecter is unknown: did you mean nodeSelector?",
        ),
        ("podTemplate: {nodeSelector: {a: b}}", "did you mean spec.nodeSelector?"),
        (
            "podTemplate: {spec: {containers: [{name: app, resources: {limit: {}}}]}}",
            "containers[0].resources.limit is unknown",
        ),
        ("podTemplate: {spec: {tolerations: {key: a}}}", "spec.podTemplate.spec.tolerations must be a list"),
        ("podTemplate: {spec: {volumes: [{name: a, configMap: a}]}}", "volumes[0].configMap must be a mapping"),
        ("podTemplate: {spec: {1: a}}", "spec.podTemplate.spec.1 is unknown"),
        ("envFrom: [{secretref: {name: a}}]", "spec.envFrom[0].secretref is unknown: did you mean secretRef?"),
        (
            "env: [{name: A, valueFrom: {secretKeyRef: {nmae: a}}}]",
            "spec.env[0].valueFrom.secretKeyRef.nmae is unknown",
        ),
    ],
)
def test_a_field_that_a_pod_does_not_have_is_named(check, fields, words):
    assert words in check(fields, status=1)


def test_names_that_the_author_chooses_and_nulls_are_not_judged(check):
    template = "{metadata: {labels: {any: thing}}, spec: {nodeSelector: {disk: ssd}, securityContext: null}}"
    assert check(f"podTemplate: {template}", status=0) == ""
