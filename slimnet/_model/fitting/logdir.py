"""A run's ``logdir``: a checkpoint to resume from, and events for TensorBoard, after each epoch."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._formats.atomic import PathLike
from slimnet._formats.checkpoint import CheckpointReader
from slimnet._formats.checkpoint_state import latest_checkpoint
from slimnet._graph.graph import Graph
from slimnet._model.fitting.replicas import Replicas
from slimnet._model.fitting.run import Figures, Hook, Run
from slimnet._model.history import History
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
        What the recipe and the hooks keep.
    """

    identity: dict[str, Any]
    start: dict[str, Any]
    n_taken: int
    history: dict[str, list[float]]
    values: dict[str, Array]
    arrays: dict[str, Array]


class LogDir(Hook):
    """Reads and writes one folder. Unless `resume`, no run may have used it.

    Only the first process touches the folder, so the others need not be able to see it.
    """

    def __init__(
        self, logdir: PathLike, resume: bool, replicas: Replicas, identity: dict[str, Any]
    ) -> None:
        self._folder, self._replicas, self._identity = Path(logdir), replicas, identity
        self._events: FileWriter | None = None
        self._checkpoints = CheckpointWriter(max_to_keep=2)
        self.position = replicas.once(lambda: self._opened(resume))

    def _opened(self, resume: bool) -> Position | None:
        self._folder.mkdir(parents=True, exist_ok=True)
        names = os.listdir(self._folder)
        if not resume and any(name == "checkpoint" or ".tfevents." in name for name in names):
            raise ValueError(
                f"the logdir {self._folder} holds an earlier run; pass resume=True to go on with "
                "it, or choose another folder"
            )
        if not os.access(self._folder, os.W_OK):
            raise PermissionError(f"the logdir {self._folder} cannot be written to")
        self._checkpoints.resume(self._folder / _STEM)
        return self._position()

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"cannot resume from {self._folder}: {cause}")

    def _position(self) -> Position | None:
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
        for name, value in self._identity.items():
            # The first release noted nothing of the data.
            theirs = notes["identity"].get(name, value if name == "data" else None)
            if name == "data" and (
                odd := [x for x in value if theirs.get(x, value[x]) != value[x]]
            ):
                raise self._refusal(f"the data differs from that run's, in its {odd[0]}")
            if name != "data" and theirs != value:
                raise self._refusal(f"that run's {name} was {theirs}, and this one's is {value}")
        arrays = {
            name[len(_OWN) :]: stored.pop(name) for name in list(stored) if name.startswith(_OWN)
        }
        return Position(**notes, values=stored, arrays=arrays)

    def take_over(self, run: Run) -> None:
        """Bring a new run to where the folder's stands, or raise ValueError if it is another."""
        position = self.position
        assert position is not None
        run.history = History(position.history)
        if (n_epochs := len(run.history["loss"])) > run.options.epochs:
            raise self._refusal(f"it has run {n_epochs} epochs already, and `epochs` is the total")
        run.n_taken = n_epochs * len(run.sizes)
        for hook in run.hooks:
            hook.restore(run, position.arrays)
        for name, value in run.state.values.items():
            theirs = position.values.get(name)
            if theirs is None or (theirs.shape, theirs.dtype) != (value.shape, value.dtype):
                raise self._refusal(
                    f"its network has no {value.dtype} {name} of shape {value.shape}"
                )
        run.state = run.state.with_values({x: position.values[x] for x in run.state.values})
        own = {x: value for x, value in position.values.items() if x not in run.state.values}
        run.start_step()
        ours = run.step.own_values()
        if not any(name.startswith("recipe/") for name in position.arrays) and run.recipe.units:
            # The first release moved trained weights in other units, in which its slots are.
            return
        if different := sorted(own.keys() ^ ours.keys()):
            raise self._refusal(
                f"its network, `optimizer` or `freeze` differs: only one run has {different[0]}"
            )
        run.start_step(own)

    def after_epoch(self, run: Run, figures: Figures) -> None:
        first, arrays = run.first, run.recipe.arrays()
        for hook in run.hooks:
            arrays |= hook.arrays()
        position = Position(
            identity=self._identity,
            start={"seed": first.seed, "n_steps": first.n_steps, "is_trained": first.is_trained},
            n_taken=run.n_taken,
            history=run.history,
            values={**run.settled().values, **run.step.own_values()},
            arrays=arrays,
        )
        self._replicas.once(lambda: self._record(position, figures, run.step.network.graph))

    def _record(self, position: Position, figures: Figures, graph: Graph) -> None:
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
