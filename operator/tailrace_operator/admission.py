"""The admission policy by which the API server refuses a secret that is written into a StreamApp.

A rule in the CRD cannot do this, since it sees only the names that the schema lists, and `spec.config` takes any name,
nested to any depth. A secret that the stored StreamApp already has may stay, so that its app can still be managed.
"""

from tailrace.secrecy import PATH_NAME, SECRET_NAME, SECRET_VALUE
from tailrace.spec.app import GROUP
from tailrace.spec.plain_secrets import REGISTRY_URL, REMEDY
from tailrace_operator.names import Kind, Object

_NAME = f"plain-secrets.{GROUP}"
_API_VERSION = "admissionregistration.k8s.io/v1"
_DEEPEST = 8  # the parts of the longest secret name, `main.consumer.sasl.oauthbearer.client.credentials.client.secret`

# CEL has no way to flatten nested lists, so the secrets are gathered as text: NAME, _IS, VALUE, _END for each.
_IS, _END = r"'\x1f'", r"'\x1e'"


def policy() -> list[Object]:
    """The policy, and the binding that turns it on."""
    rule = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": [Kind.STREAM_APP.plural],
    }
    variables = {
        "stored": f"oldObject == null ? [] : {_secrets_of('oldObject')}",
        "added": f"{_secrets_of('object')}.filter(each, each != '' && !(each in variables.stored))",
    }
    validation = {
        "expression": "size(variables.added) == 0",
        "messageExpression": f"variables.added.map(each, each.split({_IS})[0]).join(', ') + \": {REMEDY}\"",
    }
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "variables": [{"name": name, "expression": expression} for name, expression in variables.items()],
        "validations": [validation],
    }
    binding = {"policyName": _NAME, "validationActions": ["Deny"]}
    return [
        {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": _NAME}, "spec": body}
        for kind, body in (("ValidatingAdmissionPolicy", spec), ("ValidatingAdmissionPolicyBinding", binding))
    ]


def _secrets_of(app: str) -> str:
    config, url = f"dyn({app}.spec.config)", f"{app}.{REGISTRY_URL}"
    in_config = f"(has({app}.spec.config) ? {_secrets_in(config, [])} : '')"
    has_password = f"has({app}.spec.kafka.schemaRegistry) && {url}.matches(r'{SECRET_VALUE}')"
    return f"({in_config} + ({has_password} ? '{REGISTRY_URL}' + {_IS} + {url} + {_END} : '')).split({_END})"


def _secrets_in(mapping: str, outer_keys: list[str]) -> str:
    """CEL has no recursion, so each level of nesting is written out."""
    key = f"key{len(outer_keys)}"
    keys, value = [*outer_keys, key], f"{mapping}[{key}]"
    nested = _secrets_in(value, keys) if len(keys) < _DEEPEST else "''"
    name = f"[{', '.join(keys)}].join('.')"
    by_name = f"{name}.lowerAscii().matches(r'{SECRET_NAME}') && !{name}.matches(r'{PATH_NAME}')"
    items = f"{value}.map(item, item != null && type(item) != map && type(item) != list, string(item))"
    text = f"(type({value}) == list ? {items}.join(',') : string({value}))"
    is_secret = f"{value} != null && {text} != '' && ({by_name} || {text}.matches(r'{SECRET_VALUE}'))"
    entry = f"'spec.config.' + {name} + {_IS} + {text} + {_END}"
    return f"{mapping}.map({key}, type({value}) == map ? {nested} : {is_secret} ? {entry} : '').join()"
