"""Which properties are secret, and which addresses ask for TLS. Properties and StreamApps follow the same rules.

The API server evaluates the patterns too, so they use only what Python and RE2 read alike.
"""

import re

FILE_PREFIX = "tailrace.file."
"""`tailrace.file.NAME` is the path of a file that holds the value of the property NAME."""

SECRET_NAME = r"password|secret|passphrase|jaas|\.key\.pem|keystore\.key|user\.info|\.token$|bearer\.config"
PATH_NAME = r"^tailrace\.file\.|\.file$"
SECRET_VALUE = r"://[^/\s]*:[^/\s]*@|PRIVATE KEY"

_TLS_PREFIX = re.compile(r"(SSL|TLS)://", re.IGNORECASE)


def is_secret(name: str) -> bool:
    return re.search(SECRET_NAME, name.lower()) is not None and re.search(PATH_NAME, name) is None


def holds_secret(name: str, value: str) -> bool:
    """Whether the property is a secret one, or has a private key or a URL with a password for its value."""
    return value != "" and (is_secret(name) or re.search(SECRET_VALUE, value) is not None)


def asks_for_tls(servers: str) -> bool:
    """Whether any of these brokers is written with a prefix such as `SSL://` or `SASL_SSL://`."""
    return _TLS_PREFIX.search(servers) is not None
