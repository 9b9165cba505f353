"""Types and schemas made on the spot, and the locks of the stores that hold them."""

from dataclasses import field, make_dataclass
from typing import TypedDict

import msgspec
import pydantic
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from msgspec.structs import replace

from tailrace.topology.lock import summarized


def dataclass_of(**fields):
    """Each field is a type, or a type and its default."""
    listed = [
        (name, each[0], field(default=each[1])) if type(each) is tuple else (name, each)
        for name, each in fields.items()
    ]
    return make_dataclass("Made", listed, frozen=True, kw_only=True)


def struct_of(**fields):
    listed = [(name, *each) if type(each) is tuple else (name, each) for name, each in fields.items()]
    return msgspec.defstruct("Made", listed, frozen=True, kw_only=True)


def model_of(**fields):
    listed = {name: each if type(each) is tuple else (each, ...) for name, each in fields.items() if name[0] != "_"}
    return pydantic.create_model("Made", __config__=fields.get("_config"), **listed)


def typed_dict_of(**fields):
    listed = {name: each[0] if type(each) is tuple else each for name, each in fields.items()}
    return TypedDict("Made", listed, total=False)


def avro_record(name, *fields, **more):
    return {"type": "record", "name": name, "fields": list(fields), **more}


def avro_field(name, kind="long", **more):
    return {"name": name, "type": kind, **more}


def protobuf_order(*fields, states=("NEW",)):
    """An order with a `payment` that has these fields: each a name, a number and a type."""
    file = descriptor_pb2.FileDescriptorProto(name="order.proto", package="shop", syntax="proto3")
    order, payment = file.message_type.add(name="Order"), file.message_type.add(name="Payment")
    order.field.add(name="payment", number=1, type="TYPE_MESSAGE", type_name=".shop.Payment", label="LABEL_OPTIONAL")
    order.field.add(name="state", number=2, type="TYPE_ENUM", type_name=".shop.State", label="LABEL_OPTIONAL")
    file.enum_type.add(name="State", value=[{"name": name, "number": number} for number, name in enumerate(states)])
    for name, number, kind in fields:
        payment.field.add(name=name, number=number, type=f"TYPE_{kind.upper()}", label="LABEL_OPTIONAL")
    return message_factory.GetMessageClass(descriptor_pool.DescriptorPool().Add(file).message_types_by_name["Order"])


def protobuf_messages(*names):
    """The classes of one file's messages, each of which has `cents` and a `note`."""
    file = descriptor_pb2.FileDescriptorProto(name=f"{names[0].lower()}.proto", package="shop", syntax="proto3")
    for name in names:
        message = file.message_type.add(name=name)
        message.field.add(name="cents", number=1, type="TYPE_INT64", label="LABEL_OPTIONAL")
        message.field.add(name="note", number=2, type="TYPE_STRING", label="LABEL_OPTIONAL")
    made = descriptor_pool.DescriptorPool().Add(file).message_types_by_name
    return [message_factory.GetMessageClass(made[name]) for name in names]


def without_outlines(lock):
    """The lock as 0.1.0 wrote it."""
    return replace(
        lock,
        stores={name: summarized(store) for name, store in lock.stores.items()},
        repartitions={topic: summarized(each) for topic, each in lock.repartitions.items()},
    )
