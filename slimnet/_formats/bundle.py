"""How TensorFlow's tensor bundle names its files, and encodes its entries, keys and strings."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._formats import graph_messages
from slimnet._formats.crc import masked_crc
from slimnet._formats.protobuf import message_classes
from slimnet._formats.table import read_varints, varint

VERSION = 1
TYPE_NAMES = {number: name for name, number in graph_messages.ENUMS["DataType"].items()}
# No graph here has the last three, but their values can still be read.
NUMPY_TYPES: dict[int, np.dtype[Any]] = {
    **{dtype.as_datatype_enum: dtype.numpy for dtype in dtypes.ALL},
    8: np.dtype(np.complex64),
    18: np.dtype(np.complex128),
    19: np.dtype(np.float16),
}
FILE_ENDING = r"\.(?:index|meta|data-\d{5}-of-\d{5})"
"""A regular expression for what follows the prefix in the name of a checkpoint's file."""

_MESSAGES = {
    **{name: graph_messages.MESSAGES[name] for name in ("Dim", "TensorShapeProto", "VersionDef")},
    "Header": "int32 num_shards = 1; int32 endianness = 2; VersionDef version = 3",
    "Extent": "int64 start = 1; oneof int64 length = 2",
    "Slice": "repeated Extent extent = 1",
    "Entry": """
        int32 dtype = 1; TensorShapeProto shape = 2; int32 shard_id = 3; int64 offset = 4;
        int64 size = 5; fixed32 crc32c = 6; repeated Slice slices = 7""",
    "Attribute": "string name = 1; string full_name = 2; string checkpoint_key = 3",
    "Object": "repeated Attribute attributes = 2",
    "ObjectGraph": "repeated Object nodes = 1",
    "CheckpointState": """
        string model_checkpoint_path = 1; repeated string all_model_checkpoint_paths = 2;
        repeated double all_model_checkpoint_timestamps = 3; double last_preserved_timestamp = 4""",
}


@cache
def messages() -> SimpleNamespace:
    """Return the message classes, loading protobuf at the first call."""
    return message_classes("slimnet.checkpoint", _MESSAGES)


def index_path(prefix: str) -> str:
    """Return the file that lists a checkpoint's tensors."""
    return f"{prefix}.index"


def shard_path(prefix: str, shard: int, n_shards: int) -> str:
    """Return one of the files that hold a checkpoint's values."""
    return f"{prefix}.data-{shard:05}-of-{n_shards:05}"


def files_of(prefix: str, ending: str = FILE_ENDING) -> list[str]:
    """Return the files whose names are the prefix and then a match of `ending`."""
    folder, name = os.path.split(prefix)
    pattern = re.compile(re.escape(name) + ending)
    names = filter(pattern.fullmatch, os.listdir(folder or "."))
    return [prefix + found[len(name) :] for found in names]


def _ordered(number: int) -> bytes:
    """Encode a signed number so that the bytes sort as the numbers do: n ones, then its bits."""
    magnitude = ~number if number < 0 else number
    n_bytes = magnitude.bit_length() // 7 + 1
    code: int = (2**n_bytes - 1) << 7 * n_bytes | magnitude
    return (code ^ 256**n_bytes - 1 if number < 0 else code).to_bytes(n_bytes)


def slice_key(name: bytes, extents: Iterable[Any]) -> bytes:
    """Return the key of one part of a partitioned variable."""
    pairs = [(x.start, x.length if x.HasField("length") else -1) for x in extents]
    escaped = re.sub(b"[\0\xff]", lambda found: found[0] + bytes([found[0][0] ^ 0xFF]), name)
    rank = bytes([1, len(pairs)]) if pairs else b"\0"
    numbers = b"".join(_ordered(number) for pair in pairs for number in pair)
    return b"\0" + escaped + b"\0\1" + rank + numbers


def encode_strings(items: list[bytes]) -> tuple[bytes, int]:
    """Return the stored form of a tensor of strings, and its checksum."""
    lengths = [len(item) for item in items]
    # The checksums cover the lengths as four bytes each, although they are stored as varints.
    fixed_lengths = struct.pack(f"<{len(items)}I", *lengths)
    body = struct.pack("<I", masked_crc([fixed_lengths])) + b"".join(items)
    return b"".join(map(varint, lengths)) + body, masked_crc([fixed_lengths, body])


def decode_strings(stored: bytes, count: int) -> tuple[Array, int]:
    """Return a flat tensor of strings and its checksum; raise ValueError if it is malformed."""
    lengths, start = read_varints(stored, 0, count)
    if start + 4 + sum(lengths) != len(stored) or max(lengths, default=0) >= 2**32:
        raise ValueError("the lengths of its strings do not add up")
    items, position = np.empty(count, object), start + 4
    for index, length in enumerate(lengths):
        items[index] = stored[position : position + length]
        position += length
    return items, masked_crc([struct.pack(f"<{count}I", *lengths), stored[start:]])
