"""Java's own serdes, under Tailrace's names."""

import json

from jpype import JProxy

from .values import common, java, to_java, to_python

_Serdes = common.serialization.Serdes


def _serde(serialize, deserialize):
    def of_last_argument(fn):  # Java calls these both with and without headers
        return lambda *arguments: None if arguments[-1] is None else fn(arguments[-1])

    return _Serdes.serdeFrom(
        JProxy(common.serialization.Serializer, dict={"serialize": of_last_argument(serialize)}),
        JProxy(common.serialization.Deserializer, dict={"deserialize": of_last_argument(deserialize)}),
    )


def _boxed(serde, box):
    """For sinks: Python has one kind of integer and one of float, where Java's serializers each want their own."""
    return _serde(lambda value: serde.serializer().serialize("", box(to_python(value))), None)


String = _Serdes.String()
Long = _Serdes.Long()
Short = _boxed(_Serdes.Short(), java.lang.Short)
Integer = _boxed(_Serdes.Integer(), java.lang.Integer)
Float = _boxed(_Serdes.Float(), lambda number: java.lang.Float(float(number)))
Double = _boxed(_Serdes.Double(), java.lang.Double)
Boolean = _boxed(_Serdes.Boolean(), lambda flag: java.lang.Boolean(bool(flag)))
_JSON = _serde(
    lambda value: json.dumps(to_python(value), ensure_ascii=False).encode(),
    lambda data: to_java(json.loads(bytes(data))),
)


def key_serde(stated, carried=String):
    return carried if stated is None else String if stated is str else stated


def value_serde(stated, carried=_JSON):
    return key_serde(stated, carried)
