"""The commands that need no Kafka, and the mistakes that stop the others before they connect."""

import inspect
import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

from tailrace.cli.local.beacon import claim_directory
from tailrace.cli.main import COMMANDS, application

ROOT = Path(__file__).parents[3]
NAMES = [name for group in COMMANDS.values() for name in group]


@pytest.fixture
def app(tailrace, here):
    tailrace("init", ".")
    return here / "app.py"


@pytest.mark.parametrize("name", NAMES)
def test_every_command_has_help_with_examples_whose_options_exist(tailrace, name):
    shown = tailrace(name, "--help").out
    command = typer.main.get_command(application([name])).commands[name]
    known = {option for parameter in command.params for option in parameter.opts}
    examples = re.findall(rf"tailrace {name}\b(.*)", inspect.getdoc(command.callback).partition("Example:")[2])
    assert 0 < len(examples) == len(re.findall(rf"^ *tailrace {name}\b", shown.partition("Example:")[2], re.M))
    assert {word for example in examples for word in shlex.split(example) if word.startswith("-")} <= known
    assert "<bool>" not in shown
    assert f"`{name}" in (ROOT / "docs/commands.md").read_text()


def test_the_shell_completes_commands_and_options(tailrace, monkeypatch):
    monkeypatch.setenv("_TAILRACE_COMPLETE", "complete_bash")
    for words, expected in (("tailrace con", "consume"), ("tailrace consume --fol", "--follow")):
        monkeypatch.setenv("COMP_WORDS", words)
        monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
        assert tailrace().out.split() == [expected]


def test_run_starts_without_the_heavy_libraries():
    program = "import sys; from tailrace.cli.main import application; application(['run']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert "tailrace.server.supervisor.main" in loaded
    assert {"rich", "pydantic", "aiohttp", "confluent_kafka", "rocksdict"}.isdisjoint(loaded)


def test_there_is_one_version_number(tailrace, app, here):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((ROOT / "charts/tailrace/Chart.yaml").read_text())

    assert tailrace("--version").out.strip() == chart["version"] == chart["appVersion"] == version
    assert f"tailrace-runtime:{version}\n" in (here / "Dockerfile").read_text()


@pytest.mark.parametrize("directory", ["shop", "My Shop_2", "2026", "no", "商店", "x" * 80])
def test_init_makes_a_valid_app_whatever_the_directory_is_called(tailrace, directory):
    tailrace("init", directory)

    assert "is valid: 1 store, 4 topics" in tailrace("check", directory).out


@pytest.mark.slow
def test_the_new_apps_own_tests_pass(app):
    result = subprocess.run([Path(sys.executable).with_name("pytest")], capture_output=True, text=True, check=False)

    assert "2 passed" in result.stdout, result.stdout


def test_init_overwrites_nothing(tailrace, here):
    (here / "Dockerfile").write_text("mine")

    assert "already has Dockerfile" in tailrace("init", ".", status=1).err
    assert [(file.name, file.read_text()) for file in here.iterdir()] == [("Dockerfile", "mine")]

    (here / "Dockerfile").rename("README.md")
    tailrace("init", ".")
    assert (here / "README.md").read_text() == "mine"


def test_check_says_when_a_package_would_not_reach_the_pods(tailrace, app, here):
    (here / "pay").mkdir()
    (here / "pay/__init__.py").touch()
    app.rename(here / "pay/topology.py")
    manifest = here / "streamapp.yaml"
    flat = manifest.read_text().replace("app:builder", "pay.topology:builder")
    name = yaml.safe_load(flat)["spec"]["source"]["configMap"]

    def with_items(*paths):
        items = [{"key": f"file-{number}", "path": path} for number, path in enumerate(paths)]
        return flat.replace("  source:\n", f"  source:\n    items: {json.dumps(items)}\n")

    for text, status, said in [
        (flat, 0, "with `kubectl apply`, the pods could not import it"),
        (f"{flat}---\n{{kind: ConfigMap, metadata: {{name: {name}}}}}", 1, "a ConfigMap holds no folders"),
        (with_items("pay/__init__.py"), 1, "imports pay/topology.py, which spec.source.items lacks"),
    ]:
        manifest.write_text(text)
        assert said in tailrace("check", status=status).err
    manifest.write_text(with_items("pay/__init__.py", "pay/topology.py"))
    assert tailrace("check").err == ""


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("skip", "orders:0:1"), "is not like"),
        (("explain", "app", "orders/0"), "is not like"),
        (("explain", "app", "a/0@1", "a/0@2"), "one record at a time"),
        (("consume", "orders", "--offset", "9-3"), "is not like 17"),
        (("consume", "orders", "--offset", "3", "--follow"), "--follow has no end"),
    ],
)
def test_a_record_that_is_named_wrongly_gets_advice(tailrace, app, arguments, advice):
    assert advice in tailrace(*arguments, status=2).err


