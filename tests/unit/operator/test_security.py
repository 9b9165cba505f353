import json

import pytest

from tests.harness.planner_world import World

SASL = {"mechanism": "PLAIN", "secret": "user", "username": "app"}
PREFIXED = {"bootstrapServers": "SASL_SSL://kafka:9093", "sasl": SASL}
BARE = {"bootstrapServers": "kafka:9093", "sasl": SASL}


def protocol(world):
    properties = world.observe().revision(world.status["revision"]).properties
    return dict(line.split("=", 1) for line in properties.splitlines())["security.protocol"]


def test_a_prefix_turns_tls_on():
    world = World(kafka=PREFIXED).settle()
    assert (protocol(world), world.condition("Degraded")) == ("SASL_SSL", (False, "Healthy"))


def test_adding_the_prefix_to_an_app_that_never_worked_rolls_it():
    world = World(kafka=BARE, image="missing:1").run(5)
    assert protocol(world) == "SASL_PLAINTEXT"
    world.edit(kafka=PREFIXED)
    assert protocol(world.run(2)) == "SASL_SSL"


@pytest.mark.parametrize("commits", [1, 0], ids=["stable", "soaking"])
def test_an_app_that_works_in_plaintext_on_those_ports_keeps_running_and_is_told(commits):
    world = World(kafka=BARE)
    world.commits = commits
    world.run(60).edit(kafka=PREFIXED)
    world.run(30)
    assert (world.deleted_pods, world.condition("Ready")[0]) == ([], True)
    assert world.condition("Degraded") == (True, "NotEncrypted")

    world.edit(kafka=PREFIXED | {"bootstrapServers": "SASL_SSL://kafka:9094"})
    assert (protocol(world.run(30)), world.condition("Degraded")) == ("SASL_SSL", (False, "Healthy"))


@pytest.mark.parametrize("spec", [{"kafka": BARE | {"tls": {}}}, {"config": {"security.protocol": "SASL_SSL"}}])
def test_a_prefix_that_changes_nothing_restarts_nothing(spec):
    world = World(**{"kafka": BARE} | spec).settle()
    world.edit(kafka=world.spec["kafka"] | PREFIXED)
    assert (world.run(30).deleted_pods, world.condition("Degraded")) == ([], (False, "Healthy"))


@pytest.mark.parametrize("kafka", [PREFIXED, BARE | {"tls": {}}])
def test_config_cannot_turn_tls_off_again(kafka):
    world = World(kafka=kafka, config={"security.protocol": "SASL_PLAINTEXT"}).run(2)
    assert (world.condition("Degraded"), world.stateful_set) == ((True, "InvalidSpec"), None)
    assert "asks for TLS" in world.message("Degraded")


def test_an_app_with_a_plain_secret_is_still_upgraded_and_is_told_once():
    world = World(config={"ssl.key.password": "hunter2"}).settle()
    world.edit(image="good:2")
    assert (world.settle().images, world.condition("Degraded")) == (["good:2"], (True, "PlainSecret"))
    assert [note.reason for note in world.events].count("PlainSecret") == 1
    assert "hunter2" not in f"{world.status} {world.events}"


def test_a_secret_property_reaches_pods_and_jobs_as_a_mounted_file():
    reference = {"name": "ssl.key.password", "secret": "client", "key": "passphrase"}
    world = World(secretConfig=[reference], deletionPolicy={"topics": "Delete"}).settle()
    mounted = {"name": "client", "items": [{"key": "passphrase", "path": "config-ssl.key.password"}]}
    line = "tailrace.file.ssl.key.password=/etc/tailrace/credentials/config-ssl.key.password"
    assert json.dumps(mounted) in json.dumps(world.stateful_set)
    assert line in world.observe().revision(world.status["revision"]).properties

    world.delete()
    (job,) = world.until(lambda: world.all("Job")).all("Job")
    assert json.dumps(mounted) in json.dumps(job)
    assert line in json.dumps(job)
