import pytest

from tests.harness.manifests import PLAIN_SECRETS, manifest

OAUTH = """config:
    sasl.mechanism: OAUTHBEARER
    sasl.oauthbearer.token.endpoint.url: https://idp/token
    sasl.oauthbearer.client.id: shop
  secretConfig: [{name: %s, secret: oauth, key: client-secret}]"""


@pytest.fixture(autouse=True)
def module(here):
    source = "from tailrace import StreamsBuilder\nbuilder = StreamsBuilder()\nbuilder.stream('in').to('out')\n"
    (here / "wordcount.py").write_text(source)


@pytest.mark.parametrize("field", PLAIN_SECRETS)
def test_a_plain_secret_is_refused_by_its_field(tailrace, here, field):
    (here / "streamapp.yaml").write_bytes(PLAIN_SECRETS[field])
    refusal = tailrace("check", status=1).err
    assert f"not a valid StreamApp: {field}: " in refusal
    assert "spec.secretConfig" in refusal
    assert "hunter2" not in refusal


def test_other_commands_still_read_such_a_manifest(tailrace, here):
    (here / "streamapp.yaml").write_bytes(PLAIN_SECRETS["spec.config.sasl.oauthbearer.client.secret"])
    assert "out" in tailrace("describe").out


def test_a_reference_is_checked_without_its_secret(tailrace, here):
    file, servers = here / "streamapp.yaml", "SASL_SSL://kafka:9093"
    file.write_bytes(manifest(OAUTH % "sasl.oauthbearer.client.secret", servers=servers))
    assert "is valid" in tailrace("check").out

    file.write_bytes(manifest(OAUTH % "sasl.oauthbearer.client.secrt", servers=servers))
    assert "Did you mean 'sasl.oauthbearer.client.secret'?" in tailrace("check", status=1).err


def test_a_credential_in_the_modules_own_error_is_not_printed(tailrace, here):
    (here / "wordcount.py").write_text("raise ConnectionError('postgres://app:' + 'hunter' + '2@db is down')")
    refusal = tailrace("check", "wordcount", status=1).err
    assert "postgres://app:[hidden]@db is down" in refusal
    assert "hunter2" not in refusal