def test_describe_prints_only_the_topology(tailrace, app):
    app.write_text(app.read_text() + "print('loading')\n")

    assert "Sub-topology: 1" in tailrace("describe").out
    assert tailrace("describe", "app:builder", "--format", "mermaid").out.startswith("flowchart")
    assert list(json.loads(tailrace("describe", "--json").out)["stores"]) == ["spending"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_check_against_a_lock_passes_stateless_edits_and_refuses_lost_state(tailrace, app, here, encoding):
    (here / "old.lock").write_text(tailrace("describe", "--format", "lock").out, encoding, newline="\r\n")
    source = app.read_text()

    app.write_text(source.replace(".to_stream()", ".to_stream().map_values(repr, value=str)"))
    tailrace("check", "--against", "old.lock")

    app.write_text(source.replace('name="spending"', 'name="totals"'))
    assert "loses state: store spending is removed" in tailrace("check", "--against", "old.lock", status=1).out
    assert not json.loads(tailrace("check", "--against", "old.lock", "--json", status=1).out)["ok"]
    tailrace("check", "--against", "old.lock", "-c", "tailrace.allow.state.loss=true")


NESTED = """
from dataclasses import dataclass

from tailrace import StreamsBuilder

@dataclass
class Payment:
    cents: int = 0

@dataclass
class Total:
    payment: Payment

builder = StreamsBuilder()
builder.stream("orders", value=Total).to_table(name="totals").to_stream().to("spending-by-customer")
"""


def test_check_refuses_a_renamed_nested_field_and_says_when_the_lock_is_too_old_to_tell(tailrace, app, here):
    app.write_text(NESTED)
    lock = json.loads(tailrace("describe", "--format", "lock").out)
    (here / "old.lock").write_text(json.dumps(lock))
    assert tailrace("check", "--against", "old.lock").err == ""

    app.write_text(NESTED.replace("cents", "paid"))
    refused = tailrace("check", "--against", "old.lock", "-c", "tailrace.allow.state.loss=true", status=1)
    assert "field payment.cents is gone and field payment.paid is new" in " ".join(refused.out.split())
    assert "give the store a new name" in " ".join(refused.err.split())

    del lock["stores"]["totals"]["value"]["outlines"]
    (here / "old.lock").write_text(json.dumps(lock))
    [warning] = json.loads(tailrace("check", "--against", "old.lock", "--json").out)["warnings"]
    assert "does not record all the fields of totals" in warning


def test_check_refuses_another_partition_count_even_if_state_loss_is_allowed(tailrace, app, here):
    source = app.read_text()
    app.write_text(source.replace(".to_stream()", '.to_stream().repartition(name="spread", partitions=2)'))
    (here / "old.lock").write_text(tailrace("describe", "--format", "lock").out)
    app.write_text(source.replace(".to_stream()", '.to_stream().repartition(name="spread", partitions=12)'))
    assert (
        "needs a reset"
        in tailrace("check", "--against", "old.lock", "-c", "tailrace.allow.state.loss=true", status=1).out
    )


@pytest.mark.parametrize(
    ("content", "complaint"),
    [("", "not a lock"), ("Topologies:", "not a lock"), ("[]", "not a lock"), ('{"version": 99}', "version 99")],
)
def test_a_file_that_is_no_lock_passes_nothing(tailrace, app, here, content, complaint):
    (here / "old.lock").write_text(content)

    assert complaint in tailrace("check", "--against", "old.lock", status=1).err


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("check missing.yaml", "missing.yaml"),
        ("check apps", "Did you mean 'app'"),
        ("check app:bilder", "Did you mean 'builder'"),
        ("check app:Order", "needs arguments"),
        ("check app:Spending", "gives a Spending"),
        ("check a/b", "does not name a module"),
        ("check json", "holds no StreamsBuilder"),
        ("check -c comit.interval.ms=5", "commit.interval.ms"),
        ("check --against gone.lock", "gone.lock: No such file"),
        ("check --config-file gone.properties", "gone.properties"),
        ("run streamapp.yaml", "Name a Kafka with --bootstrap-servers"),
        ("dev app.py", "not a manifest"),
        ("dev --input orders=gone.txt", "gone.txt does not exist"),
        ("dev -c bootstrap.servers=127.0.0.1:1", "uses only its own"),
        ("produce orders", "--bootstrap-servers"),
        ("reset --yes", "--bootstrap-servers"),
        ("reset app -b 127.0.0.1:1", "Pass --application-id"),
        ("delete-topics -b 127.0.0.1:1", "Pass --application-id"),
        ("broker --topic a:0", "1 or more"),
    ],
)
def test_a_mistake_is_one_line_of_advice(tailrace, app, arguments, advice):
    (line,) = tailrace(*arguments.split(), status=1).err.splitlines()

    assert line.startswith("error: ")
    assert advice in line


