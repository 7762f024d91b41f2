"""The container of a ``.slimnet`` file: a JSON header and named arrays, under one checksum.

All numbers are little-endian. The file is `MAGIC`, the version (uint32), the file's length and the
header's (uint64 each), the header, each array's bytes in turn, and the CRC-32 of all before it.
"""

from __future__ import annotations

import json
import math
import os
import re
import struct
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._base.limits import MAX_INDEX_BYTES

MAGIC = b"SLIMNET\0"
VERSION = 3
"""The latest. Versions differ only in what the header may hold."""
_START = struct.Struct("<8sIQQ")
_CHECKSUM = struct.Struct("<I")
_TYPE_NAME = re.compile(r"[<|][fiub][1248]")


def write(file: BinaryIO, header: Any, arrays: Mapping[str, Array], version: int = 1) -> None:
    """Write anything that JSON can hold, and arrays of numbers or booleans."""
    stored = {
        name: np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        for name, array in arrays.items()
    }
    table = [[name, _checked(array.dtype).str, array.shape] for name, array in stored.items()]
    text = json.dumps({"header": header, "arrays": table}).encode()
    _check_header_length(len(text))
    length = _START.size + len(text) + sum(a.nbytes for a in stored.values()) + _CHECKSUM.size
    parts: list[Any] = [_START.pack(MAGIC, version, length, len(text)), text]
    parts += [array.reshape(-1).view(np.uint8) for array in stored.values()]
    checksum = 0
    for part in parts:
        file.write(part)
        checksum = zlib.crc32(part, checksum)
    file.write(_CHECKSUM.pack(checksum))


def read(file: BinaryIO) -> tuple[Any, dict[str, Array]]:
    """Return the header and the arrays, or raise ValueError with what is wrong."""
    start = file.read(_START.size)
    if not start or not MAGIC.startswith(start[: len(MAGIC)]):
        raise ValueError("it is not a .slimnet file" if start else "it is empty")
    if len(start) < _START.size:
        raise ValueError("it is cut short")
    _, version, length, header_length = _START.unpack(start)
    if not 1 <= version <= VERSION:
        raise ValueError(f"its format has version {version}, and this slimnet reads 1 to {VERSION}")
    _check_header_length(header_length)
    if file.seekable():
        _check_length(length, file.seek(0, os.SEEK_END))
        file.seek(len(start))
    rest = memoryview(file.read())
    _check_length(length, len(start) + len(rest))
    body = rest[: -_CHECKSUM.size]
    if (
        not body
        or zlib.crc32(body, zlib.crc32(start)) != _CHECKSUM.unpack(rest[-_CHECKSUM.size :])[0]
    ):
        raise ValueError("it is damaged: its checksum does not match")

    contents, offset, arrays = json.loads(bytes(body[:header_length])), header_length, {}
    for name, type_name, shape in contents["arrays"]:
        if not _TYPE_NAME.fullmatch(type_name) or min(shape, default=0) < 0:
            raise ValueError(f"its array {name!r:.80} has an impossible type or shape")
        dtype = np.dtype(type_name)
        shapes.check_limits(shape)
        end = offset + math.prod(shape) * dtype.itemsize
        stored = np.frombuffer(body[offset:end], dtype).reshape(shape)
        arrays[name], offset = stored.astype(dtype.newbyteorder("=")), end
    return contents["header"], arrays


def _check_length(stated: int, found: int) -> None:
    if stated != found:
        raise ValueError(f"it should have {stated} bytes, but has {found}")


def _check_header_length(n_bytes: int) -> None:
    if n_bytes > MAX_INDEX_BYTES:
        raise ValueError(f"its header has {n_bytes:,} bytes, and the limit is {MAX_INDEX_BYTES:,}")


def _checked(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if not _TYPE_NAME.fullmatch(dtype.str):
        raise ValueError(f"a .slimnet file holds arrays of numbers, not of {dtype}")
    return dtype
