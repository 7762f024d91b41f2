"""Slim's ways to start variables from arrays or from a checkpoint."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._formats.atomic import PathLike
from slimnet._formats.checkpoint_state import load_checkpoint
from slimnet._graph.operation import Operation, Tensor
from slimnet._layers.variables import get_variable_full_name, get_variables
from slimnet._ops import sources
from slimnet._training.saver import Saver
from slimnet._variables.variable import Variable

_LOGGER = logging.getLogger("slimnet")

Assignment = tuple[Operation, dict[Tensor, Array]]


def _assignment(values: Mapping[Variable, Array]) -> Assignment:
    # Feeding the values keeps them out of the graph, and so out of every file that holds it.
    feeds, writes = {}, []
    for variable, value in values.items():
        with variable.graph.as_default():
            source = sources.placeholder(
                variable.dtype, variable.shape, f"placeholder/{variable.op.name}"
            )
        feeds[source] = value
        writes.append(variable.assign(source))
    return sources.group(*writes), feeds


def assign_from_values(var_names_to_values: Mapping[str, Any]) -> Assignment:
    """Create an op that sets variables, and the feeds to run it with.

    Parameters
    ----------
    var_names_to_values : dict
        From a variable's name, or a start that only one name has, to an array of as many elements.

    Returns
    -------
    op : Operation
    feed_dict : dict

    Examples
    --------
    >>> weights = sn.get_variable("weights", [2])
    >>> with sn.Session() as session:
    ...     session.run(*sn.slim.assign_from_values({"weights": [1.0, 2.0]}))
    ...     session.run(weights)
    array([1., 2.], dtype=float32)
    """
    by_name = {variable.op.name: variable for variable in get_variables()}
    values = {}
    for name, value in var_names_to_values.items():
        found = [by_name[name]] if name in by_name else get_variables(name)
        if len(found) != 1:
            problem = "doesn't uniquely identify a variable" if found else "wasn't found"
            raise ValueError(f"Variable {name} {problem}")
        if np.size(value) != found[0].shape.num_elements():
            raise ValueError(f"{found[0]!r} cannot take a value of the shape {np.shape(value)}")
        values[found[0]] = np.array(value).reshape(found[0].shape.sizes)  # type: ignore[arg-type]
    return _assignment(values)


def assign_from_values_fn(var_names_to_values: Mapping[str, Any]) -> Callable[[Any], None]:
    """Return a function of a session that runs `assign_from_values`; it suits ``init_fn``.

    Examples
    --------
    >>> weights = sn.get_variable("weights", [2])
    >>> with sn.Session() as session:
    ...     sn.slim.assign_from_values_fn({"weights": [1.0, 2.0]})(session)
    ...     session.run(weights)
    array([1., 2.], dtype=float32)
    """
    op, feeds = assign_from_values(var_names_to_values)

    def assign(session: Any) -> None:
        session.run(op, feeds)

    return assign


def _parts(items: Any) -> list[Variable]:
    if isinstance(items, Variable):
        return [items]
    if not isinstance(items, Iterable) or isinstance(items, str | Tensor):
        raise TypeError(f"only variables can be restored, not {items!r:.80}")
    return [part for item in items for part in _parts(item)]


def _by_stored_name(var_list: Any) -> dict[str, list[Variable]]:
    if isinstance(var_list, Mapping):
        return {name: _parts(item) for name, item in var_list.items()}
    groups: dict[str, list[Variable]] = {}
    for variable in _parts(var_list):
        groups.setdefault(get_variable_full_name(variable), []).append(variable)
    return groups


def _available(groups: dict[str, list[Variable]], reader: Any) -> dict[str, list[Variable]]:
    found = {name: parts for name, parts in groups.items() if reader.key_of(name) is not None}
    if missing := [name for name in groups if name not in found]:
        _LOGGER.warning("the checkpoint %s lacks %s", reader.prefix, ", ".join(missing))
    return found


def assign_from_checkpoint(
    model_path: PathLike, var_list: Any, ignore_missing_vars: bool = False
) -> Assignment:
    """Read a checkpoint now, and return an op and feeds that give variables its values.

    Parameters
    ----------
    model_path : str or Path
        The checkpoint's prefix.
    var_list : list of Variable, or dict from a name in the checkpoint to a Variable
    ignore_missing_vars : bool
        Whether to log a warning for those that it lacks, in place of raising ValueError.

    Returns
    -------
    op : Operation
    feed_dict : dict

    Examples
    --------
    >>> import tempfile
    >>> old, new = sn.Variable(7, name="old"), sn.Variable(0, name="new")
    >>> with sn.Session() as session, tempfile.TemporaryDirectory() as folder:
    ...     session.run(old.initializer)
    ...     path = sn.train.Saver([old]).save(session, f"{folder}/model")
    ...     session.run(*sn.slim.assign_from_checkpoint(path, {"old": new}))
    ...     print(session.run(new))
    7
    """
    reader, groups = load_checkpoint(model_path), _by_stored_name(var_list)
    values = {}
    for name, parts in (_available(groups, reader) if ignore_missing_vars else groups).items():
        key = reader.key_of(name)
        if key is None:
            raise ValueError(f"Checkpoint is missing variable [{name}]: {reader.prefix}")
        stored = np.asarray(reader.get_tensor(key))
        for variable in parts:
            place = variable._save_slice_info
            sizes = place.full_shape if place else variable.shape.as_list()
            if list(stored.shape) != sizes or not np.can_cast(
                stored.dtype, variable.dtype.numpy, "same_kind"
            ):
                raise ValueError(
                    f"Total size of new array must be unchanged for {name}: the variable is "
                    f"{variable.dtype.name} {sizes}, but the checkpoint {reader.prefix} has "
                    f"{stored.dtype.name} {list(stored.shape)}"
                )
            values[variable] = stored[place.region] if place else stored
    return _assignment(values)


def assign_from_checkpoint_fn(
    model_path: PathLike,
    var_list: Any,
    ignore_missing_vars: bool = False,
    reshape_variables: bool = False,
) -> Callable[[Any], None] | None:
    """Return a function of a session that restores variables; it suits ``init_fn``.

    Parameters
    ----------
    model_path, var_list, ignore_missing_vars
        As for `assign_from_checkpoint`. The errors are those of `train.Saver.restore`.
    reshape_variables : bool
        Whether to accept a tensor of another shape that has as many elements.

    Returns
    -------
    function or None
        None if all of the variables are missing and ignored.

    Examples
    --------
    >>> import tempfile
    >>> old, new = sn.Variable(7, name="old"), sn.Variable(0, name="new")
    >>> with sn.Session() as session, tempfile.TemporaryDirectory() as folder:
    ...     session.run(old.initializer)
    ...     path = sn.train.Saver([old]).save(session, f"{folder}/model")
    ...     sn.slim.assign_from_checkpoint_fn(path, {"old": new})(session)
    ...     print(session.run(new))
    7
    """
    groups = _by_stored_name(var_list)
    if not groups:
        raise ValueError("var_list cannot be empty")
    if ignore_missing_vars:
        groups = _available(groups, load_checkpoint(model_path))
    if not groups:
        return None
    saver = Saver(groups, reshape=reshape_variables)
    return lambda session: saver.restore(session, model_path)
