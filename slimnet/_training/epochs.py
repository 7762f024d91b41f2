"""An input that runs out."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes
from slimnet._graph.graph import GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import control_dependencies, name_scope
from slimnet._ops import sources
from slimnet._ops.epochs import CheckInRange
from slimnet._variables.variable import Variable


def limit_epochs(tensor: Any, num_epochs: int | None = None, name: str | None = None) -> Tensor:
    """Give a tensor to so many runs, and fail later ones with `errors.OutOfRangeError`.

    The count is a local variable, which `local_variables_initializer` sets to zero.

    Parameters
    ----------
    tensor : Tensor
    num_epochs : int, optional
        None means no limit.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> once = sn.train.limit_epochs(7, num_epochs=1)
    >>> with sn.Session() as session:
    ...     session.run(sn.local_variables_initializer())
    ...     print(session.run(once))
    ...     try:
    ...         session.run(once)
    ...     except sn.errors.OutOfRangeError as error:
    ...         print(error)
    7
    limit_epochs/CheckInRange: Reached limit of 1
    """
    if num_epochs is None:
        return convert_to_tensor(tensor)
    if num_epochs <= 0:
        raise ValueError(f"num_epochs must be > 0 not {num_epochs}.")
    with name_scope(name, "limit_epochs", [tensor]) as scope:
        epochs = Variable(0, False, [GraphKeys.LOCAL_VARIABLES], name="epochs", dtype=dtypes.int64)
        check = CheckInRange.create(epochs < num_epochs, message=f"Reached limit of {num_epochs}")
        with control_dependencies([check, epochs.assign_add(1)]):
            return sources.identity(tensor, scope)
