"""Saving a session's variables to checkpoints, and restoring them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from slimnet._base import errors
from slimnet._base.dtypes import Array
from slimnet._base.unsupported import refuse_given
from slimnet._formats import checkpoint
from slimnet._formats.atomic import PathLike
from slimnet._formats.checkpoint_state import STATE_FILE
from slimnet._graph.operand import Operand
from slimnet._training.checkpoint_writer import CheckpointWriter
from slimnet._training.variable_lists import flat_variables, stored_name
from slimnet._variables.variable import Variable, global_variables


class _Saved:
    """One tensor of a checkpoint: a variable, or the parts of a partitioned one."""

    def __init__(self, name: str, parts: list[Variable]) -> None:
        self.name, self.parts, self.dtype = name, parts, parts[0].dtype
        places = [part._save_slice_info for part in parts]
        if len(parts) > 1 and None in places:
            raise ValueError(f"At least two variables have the same name: {name}")
        self.sizes: list[Any] = places[0].full_shape if places[0] else parts[0].shape.as_list()
        self.regions = [place.region if place else ... for place in places]

    def joined(self, sess: Any) -> Array:
        arrays: list[Array] = [*sess._read_values(part.op.name for part in self.parts).values()]
        if sum(array.size for array in arrays) != math.prod(self.sizes):
            raise ValueError(
                f"{self.name} is partitioned, and all its parts must be saved together"
            )
        if len(arrays) == 1:
            return arrays[0]
        whole = np.empty(self.sizes, self.dtype.numpy)
        for region, array in zip(self.regions, arrays, strict=True):
            whole[region] = array
        return whole

    def split(self, stored: Any) -> dict[str, Array]:
        whole = np.asarray(stored, self.dtype.numpy).reshape(self.sizes)
        return {x.op.name: whole[at] for x, at in zip(self.parts, self.regions, strict=True)}


class _SessionValues(Mapping[str, Array]):
    """Copies each tensor out of a session when it is asked for, so a save needs room for one."""

    def __init__(self, sess: Any, saved: list[_Saved]) -> None:
        self._sess, self._saved = sess, {item.name: item for item in saved}

    def __getitem__(self, name: str) -> Array:
        return self._saved[name].joined(self._sess)

    def __iter__(self) -> Iterator[str]:
        return iter(self._saved)

    def __len__(self) -> int:
        return len(self._saved)


def _variables_in(item: Any) -> list[Variable]:
    variables = flat_variables(item)
    for variable in variables:
        if not isinstance(variable, Variable):
            raise TypeError(f"only variables can be saved, not {variable!r:.80}")
    return variables


def _by_name(var_list: Any) -> list[_Saved]:
    groups: dict[str, list[Variable]] = {}
    if isinstance(var_list, Mapping):
        for name, item in var_list.items():
            if not isinstance(name, str):
                raise TypeError(f"the keys of var_list are names in a checkpoint, not {name!r:.80}")
            groups[name] = _variables_in(item)
    elif isinstance(var_list, Operand):
        raise TypeError(f"var_list must be a list or a dict of variables, not {var_list!r}")
    else:
        for variable in _variables_in(var_list):
            groups.setdefault(stored_name(variable), []).append(variable)
    return [_Saved(name, parts) for name, parts in groups.items() if parts]


class Saver:
    """Saves and restores variables in TensorFlow's checkpoint format. It adds no op to the graph.

    Parameters
    ----------
    var_list : sequence of Variable, or dict from a name in the checkpoint to a Variable, optional
        The default is the global variables.
    reshape : bool
        Restore a tensor of another shape, if it has as many elements.
    max_to_keep : int or None
        How many checkpoints to keep; the oldest goes first. None and 0 keep all.
    keep_checkpoint_every_n_hours : float
        Spare one checkpoint from each period of this length.
    defer_build : bool
        Collect the global variables when `build` is called.
    allow_empty : bool
        With no variables, do nothing instead of raising.
    pad_step_number : bool
        Write the step in a checkpoint's name with eight digits.
    sharded, name, restore_sequentially, save_relative_paths, filename
        Hints that are ignored: there is one shard, and paths are always relative.
    write_version : int
        Must be 2.
    saver_def, builder : None

    Examples
    --------
    >>> import tempfile
    >>> count = sn.Variable(1, name="count")
    >>> saver = sn.train.Saver()
    >>> with sn.Session() as session, tempfile.TemporaryDirectory() as folder:
    ...     count.load(7)
    ...     prefix = saver.save(session, f"{folder}/model", global_step=100)
    ...     session.run(count.initializer)
    ...     saver.restore(session, sn.train.latest_checkpoint(folder))
    ...     print(prefix[-9:], session.run(count))
    model-100 7
    """

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: None = None,
        builder: None = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = 2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        refuse_given("Saver", "it adds no ops to the graph", saver_def=saver_def, builder=builder)
        if write_version != 2:
            raise ValueError(f"only version 2 of checkpoints is written, not {write_version!r}")
        if defer_build and var_list:
            raise ValueError("If `var_list` is provided then build cannot be deferred.")
        self._var_list, self._allow_empty = var_list, allow_empty
        self._reshape, self._step_digits = reshape, 8 if pad_step_number else 1
        self._writer = CheckpointWriter(max_to_keep, keep_checkpoint_every_n_hours)
        self._saved: list[_Saved] | None = None
        if not defer_build:
            self.build()

    def build(self) -> None:
        """Settle which variables are saved. The constructor does, unless `defer_build` is set."""
        if self._saved is None:
            saved = _by_name(global_variables() if self._var_list is None else self._var_list)
            if not saved and not self._allow_empty:
                raise ValueError("No variables to save")
            self._saved = saved

    @property
    def last_checkpoints(self) -> list[str]:
        """The prefixes of the checkpoints that it has kept, oldest first."""
        return list(self._writer.kept)

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[PathLike]) -> None:
        """Count these checkpoints, oldest first, towards `max_to_keep`."""
        self._writer.recover(checkpoint_paths)

    def save(
        self,
        sess: Any,
        save_path: PathLike,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Write a checkpoint, name it in its folder's list, and only then delete old ones.

        Parameters
        ----------
        sess : Session
        save_path : str or Path
            The prefix of the files. Missing folders are made.
        global_step : int, Tensor or Variable, optional
            Goes after the prefix, as in ``model-100``.
        latest_filename : str, optional
            The name of the list. The default is ``"checkpoint"``.
        meta_graph_suffix, write_meta_graph, strip_default_attrs, save_debug_info
            Ignored: no ``.meta`` file is written, and restoring needs none.
        write_state : bool
            Whether to update the list and delete old checkpoints.

        Returns
        -------
        str or None
            The prefix to restore from; None if there are no variables.
        """
        saved, prefix = self._saved_in(sess), os.fsdecode(save_path)
        state_file = latest_filename or STATE_FILE
        if os.path.dirname(state_file):
            raise ValueError("'latest_filename' must not contain path components")
        if global_step is not None:
            step = sess.run(global_step) if isinstance(global_step, Operand | str) else global_step
            prefix += f"-{int(step):0{self._step_digits}}"
        elif os.path.basename(prefix) == state_file:
            raise ValueError(f"'latest_filename' collides with 'save_path': {prefix}")
        if not saved:
            return None
        # The lock keeps another thread's step from falling between two variables.
        with sess._lock:
            values = _SessionValues(sess, saved)
            return self._writer.save(values, prefix, state_file if write_state else None)

    def restore(self, sess: Any, save_path: PathLike | None) -> None:
        """Give the variables their values from a checkpoint: all of them, or on an error none.

        Parameters
        ----------
        sess : Session
        save_path : str or Path
            A prefix, as from `save` or `latest_checkpoint`.

        Raises
        ------
        ValueError
            If there is no such checkpoint.
        errors.NotFoundError
            If it lacks a variable.
        errors.InvalidArgumentError
            If a type or a shape differs.
        errors.DataLossError
            If a file is cut short or altered.
        """
        saved = self._saved_in(sess)
        if not saved:
            return
        if save_path is None:
            raise ValueError("Can't load save_path when it is None.")
        prefix = os.fsdecode(save_path)
        if not checkpoint.checkpoint_exists(prefix):
            cause = checkpoint.why_absent(prefix)
            raise ValueError(f"The passed save_path is not a valid checkpoint: {prefix} ({cause})")
        reader = checkpoint.CheckpointReader(prefix)
        values: dict[str, Array] = {}
        for item, key in zip(saved, self._keys(saved, reader), strict=True):
            values |= item.split(reader.get_tensor(key))
        sess._write_values(values)

    def _keys(self, saved: list[_Saved], reader: checkpoint.CheckpointReader) -> list[str]:
        """Find each variable in a checkpoint, and check that it fits, before any is read."""
        keys = {item: key for item in saved if (key := reader.key_of(item.name)) is not None}
        if missing := [item.name for item in saved if item not in keys]:
            others = f"; nor are {', '.join(missing[1:]):.400}" if missing[1:] else ""
            message = f"Key {missing[0]} not found in checkpoint {reader.prefix}{others}"
            raise errors.NotFoundError(None, None, message)
        sizes, types = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        for item, key in keys.items():
            can_reshape = self._reshape and math.prod(sizes[key]) == math.prod(item.sizes)
            if types[key] is not item.dtype or not (sizes[key] == item.sizes or can_reshape):
                message = (
                    f"{item.name} is {item.dtype.name} {item.sizes}, but the checkpoint "
                    f"{reader.prefix} has {getattr(types[key], 'name', types[key])} {sizes[key]}"
                )
                raise errors.InvalidArgumentError(None, item.parts[0].op, message)
        return list(keys.values())

    def _saved_in(self, sess: Any) -> list[_Saved]:
        if self._saved is None:
            raise RuntimeError("`build()` should be called before use if defer_build==True")
        if not hasattr(sess, "_read_values"):
            raise TypeError(f"'sess' must be a Session, not {sess!r:.80}")
        for item in self._saved:
            if item.parts[0].graph is not sess.graph:
                raise ValueError(f"the variable {item.name} is not in this session's graph")
        return self._saved
