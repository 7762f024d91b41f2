"""Reading a whole file, unless it is too long to be what it should be."""

from __future__ import annotations

import os

from slimnet._formats.atomic import PathLike


def read_bounded(path: PathLike, limit: int) -> bytes:
    """Return a file's bytes, or raise ValueError, unread, if there are more than `limit`."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise ValueError(f"it has {size:,} bytes, and the limit is {limit:,}")
        return file.read()
