"""Protocol buffer classes made from short tables of fields.

The classes live in a private pool, so they can stand beside TensorFlow's and ONNX's own, and
fields that a table leaves out survive a round trip.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

_FIELD = re.compile(
    r"(?:(?P<label>repeated|oneof|map)\s+)?(?P<type>\w+)\s+(?P<name>\w+)\s*=\s*(?P<number>\d+)"
)


@contextmanager
def decoding(cause: str) -> Iterator[None]:
    """Raise ValueError with this cause where bytes do not parse as a message."""
    from google.protobuf.message import DecodeError

    try:
        yield
    except DecodeError:
        raise ValueError(cause) from None


def message_classes(
    package: str, messages: dict[str, str], enums: dict[str, dict[str, int]] | None = None
) -> SimpleNamespace:
    """Return a proto3 class for each entry of `messages`, as attributes.

    An entry lists fields such as ``"string name = 1; repeated Node node = 2"``. The fields
    labelled ``oneof`` form one group, named ``value``; ``map Node`` has text for keys.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    enums = enums or {}
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{package}.proto", package=package, syntax="proto3"
    )

    def add_field(message: Any, type_name: str, name: str, number: int) -> Any:
        field = message.field.add(name=name, number=number)
        field.label = field.LABEL_OPTIONAL
        if type_name in enums or type_name.partition(".")[0] in messages:
            field.type = field.TYPE_ENUM if type_name in enums else field.TYPE_MESSAGE
            field.type_name = f".{package}.{type_name}"
        else:
            field.type = getattr(field, f"TYPE_{type_name.upper()}")
        return field

    for name, values in enums.items():
        enum = file.enum_type.add(name=name)
        for label, number in values.items():
            enum.value.add(name=label, number=number)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for match in _FIELD.finditer(fields):
            type_name = match["type"]
            if match["label"] == "map":
                entry = message.nested_type.add(
                    name=match["name"].title().replace("_", "") + "Entry"
                )
                entry.options.map_entry = True
                add_field(entry, "string", "key", 1)
                add_field(entry, type_name, "value", 2)
                type_name = f"{name}.{entry.name}"
            field = add_field(message, type_name, match["name"], int(match["number"]))
            if match["label"] == "oneof":
                field.oneof_index = 0
                if not message.oneof_decl:
                    message.oneof_decl.add(name="value")
            elif match["label"]:
                field.label = field.LABEL_REPEATED

    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return SimpleNamespace(**{
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}"))
        for name in messages
    })  # fmt: skip
