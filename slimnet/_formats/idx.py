"""IDX, the format of MNIST's files: a type, a shape, and big-endian values."""

from __future__ import annotations

import gzip
import math
import os
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._base.limits import MAX_IDX_BYTES

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK_BYTES = 1 << 24
# No gzip file unpacks to more than this many times its size.
_BEST_COMPRESSION = 1032


def read_idx_file(path: Path) -> Array:
    """Read a file, gzipped or not whatever its name. Raise ValueError, naming it, if it is bad."""
    with open(path, "rb") as file:
        is_gzipped = file.peek(2)[:2] == b"\x1f\x8b"
        most = os.fstat(file.fileno()).st_size * (_BEST_COMPRESSION if is_gzipped else 1)
        try:
            return _read(gzip.GzipFile(fileobj=file) if is_gzipped else file, most)
        except (ValueError, EOFError, zlib.error, gzip.BadGzipFile, struct.error) as error:
            raise ValueError(f"{path} is not a whole IDX file: {error}") from None


def _read(file: Any, most: int) -> Array:
    zero, code, rank = struct.unpack(">HBB", file.read(4))
    if zero or code not in _TYPES:
        raise ValueError("it does not start as one")
    shape = struct.unpack(f">{rank}I", file.read(4 * rank))
    shapes.check_limits(shape)
    dtype = np.dtype(_TYPES[code])
    n_bytes = math.prod(shape) * dtype.itemsize
    if n_bytes > MAX_IDX_BYTES:
        raise ValueError(f"it claims {n_bytes:,} bytes, and the limit is {MAX_IDX_BYTES:,}")
    if n_bytes > most:
        raise ValueError(f"it has less than {shape} needs")
    # Reading in pieces takes memory for what the file holds, not for what its header claims.
    data = bytearray()
    while len(data) <= n_bytes and (chunk := file.read(_CHUNK_BYTES)):
        data += chunk
    if len(data) != n_bytes:
        raise ValueError(f"it has {'more' if len(data) > n_bytes else 'less'} than {shape} needs")
    return np.frombuffer(data, dtype).reshape(shape)
