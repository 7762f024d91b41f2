"""Marks on checkpoints that a save is adding to a folder's list, or dropping from it.

A kill in between leaves files that the list does not name. So does sparing a checkpoint on purpose,
and a later process tells the two apart by the mark: an empty file beside the checkpoint, which
says "delete this unless it is listed". A live writer holds a lock on its marks.
"""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from slimnet._base import errors
from slimnet._formats import bundle
from slimnet._formats.atomic import PARTIAL_ENDING
from slimnet._formats.checkpoint import remove_checkpoint
from slimnet._formats.checkpoint_state import get_checkpoint_state


def _ending(state_file: str) -> str:
    # A folder may have several lists, each with checkpoints of its own.
    return f".{state_file}.pending"


def identity_of(prefix: str) -> str:
    """Return what all spellings of a checkpoint's path have in common."""
    return os.path.realpath(bundle.index_path(prefix))


def is_listed(prefix: str, state_file: str) -> bool:
    """Tell whether a checkpoint is in its folder's list. One that is damaged may hold any."""
    try:
        state = get_checkpoint_state(os.path.dirname(prefix), state_file)
    except errors.DataLossError:
        return True
    listed = [state.model_checkpoint_path, *state.all_model_checkpoint_paths] if state else []
    return identity_of(prefix) in map(identity_of, listed)


@contextmanager
def marked(prefixes: Iterable[str], state_file: str) -> Iterator[None]:
    """Mark checkpoints for a `with` block, and then delete those that are not listed."""
    with ExitStack() as stack:
        for prefix in prefixes:
            mark = stack.enter_context(open(prefix + _ending(state_file), "a+b"))
            # Some network file systems have no locks.
            with suppress(OSError):
                fcntl.flock(mark, fcntl.LOCK_SH)
            stack.callback(settle, prefix, state_file)
        yield


def abandoned(folder: str, state_file: str) -> list[str]:
    """Return the checkpoints of a folder whose marks a killed process has left."""
    ending = _ending(state_file)
    marks = bundle.files_of(os.path.join(folder, ""), ".*" + re.escape(ending))
    return [mark.removesuffix(ending) for mark in marks if not _is_in_use(mark)]


def _is_in_use(mark: str) -> bool:
    try:
        with open(mark, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError | FileNotFoundError | PermissionError)
    return False


def settle(prefix: str, state_file: str) -> None:
    """Delete a marked checkpoint unless it is listed, and then its mark."""
    if not is_listed(prefix, state_file):
        remove_checkpoint(prefix)
    with suppress(FileNotFoundError):
        os.remove(prefix + _ending(state_file))


def remove_partial_files(prefix: str, state_file: str) -> None:
    """Delete what a killed process had begun to write of a checkpoint, or of its list."""
    state_path = os.path.join(os.path.dirname(prefix), state_file)
    for start, middle in ((prefix, bundle.FILE_ENDING), (state_path, "")):
        for path in bundle.files_of(start, middle + PARTIAL_ENDING):
            os.remove(path)
