"""A run's ``logdir``: a checkpoint to resume from, and events for TensorBoard, after each epoch."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._formats.atomic import PathLike
from slimnet._formats.checkpoint import CheckpointReader
from slimnet._formats.checkpoint_state import latest_checkpoint
from slimnet._graph.graph import Graph
from slimnet._training.checkpoint_writer import CheckpointWriter
from slimnet._training.summary_writer import FileWriter

_STEM = "model.ckpt"
# What is not a variable goes under this prefix, which no scope of a user's is likely to be.
_OWN = ".run/"
_NOTES = _OWN + "notes"


class Position(NamedTuple):
    """Where a run stands between two epochs.

    Attributes
    ----------
    identity : dict
        What a call must share with this run to resume it.
    start : dict
        The fields of the `State` that the run began with, from which its random draws follow.
    values : dict
        The variables of the network and of the optimizer.
    arrays : dict
        The state of a shrink schedule.
    """

    identity: dict[str, Any]
    start: dict[str, Any]
    n_taken: int
    history: dict[str, list[float]]
    values: dict[str, Array]
    arrays: dict[str, Array]


class LogDir:
    """Reads and writes one folder. Unless `resume`, no run may have used it."""

    def __init__(self, logdir: PathLike, resume: bool) -> None:
        self._folder = Path(logdir)
        self._folder.mkdir(parents=True, exist_ok=True)
        names = os.listdir(self._folder)
        if not resume and any(name == "checkpoint" or ".tfevents." in name for name in names):
            raise ValueError(
                f"the logdir {self._folder} holds an earlier run; pass resume=True to go on with "
                "it, or choose another folder"
            )
        self._checkpoints = CheckpointWriter(max_to_keep=2)
        self._checkpoints.resume(self._folder / _STEM)
        self._events: FileWriter | None = None

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"cannot resume from {self._folder}: {cause}")

    def resumed(self, identity: Mapping[str, Any]) -> Position | None:
        """Return where the folder's run stands, or None if it has not ended an epoch."""
        prefix = latest_checkpoint(self._folder)
        if prefix is None:
            if (self._folder / "checkpoint").exists():
                raise self._refusal("the checkpoint that its file `checkpoint` names is missing")
            return None
        reader = CheckpointReader(prefix)
        if not reader.has_tensor(_NOTES):
            raise self._refusal("its checkpoint was not written by `fit` or `shrink`")
        stored = {
            name: np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_shape_map()
        }
        notes = json.loads(stored.pop(_NOTES).tobytes())
        for name, value in identity.items():
            if (theirs := notes["identity"].get(name)) != value:
                raise self._refusal(f"that run's {name} was {theirs}, and this one's is {value}")
        arrays = {
            name[len(_OWN) :]: stored.pop(name) for name in list(stored) if name.startswith(_OWN)
        }
        return Position(**notes, values=stored, arrays=arrays)

    def check_fits(self, position: Position, values: Mapping[str, Array], n_steps: int) -> None:
        """Raise ValueError unless a position is that of this network, within so many steps."""
        for name, value in values.items():
            theirs = position.values.get(name)
            if theirs is None or (theirs.shape, theirs.dtype) != (value.shape, value.dtype):
                raise self._refusal(
                    f"its network has no {value.dtype} {name} of shape {value.shape}"
                )
        if position.n_taken > n_steps:
            n_epochs = len(position.history["loss"])
            raise self._refusal(f"it has run {n_epochs} epochs already, and `epochs` is the total")

    def check_optimizer(self, theirs: Iterable[str], ours: Iterable[str]) -> None:
        """Raise ValueError unless two runs have the same slots and counters."""
        if different := sorted(set(theirs) ^ set(ours)):
            raise self._refusal(
                f"its network, `optimizer` or `freeze` differs: only one run has {different[0]}"
            )

    def record(self, position: Position, figures: Mapping[str, float], graph: Graph) -> None:
        """Write an epoch's figures and its checkpoint."""
        if self._events is None:
            self._events = FileWriter(self._folder, graph)
            # TensorBoard then drops the figures of an epoch whose checkpoint a kill prevented.
            self._events._mark_start(position.n_taken)
        self._events._add_scalars(figures, position.n_taken)
        self._events.flush()
        notes = position._asdict()
        values, arrays = notes.pop("values"), notes.pop("arrays")
        stored = values | {_OWN + name: array for name, array in arrays.items()}
        stored[_NOTES] = np.frombuffer(json.dumps(notes).encode(), np.uint8)
        self._checkpoints.save(stored, self._folder / f"{_STEM}-{position.n_taken}")

    def close(self) -> None:
        """Close the event file."""
        if self._events is not None:
            self._events.close()
