import pytest

from tests.conformance.reference import Java


@pytest.fixture(scope="session")
def java():
    with Java() as reference:
        yield reference