@pytest.mark.parametrize(
    "arguments",
    [
        "chekc",
        "reset --json",
        "reset --to yesterday",
        "reset --to 20260131",
        "reset --to 2026-01-31T09:00",
        "consume t --table --follow",
        "produce t --key-field a --key-separator :",
        "dev --input book.txt",
    ],
)
def test_a_wrong_command_line_exits_with_2(tailrace, app, arguments):
    assert "Usage:" in tailrace(*arguments.split(), status=2).err


@pytest.mark.parametrize(
    ("fault", "last_line"),
    [
        ("1 / 0", "ZeroDivisionError at"),
        ("def broken(:", "SyntaxError at"),
        ("import sys; sys.exit(0)", "SystemExit at"),
        ("import no_such_library", "It needs 'no_such_library'"),
        ("builder.stream('orders')", "already read"),
    ],
)
def test_a_fault_in_the_users_code_shows_only_the_users_frames(tailrace, app, fault, last_line):
    app.write_text(f"{app.read_text()}{fault}\n")

    shown = tailrace("check", status=1).err

    assert fault in shown
    assert set(re.findall(r'File "(.*)"', shown)) == {str(app)}
    assert last_line in shown.splitlines()[-1]


def test_the_only_topology_is_found_and_two_are_not_guessed_between(tailrace, app):
    app.write_text(app.read_text() + "topology = builder.build()\ndef make(): return builder\n")
    assert tailrace("describe", "app").out == tailrace("describe", "app.py:make").out
    assert tailrace("describe", "app").out == tailrace("describe", "app:builder.build").out

    app.write_text(app.read_text() + "other = StreamsBuilder()\n")
    assert "app:builder or app:topology or app:other" in tailrace("describe", "app", status=1).err


def test_a_module_hidden_by_the_standard_librarys_is_noticed(tailrace, app):
    app.rename("random.py")

    assert "Rename it" in tailrace("check", "random", status=1).err


def test_acls_as_data_and_as_a_script(tailrace, app):
    listed = {acl["name"]: acl["operations"] for acl in json.loads(tailrace("acls", "--json").out)}
    script = tailrace("acls", "--principal", "User:CN=a b").out

    assert listed["orders"] == ["Read", "Create"], "since it is in spec.topics"
    assert "--add --allow-principal 'User:CN=a b' --topic orders --operation Read --operation Create\n" in script
    assert script.count("--add") == len(listed)
    assert "Create" in tailrace("acls").out
    assert "Create" not in tailrace("acls", "--no-create-topics").out
    assert "--application-id" in tailrace("acls", "app", status=1).err


@pytest.mark.parametrize("arguments", ["status", "consume orders"])
def test_a_dev_that_is_still_starting_is_not_taken_for_none(tailrace, app, here, arguments):
    with claim_directory(here):
        assert "still starting" in tailrace(*arguments.split(), status=1).err


def test_check_warns_of_a_declared_topic_that_the_topology_does_not_use(tailrace, app, here):
    assert tailrace("check").err == ""
    manifest = here / "streamapp.yaml"
    manifest.write_text(manifest.read_text().replace("name: orders", "name: ordres"))

    assert "spec.topics has ordres, which the topology neither reads nor writes" in tailrace("check").err
