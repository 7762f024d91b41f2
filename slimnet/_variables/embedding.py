"""Looking up the rows of a table, which may be kept in parts."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import arithmetic, joining, logic, reductions, shaping, slicing, sources, unary
from slimnet._variables.partitioned import PartitionedVariable


def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Tensor:
    """Take the row of a table for each of `ids`.

    Parameters
    ----------
    params : Tensor, partitioned variable, or list of Tensor
        The table, or its parts along the first axis. The gradient of each is `IndexedSlices`.
    ids : Tensor
        Integers of any shape.
    partition_strategy : {"mod", "div"}
        Which part has an id. With "mod" they are dealt out in turn, so that the first of two parts
        has 0, 2, 4 and so on. With "div" each part has a run of them, in the order of the whole.
    name : str, optional
    validate_indices
        A hint that is ignored: an id out of range always fails the run.
    max_norm : float, optional
        A row of the result that is longer is scaled to this Euclidean norm.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> parts = [sn.constant([0, 1, 2]), sn.constant([3, 4, 5])]
    >>> sn.Session().run(sn.nn.embedding_lookup(parts, [0, 1, 2, 3]))
    array([0, 3, 1, 4], dtype=int32)
    >>> sn.Session().run(sn.nn.embedding_lookup(parts, [0, 1, 2, 3], "div"))
    array([0, 1, 2, 3], dtype=int32)
    """
    if partition_strategy not in ("mod", "div"):
        raise ValueError(f"partition_strategy is 'mod' or 'div', not {partition_strategy!r}")
    parts = list(params) if isinstance(params, list | tuple | PartitionedVariable) else [params]
    if not parts:
        raise ValueError("embedding_lookup needs a table, but params is empty")
    with name_scope(name, "embedding_lookup", [*parts, ids]) as scope:
        table = parts[0]
        if len(parts) > 1:
            # A plan reads the rows from the parts, and never joins them.
            table = joining.concat(parts, 0)
            ids = _places(ids, [_length(part) for part in table.op.inputs[:-1]], partition_strategy)
        if max_norm is None:
            return slicing.gather(table, ids, name=scope)
        ids = convert_to_tensor(ids, name="ids")
        return _within_norm(slicing.gather(table, ids), shaping.rank(ids), max_norm, scope)


def _length(part: Tensor) -> Any:
    length = part.sizes[0] if part.sizes else None
    return shaping.shape(part, out_type=dtypes.int64)[0] if length is None else length


def _places(ids: Any, lengths: list[Any], strategy: str) -> Any:
    """Return where each id's row is among those of all the parts."""
    n_parts, (*starts, n_rows) = len(lengths), accumulate(lengths, initial=0)
    fewest, n_longer = n_rows // n_parts, n_rows % n_parts
    # A partitioner gives the first parts one row more. Then every id below `n_rows` has a row.
    is_even = isinstance(n_rows, int) and all(
        length == fewest + (index < n_longer) for index, length in enumerate(lengths)
    )
    if is_even and strategy == "div":
        return ids
    ids = convert_to_tensor(ids, name="ids")
    if not ids.dtype.is_integer:
        raise TypeError(f"embedding_lookup takes integer ids, not {ids!r}")
    ids = logic.cast(ids, dtypes.int32 if is_even and ids.dtype is dtypes.int32 else dtypes.int64)
    if strategy == "mod":
        part, row = ids % n_parts, ids // n_parts
    else:
        among_shorter = (ids - n_longer) // arithmetic.maximum(logic.cast(fewest, ids.dtype), 1)
        part = arithmetic.maximum(ids // (fewest + 1), among_shorter)
        row = ids - part * fewest - arithmetic.minimum(part, n_longer)
    nearest = part if strategy == "mod" else arithmetic.clip_by_value(part, 0, n_parts - 1)
    start, length = (
        slicing.gather(convert_to_tensor(x, ids.dtype), nearest) for x in (starts, lengths)
    )
    # An id that has no row must be out of range, and if it was, the same for the message's sake.
    invalid = ids if is_even else logic.where_v2(ids < n_rows, arithmetic.minimum(ids, -1), ids)
    return logic.where_v2((ids >= 0) & (part < n_parts) & (row < length), start + row, invalid)


def _within_norm(rows: Tensor, n_outer: Tensor, max_norm: Any, name: str) -> Tensor:
    if isinstance(max_norm, Operand):
        limit = arithmetic.minimum(logic.cast(max_norm, rows.dtype), rows.dtype.max)
    elif max_norm >= 0:
        limit = convert_to_tensor(min(max_norm, rows.dtype.max), rows.dtype)
    else:
        raise ValueError(f"max_norm must be zero or more, not {max_norm}")
    axes = sources.arange(n_outer, shaping.rank(rows))
    squares = reductions.reduce_sum(unary.square(rows), axes, keepdims=True)
    # The root has no slope at a row of zeros.
    norms = unary.sqrt(arithmetic.maximum(squares, np.finfo(rows.dtype.numpy).tiny))
    clipped = arithmetic.multiply(rows, limit / arithmetic.maximum(norms, limit), name)
    clipped.set_shape(rows.shape)
    return clipped
