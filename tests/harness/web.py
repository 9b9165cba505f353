"""Plain HTTP to a pod, sharing no code with Tailrace's own client."""

import http.client
import json
from typing import NamedTuple
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

OUTSIDE = "127.0.0.2"
"""A source address that stays on this machine, but that a pod treats as any other host's."""


class Answer(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage

    @property
    def json(self):
        return json.loads(self.text)


def call(pod, path, body=None, *, source="127.0.0.1", token=None, **parameters):
    """GET the path, or POST `body` to it."""
    connection = http.client.HTTPConnection(pod.address, timeout=60, source_address=(source, 0))
    try:
        connection.request(
            "GET" if body is None else "POST",
            f"{path}?{urlencode(parameters)}" if parameters else path,
            json.dumps(body) if isinstance(body, dict) else body,
            {} if token is None else {"Authorization": f"Bearer {token}"},
        )
        response = connection.getresponse()
        return Answer(response.status, response.read().decode(), response.headers)
    finally:
        connection.close()


def samples(pod, name, **labels):
    """The values of a metric's series that have these labels."""
    families = text_string_to_metric_families(call(pod, "/metrics").text)
    found = [sample for family in families for sample in family.samples if sample.name == name]
    return [sample.value for sample in found if labels.items() <= sample.labels.items()]
