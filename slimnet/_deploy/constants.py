"""The constants of a frozen graph, which may know whether training made them.

A file holds weights and other numbers alike. So that a model which we wrote comes back with the
same parameters, each of its constants names the trainable variable that it is made from, or says
that there is none.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from slimnet._base.dtypes import DType
from slimnet._graph.operation import Tensor
from slimnet._ops import sources

VARIABLE_ATTR = "_slimnet_variable"
FIXED = ""
"""Stands for the variable of a constant that is known not to be trained."""

_MARKED = re.compile(r"(.+)\.(trained|fixed)(?:_\d+)?", re.DOTALL)


def constant(value: Any, dtype: DType, name: str, variable: str | None = None) -> Tensor:
    """Add a constant that shares the memory of `value` where it can."""
    mark = {} if variable is None or not dtype.is_floating else {VARIABLE_ATTR: variable}
    return sources.Const.apply(name=name, value=np.asarray(value, dtype.numpy), dtype=dtype, **mark)


def variable_of(tensor: Tensor) -> str | None:
    """Return the trainable variable that a constant is made from, `FIXED`, or None if unknown."""
    return tensor.op.attrs.get(VARIABLE_ATTR)


def variable_among(tensors: Iterable[Tensor]) -> str | None:
    """Return `variable_of` for what is computed from these constants."""
    names = [variable_of(x) for x in tensors if x.dtype.is_floating]
    return next(filter(None, names), None if None in names else FIXED)


def valid_name(text: str) -> str:
    """Return the nearest thing to a name from a file that an op can be called."""
    return re.sub(r"[^A-Za-z0-9_./-]", "_", text)[:200].strip("/-") or "unnamed"


def marked_name(name: str, variable: str | None) -> str:
    """Return what a constant is called in a format that has only names to tell this by."""
    name = re.sub(r"/scaled(_\d+)?$", "", name)
    return name if variable is None else f"{variable}.trained" if variable else f"{name}.fixed"


def unmarked_name(text: str) -> tuple[str, str | None]:
    """Undo `marked_name`, to which a writer may have added a number."""
    match = _MARKED.fullmatch(text[-500:])
    if match is None:
        return text, None
    return match[1], valid_name(match[1]) if match[2] == "trained" else FIXED


def is_uniform(value: Any) -> bool:
    """Tell whether all the elements are equal, as in a bias or a scale before training."""
    return bool(value.size == 0 or value.min() == value.max())
