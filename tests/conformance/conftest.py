import pytest

from tests.conformance.reference import Java
from tests.conformance.scripts import SEEDS


@pytest.fixture(scope="session")
def java():
    with Java() as reference:
        yield reference


def pytest_generate_tests(metafunc):
    """CONFORMANCE_SEEDS=50 looks harder."""
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(SEEDS))
