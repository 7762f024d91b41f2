"""The file named ``checkpoint``, which lists the checkpoints of a folder, and reading by folder."""

from __future__ import annotations

import ntpath
import os
from collections.abc import Sequence
from typing import Any

from slimnet._base import errors
from slimnet._base.limits import MAX_STATE_BYTES
from slimnet._formats import bundle
from slimnet._formats.atomic import PathLike, atomic_write
from slimnet._formats.bounded import read_bounded
from slimnet._formats.checkpoint import CheckpointReader, checkpoint_exists

STATE_FILE = "checkpoint"


def write_state(folder: str, prefixes: Sequence[str], filename: str = STATE_FILE) -> None:
    """List checkpoints, the newest last. Paths are relative, so the folder can be moved."""
    from google.protobuf import text_format

    paths = [_relative(prefix, folder) for prefix in prefixes]
    state = bundle.messages().CheckpointState(
        model_checkpoint_path=paths[-1], all_model_checkpoint_paths=paths
    )
    with atomic_write(os.path.join(folder, filename)) as file:
        file.write(text_format.MessageToString(state).encode())


def _relative(prefix: str, folder: str) -> str:
    parent, name = os.path.split(prefix)
    if os.path.abspath(parent) != os.path.abspath(folder):
        return os.path.abspath(prefix)
    # A prefix that ends in a slash has no name, and an empty path would mean none at all.
    return name or os.path.join(os.curdir, "")


def _located(stored: str, folder: str) -> str:
    # TensorFlow stores absolute paths, which lead to the wrong place once the folder is moved.
    # The folder may come from Windows.
    beside = os.path.join(folder, ntpath.basename(stored))
    is_moved = (os.path.isabs(stored) or ntpath.isabs(stored)) and checkpoint_exists(beside)
    return beside if is_moved else os.path.join(folder, stored)


def get_checkpoint_state(checkpoint_dir: PathLike, latest_filename: str | None = None) -> Any:
    """Read the list of a folder's checkpoints.

    Parameters
    ----------
    checkpoint_dir : str or Path
    latest_filename : str, optional
        The name of the list. The default is ``"checkpoint"``.

    Returns
    -------
    object or None
        It has ``model_checkpoint_path`` and ``all_model_checkpoint_paths``, the newest last.
        None means that the folder has no list.

    Raises
    ------
    errors.DataLossError
        If the list is damaged.

    Examples
    --------
    >>> print(sn.train.get_checkpoint_state("nowhere"))
    None
    """
    from google.protobuf import text_format

    folder = os.fsdecode(checkpoint_dir)
    path = os.path.join(folder, latest_filename or STATE_FILE)
    if not os.path.isfile(path):
        return None
    try:
        text = read_bounded(path, MAX_STATE_BYTES).decode("utf-8-sig")
        state = text_format.Parse(text, bundle.messages().CheckpointState())
        if not state.model_checkpoint_path:
            raise ValueError("it names no checkpoint")
    except (text_format.ParseError, ValueError) as error:
        message = f"the list of checkpoints {path} is damaged: {error}"
        raise errors.DataLossError(None, None, message) from None
    state.model_checkpoint_path = _located(state.model_checkpoint_path, folder)
    paths = state.all_model_checkpoint_paths
    paths[:] = [_located(stored, folder) for stored in paths]
    return state


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """Find the newest checkpoint of a folder.

    Parameters
    ----------
    checkpoint_dir : str or Path
    latest_filename : str, optional
        The name of the list of checkpoints. The default is ``"checkpoint"``.

    Returns
    -------
    str or None
        The prefix to restore from, if there is one.

    Examples
    --------
    >>> print(sn.train.latest_checkpoint("nowhere"))
    None
    """
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    is_there = state is not None and checkpoint_exists(state.model_checkpoint_path)
    return state.model_checkpoint_path if is_there else None


def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """Open a checkpoint, or the newest one of a folder.

    Parameters
    ----------
    ckpt_dir_or_file : str or Path

    Returns
    -------
    object
        A reader, as from `NewCheckpointReader`.

    Examples
    --------
    >>> import tempfile
    >>> weights = sn.Variable([1.0, 2.0], name="weights")
    >>> with sn.Session() as session, tempfile.TemporaryDirectory() as folder:
    ...     session.run(weights.initializer)
    ...     prefix = sn.train.Saver().save(session, f"{folder}/model")
    ...     sn.train.load_checkpoint(folder).has_tensor("weights")
    True
    """
    path = os.fsdecode(ckpt_dir_or_file)
    if not os.path.isdir(path):
        return CheckpointReader(path)
    latest = latest_checkpoint(path)
    if latest is None and not checkpoint_exists(path):
        raise ValueError(f"Couldn't find 'checkpoint' file or checkpoints in the directory {path}")
    return CheckpointReader(latest or path)


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """List the names and shapes in a checkpoint, or in the newest one of a folder.

    Parameters
    ----------
    ckpt_dir_or_file : str or Path

    Returns
    -------
    list of (str, list of int)

    Examples
    --------
    >>> import tempfile
    >>> weights = sn.Variable([1.0, 2.0], name="weights")
    >>> with sn.Session() as session, tempfile.TemporaryDirectory() as folder:
    ...     session.run(weights.initializer)
    ...     prefix = sn.train.Saver().save(session, f"{folder}/model")
    ...     sn.train.list_variables(folder)
    [('weights', [2])]
    """
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Any:
    """Read one tensor from a checkpoint, or from the newest one of a folder.

    Parameters
    ----------
    ckpt_dir_or_file : str or Path
    name : str
        With or without ``":0"``.

    Returns
    -------
    ndarray or scalar

    Examples
    --------
    >>> import tempfile
    >>> weights = sn.Variable([1.0, 2.0], name="weights")
    >>> with sn.Session() as session, tempfile.TemporaryDirectory() as folder:
    ...     session.run(weights.initializer)
    ...     prefix = sn.train.Saver().save(session, f"{folder}/model")
    ...     sn.train.load_variable(prefix, "weights")
    array([1., 2.], dtype=float32)
    """
    reader = load_checkpoint(ckpt_dir_or_file)
    return reader.get_tensor(name if reader.has_tensor(name) else name.removesuffix(":0"))
