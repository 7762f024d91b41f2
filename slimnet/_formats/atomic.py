"""Writing a file so that its path never holds a part of it."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

PathLike = str | os.PathLike[str]

PARTIAL_ENDING = r"\.[0-9a-f]{8}\.partial"
"""Matches the end of the name of a file that is being written, or whose writer was killed."""


def partial_path(target: str) -> str:
    """Return a new name under which to write what is to become `target`."""
    return f"{target}.{os.urandom(4).hex()}.partial"


def sync_folder_of(path: str) -> None:
    """Put a file's new name on the disk, before anything that is done next."""
    # Some network and FUSE file systems cannot, and a folder may be writable but not readable.
    with suppress(OSError):
        descriptor = os.open(os.path.dirname(path) or os.curdir, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_writable(path: PathLike) -> None:
    """Raise the OSError with which `atomic_write` would fail to start, and change nothing."""
    if os.path.isfile(path) or not os.path.exists(path):
        partial = partial_path(os.path.realpath(path))
        open(partial, "xb").close()
        os.remove(partial)


@contextmanager
def atomic_write(path: PathLike, sync: bool = True) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` when the block ends without an error.

    Whenever the process dies, the path holds the old file or the new one, whole. With `sync`
    that is also true when the machine dies. A failure to write is an OSError that names `path`.
    """
    target = os.path.realpath(path)
    partial = partial_path(target)
    try:
        old_mode = os.stat(path).st_mode if os.path.exists(path) else None
        if old_mode is not None and not stat.S_ISREG(old_mode):
            # A pipe or a device has no content to protect, and must not be replaced by a file.
            with open(path, "wb") as file:
                yield file
            return
        with open(partial, "xb") as file:
            if old_mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(old_mode))
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, target)
        if sync:
            sync_folder_of(target)
    except BaseException as error:
        with suppress(OSError):
            os.remove(partial)
        if isinstance(error, OSError) and error.errno and error.filename in (None, partial):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
