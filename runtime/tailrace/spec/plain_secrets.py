"""Secrets that are written into a StreamApp, where anyone who may read it, or its ConfigMaps, can read them.

This is no rule of the model, since a StreamApp that is already stored with one must keep running.
"""

from tailrace.secrecy import holds_secret
from tailrace.spec.app import Spec

REGISTRY_URL = "spec.kafka.schemaRegistry.url"
REMEDY = (
    "anyone who may view the StreamApp can read a secret that is written in it. "
    "Put it in a Secret, and name that in spec.secretConfig, or in spec.kafka for a user's password"
)


def plain_secrets(spec: Spec) -> str | None:
    """A message that names the fields which hold a secret, if any does."""
    fields = [f"spec.config.{name}" for name, value in sorted(spec.config.items()) if holds_secret(name, value)]
    if (registry := spec.kafka.schema_registry) is not None and holds_secret("url", registry.url):
        fields.append(REGISTRY_URL)
    return f"{', '.join(fields)}: {REMEDY}" if fields else None
