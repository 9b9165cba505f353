from tests.harness.stepped import stepped  # noqa: F401
