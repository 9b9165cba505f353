"""Field types whose rules are written once and enforced twice: here by pydantic, and in the CRD by the API server."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema

VALIDATIONS = "x-kubernetes-validations"
INT_OR_STRING = "x-kubernetes-int-or-string"
ANY_FIELDS = "x-kubernetes-preserve-unknown-fields"


@dataclass(frozen=True)
class Rule:
    """A rule over several fields. `holds` is `cel` in Python, or None for a rule that compares with the old object."""

    cel: str
    message: str
    holds: Callable[[Any], bool] | None = None


@dataclass(frozen=True)
class Matches:
    """A string's form, as a regular expression that Python and RE2 read alike."""

    pattern: str
    message: str

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        rule = {"rule": f"self.matches(r'^({self.pattern})$')", "message": self.message}
        return {**handler(schema), VALIDATIONS: [rule]}

    def _check(self, text: str) -> str:
        if re.fullmatch(self.pattern, text, re.ASCII) is None:
            raise ValueError(self.message)
        return text


class MatchesPattern(Matches):
    """As `Matches`, for a string in lists, where the API server would find a rule too costly. Its refusal is terser."""

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**handler(schema), "pattern": f"^({self.pattern})$"}


@dataclass(frozen=True)
class KeysMatch:
    """The form of a mapping's keys."""

    pattern: str
    message: str

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        rule = {"rule": f"self.all(key, key.matches(r'^({self.pattern})$'))", "message": self.message}
        return {**handler(schema), VALIDATIONS: [rule]}

    def _check(self, mapping: dict[str, Any]) -> dict[str, Any]:
        for key in mapping:
            if re.fullmatch(self.pattern, key, re.ASCII) is None:
                raise ValueError(f"{self.message}, unlike {key!r}")
        return mapping


def _add_rules(schema: dict[str, Any], model: type["Model"]) -> None:
    if model.rules:
        schema[VALIDATIONS] = [{"rule": rule.cel, "message": rule.message} for rule in model.rules]


class Model(BaseModel):
    """An object of a manifest: camelCase, strictly typed, with no unknown fields."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        strict=True,
        use_attribute_docstrings=True,
        json_schema_extra=_add_rules,
    )
    rules: ClassVar[tuple[Rule, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        """To the API server, `field:` with nothing after it is a field left out."""
        return {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        for rule in self.rules:
            if rule.holds is not None and not rule.holds(self):
                raise ValueError(rule.message)
        return self

    def as_written(self) -> dict[str, Any]:
        """The fields that the manifest set, as JSON. Defaults are left out, since a later release may add some."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


def _flatten(config: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Properties as text, however YAML read them: numbers, booleans, lists, and names nested at their dots."""
    flat: dict[str, str] = {}
    for name, value in config.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            flat[f"{prefix}{name}"] = _as_text(value)
    return flat


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return ",".join(map(_as_text, value)) if isinstance(value, list) else str(value)


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


_AMOUNT = r"([0-9]+(?:\.[0-9]+)?)(m|k|M|G|T|P|E|Ki|Mi|Gi|Ti|Pi|Ei)?"
_UNITS = {
    "": Decimal(1),
    "m": Decimal("0.001"),
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def amount(quantity: str) -> Decimal | None:
    """The number that a Kubernetes quantity such as `10Gi` or `500m` stands for, or None if it is not one."""
    match = re.fullmatch(_AMOUNT, quantity)
    return None if match is None else Decimal(match[1]) * _UNITS[match[2] or ""]


_SIZE = "[1-9][0-9]{0,8}([.][0-9]{1,3})?(M|G|T|Mi|Gi|Ti)"
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"

Size = Annotated[str, Field(max_length=20), Matches(_SIZE, "must be a size with its unit, such as 10Gi or 500Mi")]
ObjectName = Annotated[
    str,
    Field(max_length=253),
    Matches(f"{_LABEL}([.]{_LABEL})*", "must be an object's name: lower-case letters, digits, '-' and '.'"),
]
DataKey = Annotated[
    str, Field(max_length=253), Matches("[-._a-zA-Z0-9]+", "must be a Secret's key: letters, digits, '-', '_' and '.'")
]

_WORD = "[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_LABEL_NAME = f"({_LABEL}([.]{_LABEL})*/)?{_WORD}"
LabelName = Annotated[
    str, Field(max_length=317), MatchesPattern(_LABEL_NAME, "must be a label's name, such as team or example.com/team")
]
LabelValue = Annotated[
    str,
    MatchesPattern(
        f"({_WORD})?", "must be a label's value: at most 63 letters and digits, with '-', '_' and '.' between them"
    ),
]
_NAMED_AS_LABELS = KeysMatch(_LABEL_NAME, "its keys must be names such as team or example.com/team")
Labels = Annotated[dict[str, LabelValue], Field(max_length=100), _NAMED_AS_LABELS]
Annotations = Annotated[dict[str, str], Field(max_length=100), _NAMED_AS_LABELS]

Token = Annotated[
    str,
    Field(min_length=1, max_length=100),
    BeforeValidator(_number_as_text),
    WithJsonSchema({INT_OR_STRING: True, "minLength": 1, "maxLength": 100}),
]
"""Any text or whole number that a person picks, and that only has to differ from the last."""

Settings = Annotated[dict[str, Any], AfterValidator(_flatten), WithJsonSchema({"type": "object", ANY_FIELDS: True})]
"""Kafka's dotted names with their values, all of which are text once they are read."""

FreeObject = Annotated[dict[str, Any], WithJsonSchema({"type": "object", ANY_FIELDS: True})]
"""A piece of a Kubernetes object, which is checked when the operator applies that object."""
