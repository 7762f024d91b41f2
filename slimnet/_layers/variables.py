"""Slim's functions that create variables and find them again."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from slimnet._base import dtypes
from slimnet._graph.graph import GraphKeys
from slimnet._graph.scopes import get_collection, get_default_graph
from slimnet._layers.arg_scope import add_arg_scope
from slimnet._variables.replication import VariableAggregation, VariableSynchronization
from slimnet._variables.scope import VariableScope, get_variable
from slimnet._variables.variable import Variable, listed

Scope = str | VariableScope | None


@add_arg_scope
def variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    collections: Iterable[str] | None = None,
    caching_device: Any = None,
    device: str | None = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    use_resource: bool | None = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """Call `get_variable` on a device, with defaults from `arg_scope`.

    Examples
    --------
    >>> with sn.slim.arg_scope([sn.slim.variable], dtype=sn.float64):
    ...     sn.slim.variable("weights", [2])
    <Variable 'weights:0' shape=(2,) dtype=float64>
    """
    with get_default_graph().device(device) if device else nullcontext():
        return get_variable(
            name, shape, dtype, initializer, regularizer, trainable, collections,
            partitioner=partitioner, custom_getter=custom_getter, synchronization=synchronization,
            aggregation=aggregation,
        )  # fmt: skip


@add_arg_scope
def model_variable(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    collections: Iterable[str] | None = None,
    caching_device: Any = None,
    device: str | None = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    use_resource: bool | None = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """Call `variable`, and count the result among the model's variables, as the layers do.

    Examples
    --------
    >>> weights = sn.slim.model_variable("weights", [2])
    >>> sn.slim.get_model_variables() == [weights]
    True
    """
    return variable(
        name, shape=shape, dtype=dtype, initializer=initializer, regularizer=regularizer,
        trainable=trainable,
        collections=[*listed(collections), GraphKeys.GLOBAL_VARIABLES, GraphKeys.MODEL_VARIABLES],
        device=device, partitioner=partitioner, custom_getter=custom_getter,
        synchronization=synchronization, aggregation=aggregation,
    )  # fmt: skip


def local_variable(
    initial_value: Any,
    validate_shape: bool = True,
    name: str | None = None,
    use_resource: bool | None = None,
) -> Variable:
    """Create a variable that is neither trained nor saved.

    Examples
    --------
    >>> count = sn.slim.local_variable(0)
    >>> sn.local_variables() == [count], sn.global_variables()
    (True, [])
    """
    return Variable(initial_value, False, [GraphKeys.LOCAL_VARIABLES], validate_shape, name=name)


def global_variable(
    initial_value: Any,
    validate_shape: bool = True,
    name: str | None = None,
    use_resource: bool | None = None,
) -> Variable:
    """Create a variable that is saved but not trained.

    Examples
    --------
    >>> count = sn.slim.global_variable(0)
    >>> sn.global_variables() == [count], sn.trainable_variables()
    (True, [])
    """
    return Variable(initial_value, False, None, validate_shape, name=name)


def add_model_variable(var: Variable) -> None:
    """Count a variable among the model's, unless it is there already.

    Examples
    --------
    >>> sn.slim.add_model_variable(sn.Variable(1.0))
    >>> len(sn.slim.get_model_variables())
    1
    """
    if var not in var.graph.get_collection_ref(GraphKeys.MODEL_VARIABLES):
        var.graph.add_to_collection(GraphKeys.MODEL_VARIABLES, var)


def get_variables(
    scope: Scope = None, suffix: str | None = None, collection: str = GraphKeys.GLOBAL_VARIABLES
) -> list[Variable]:
    """Return the variables of a collection whose names start and end as asked.

    Parameters
    ----------
    scope : str or VariableScope, optional
        A regular expression for the start of a name: ``"conv1"`` also finds ``conv10/weights``.
    suffix : str, optional
        A regular expression for its end.
    collection : str

    Examples
    --------
    >>> y = sn.slim.fully_connected(sn.ones([1, 3]), 2, scope="dense")
    >>> sn.slim.get_variables("dense", "biases")
    [<Variable 'dense/biases:0' shape=(2,) dtype=float32>]
    """
    pattern = scope.name if isinstance(scope, VariableScope) else scope
    if suffix is not None:
        pattern = f"{pattern or ''}.*{suffix}{'' if ':' in suffix else ':'}"
    return get_collection(collection, pattern)


def get_model_variables(scope: Scope = None, suffix: str | None = None) -> list[Variable]:
    """Call `get_variables` on the model's variables.

    Examples
    --------
    >>> y = sn.slim.batch_norm(sn.ones([2, 3]))
    >>> [v.op.name for v in sn.slim.get_model_variables()]
    ['BatchNorm/beta', 'BatchNorm/moving_mean', 'BatchNorm/moving_variance']
    """
    return get_variables(scope, suffix, GraphKeys.MODEL_VARIABLES)


def get_local_variables(scope: Scope = None, suffix: str | None = None) -> list[Variable]:
    """Call `get_variables` on the local variables.

    Examples
    --------
    >>> [sn.slim.local_variable(0)] == sn.slim.get_local_variables()
    True
    """
    return get_variables(scope, suffix, GraphKeys.LOCAL_VARIABLES)


def get_trainable_variables(scope: Scope = None, suffix: str | None = None) -> list[Variable]:
    """Call `get_variables` on the trainable variables.

    Examples
    --------
    >>> y = sn.slim.batch_norm(sn.ones([2, 3]))
    >>> [v.op.name for v in sn.slim.get_trainable_variables()]
    ['BatchNorm/beta']
    """
    return get_variables(scope, suffix, GraphKeys.TRAINABLE_VARIABLES)


def get_variables_by_suffix(suffix: str, scope: Scope = None) -> list[Variable]:
    """Return the variables whose names end with `suffix`.

    Examples
    --------
    >>> [sn.Variable(0, name="moving_mean")] == sn.slim.get_variables_by_suffix("mean")
    True
    """
    return get_variables(scope, suffix)


def get_variables_by_name(given_name: str, scope: Scope = None) -> list[Variable]:
    """Return the variables that were given this name, in whichever scope.

    Examples
    --------
    >>> y = sn.slim.stack(sn.ones([1, 3]), sn.slim.fully_connected, [4, 2], scope="fc")
    >>> [v.op.name for v in sn.slim.get_variables_by_name("weights")]
    ['fc/fc_1/weights', 'fc/fc_2/weights']
    """
    return get_variables(scope, f"(^|/){given_name}:")


def get_unique_variable(var_op_name: str) -> Variable:
    """Return the variable of this full name; raise ValueError if there is none.

    Examples
    --------
    >>> sn.Variable(0, name="count") is sn.slim.get_unique_variable("count")
    True
    """
    found = get_variables(re.escape(var_op_name) + ":")
    if not found:
        raise ValueError(f"Couldn't find variable {var_op_name}")
    return found[0]


def get_variables_to_restore(
    include: Sequence[Scope] | None = None, exclude: Sequence[Scope] | None = None
) -> list[Variable]:
    """Return the variables under the scopes `include`, or all, less those under `exclude`.

    Examples
    --------
    >>> body, head = sn.Variable(0, name="body"), sn.Variable(0, name="head")
    >>> sn.slim.get_variables_to_restore(exclude=["head"]) == [body]
    True
    """
    for name, scopes in (("include", include), ("exclude", exclude)):
        if not isinstance(scopes, list | tuple | None):
            raise TypeError(f"{name} is provided but is not a list or a tuple.")
    unwanted = {found for scope in exclude or () for found in get_variables(scope)}
    scopes = [None] if include is None else include
    wanted = dict.fromkeys(found for scope in scopes for found in get_variables(scope))
    return [found for found in wanted if found not in unwanted]


def get_variable_full_name(var: Variable) -> str:
    """Return a variable's name in checkpoints, which for a part is the name of the whole.

    Examples
    --------
    >>> first, _ = sn.get_variable("w", [4], partitioner=sn.fixed_size_partitioner(2))
    >>> first.op.name, sn.slim.get_variable_full_name(first)
    ('w/part_0', 'w')
    """
    return var._save_slice_info.full_name if var._save_slice_info else var.op.name


def filter_variables(
    var_list: Iterable[Variable],
    include_patterns: Sequence[str] | None = None,
    exclude_patterns: Sequence[str] | None = None,
    reg_search: bool = True,
) -> list[Variable]:
    """Keep the variables whose names match an included pattern and no excluded one.

    Parameters
    ----------
    var_list : list of Variable
    include_patterns, exclude_patterns : list of str, optional
        Regular expressions. By default all is included and nothing excluded.
    reg_search : bool
        Whether a pattern may match anywhere in a name, or only at its start.

    Examples
    --------
    >>> y = sn.slim.fully_connected(sn.ones([1, 3]), 2, scope="dense")
    >>> sn.slim.filter_variables(sn.global_variables(), ["dense"], ["biases"])
    [<Variable 'dense/weights:0' shape=(3, 2) dtype=float32>]
    """
    find = re.search if reg_search else re.match
    included = [""] if include_patterns is None else listed(include_patterns)
    return [
        var
        for var in var_list
        if any(find(pattern, var.name) for pattern in included)
        and not any(find(pattern, var.name) for pattern in listed(exclude_patterns))
    ]
