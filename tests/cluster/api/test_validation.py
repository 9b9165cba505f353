"""`tailrace check` and `kubectl apply` read the same bytes, and must agree on them."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tailrace.errors import ConfigError
from tailrace.spec.manifest import load_manifest, parse_app
from tailrace.spec.properties import app_properties
from tests.harness.cluster.programs import ProgramError
from tests.harness.manifests import INVALID, VALID
from tests.harness.operator import refuses_plain_secrets
from tests.harness.waiting import wait_until

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def verdicts(server, tmp_path_factory):
    """By case: its file, and the StreamApp as the server would store it, or the refusal."""
    wait_until(lambda: refuses_plain_secrets(server))
    directory = tmp_path_factory.mktemp("manifests")
    manifests = VALID | {case: data for case, (data, _) in INVALID.items()}

    def judge(case):
        path = directory / f"{list(manifests).index(case)}.yaml"
        path.write_bytes(manifests[case])
        try:
            printed = json.loads(server.kubectl("apply", "--dry-run=server", "--output=json", f"--filename={path}"))
        except ProgramError as error:
            return path, error.stderr.rpartition("for: ")[2]
        return path, next(each for each in printed.get("items", [printed]) if each["kind"] == "StreamApp")

    with ThreadPoolExecutor(3) as threads:
        return dict(zip(manifests, threads.map(judge, manifests), strict=True))


@pytest.mark.parametrize("case", VALID)
def test_both_accept_it_and_read_it_alike(verdicts, case):
    path, stored = verdicts[case]
    assert isinstance(stored, dict), stored
    here, there = load_manifest(path), parse_app(stored)
    assert (here.spec, app_properties(here)) == (there.spec, app_properties(there))


@pytest.mark.parametrize("case", INVALID)
def test_both_refuse_it_and_name_the_field(verdicts, case):
    path, refusal = verdicts[case]
    field = INVALID[case][1]
    assert isinstance(refusal, str)
    assert field in refusal
    with pytest.raises(ConfigError, match=re.escape(field)):
        load_manifest(path)


def test_every_manifest_that_the_project_ships_is_accepted(server):
    manifests = [*ROOT.glob("examples/*/streamapp.yaml"), *ROOT.glob("tests/fixtures/streamapp-*.yaml")]
    printed = server.kubectl("apply", "--dry-run=server", *(f"--filename={path}" for path in manifests))
    assert printed.count("streamapp.tailrace.dev/") == len(manifests) > 1


@pytest.mark.parametrize("before", [{}, {"applicationId": "first"}])
def test_the_application_id_cannot_change(team, before):
    team.apply(**before)
    with pytest.raises(ProgramError, match="applicationId cannot change"):
        team.apply(applicationId="second")
