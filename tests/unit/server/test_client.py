import pytest

from tailrace.errors import ConfigError
from tailrace.server.client import Client


@pytest.mark.parametrize("url", ["localhost :8080", "ftp://localhost", "localhost:port", ""])
def test_a_client_refuses_a_malformed_address(url):
    with pytest.raises(ConfigError, match="is not an app's address"):
        Client(url)
