"""What layers share: named outputs, and the reading of sizes and flags."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from slimnet._base.shapes import TensorShape
from slimnet._graph import op_def
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import get_default_graph
from slimnet._ops.control import cond


def append_tensor_alias(tensor: Tensor, alias: str) -> Tensor:
    """Give a tensor one more name, for `convert_collection_to_dict`, and return it.

    Examples
    --------
    >>> sn.slim.utils.get_tensor_aliases(sn.slim.utils.append_tensor_alias(sn.ones([1]), "one"))
    ['one']
    """
    vars(tensor).setdefault("aliases", []).append(alias.removesuffix("/"))
    return tensor


def get_tensor_aliases(tensor: Tensor) -> list[str]:
    """Return the aliases of a tensor, or else its own name.

    Examples
    --------
    >>> sn.slim.utils.get_tensor_aliases(sn.constant(1.0, name="one"))
    ['one']
    """
    return list(getattr(tensor, "aliases", [tensor.name.removesuffix(":0")]))


def gather_tensors_aliases(tensors: Iterable[Tensor]) -> list[str]:
    """Return the aliases of several tensors in one list.

    Examples
    --------
    >>> sn.slim.utils.gather_tensors_aliases([sn.constant(1.0, name="one")])
    ['one']
    """
    return [alias for tensor in tensors for alias in get_tensor_aliases(tensor)]


def collect_named_outputs(collections: Any, alias: str, outputs: Tensor) -> Tensor:
    """Add a tensor to collections, if any are given, under an alias; and return it.

    Examples
    --------
    >>> y = sn.slim.utils.collect_named_outputs("ends", "block1", sn.ones([1]))
    >>> list(sn.slim.utils.convert_collection_to_dict("ends"))
    ['block1']
    """
    if collections:
        outputs.graph.add_to_collections(collections, append_tensor_alias(outputs, alias))
    return outputs


def convert_collection_to_dict(
    collection: str, clear_collection: bool = False
) -> dict[str, Tensor]:
    """Return the tensors of a collection by their aliases, and empty it if asked to.

    Examples
    --------
    >>> y = sn.slim.conv2d(sn.ones([1, 4, 4, 1]), 2, 3, outputs_collections="ends", scope="conv1")
    >>> sn.slim.utils.convert_collection_to_dict("ends")
    {'conv1': <Tensor 'conv1/Relu:0' shape=(1, 4, 4, 2) dtype=float32>}
    """
    graph = get_default_graph()
    tensors = graph.get_collection(collection)
    if clear_collection:
        graph.clear_collection(collection)
    return {alias: tensor for tensor in tensors for alias in get_tensor_aliases(tensor)}


def constant_value(value_or_tensor_or_var: Any, dtype: Any = None) -> Any:
    """Return a plain value as it is, a constant tensor's value, and None for other tensors.

    Examples
    --------
    >>> sn.slim.utils.constant_value(True), sn.slim.utils.constant_value(sn.Variable(True))
    (True, None)
    """
    value = value_or_tensor_or_var
    if value is None:
        raise ValueError("value_or_tensor_or_var cannot be None")
    if not isinstance(value, Operand):
        return value
    if dtype is not None and value.dtype != dtype:
        raise ValueError(f"{value!r} has the wrong type: expected {dtype!r}")
    known = op_def.constant_value(value) if isinstance(value, Tensor) else None
    return None if known is None else known[()]


def static_cond(pred: Any, fn1: Callable[[], Any], fn2: Callable[[], Any]) -> Any:
    """Call `fn1` if the plain value `pred` is true, and `fn2` otherwise.

    Examples
    --------
    >>> sn.slim.utils.static_cond(False, lambda: 1, lambda: 2)
    2
    """
    if not (callable(fn1) and callable(fn2)):
        raise TypeError("fn1 and fn2 must be callable")
    return fn1() if pred else fn2()


def smart_cond(
    pred: Any, fn1: Callable[[], Any], fn2: Callable[[], Any], name: str | None = None
) -> Any:
    """Build only the branch that `pred` takes if that is known, and a `cond` otherwise.

    Examples
    --------
    >>> sn.slim.utils.smart_cond(sn.constant(True), lambda: 1, lambda: 2)
    1
    """
    known = constant_value(pred)
    return cond(pred, fn1, fn2, name=name) if known is None else static_cond(known, fn1, fn2)


def get_variable_collections(variables_collections: Any, name: str) -> Any:
    """Return the collections for a layer's variable, given one list or a list for each name.

    Examples
    --------
    >>> sn.slim.utils.get_variable_collections({"weights": ["decayed"]}, "weights")
    ['decayed']
    """
    if isinstance(variables_collections, dict):
        return variables_collections.get(name)
    return variables_collections


def _known_size(shape: TensorShape, axis: int, min_rank: int) -> int:
    if shape.sizes is None or len(shape.sizes) < min_rank:
        raise ValueError(f"the rank of the shape {shape} must be known, and at least {min_rank}")
    size = shape.sizes[axis]
    if size is None:
        raise ValueError(f"dimension {axis} of the shape {shape} must be known but is None")
    return size


def last_dimension(shape: TensorShape, min_rank: int = 1) -> int:
    """Return the last size of a shape; raise ValueError if it is unknown or the rank too low.

    Examples
    --------
    >>> sn.slim.utils.last_dimension(sn.TensorShape([None, 8, 8, 3]), min_rank=4)
    3
    """
    return _known_size(shape, -1, min_rank)


def channel_dimension(shape: TensorShape, data_format: str, min_rank: int = 1) -> int:
    """Return size 1 of a shape if `data_format` is ``"channels_first"``, and else the last.

    Examples
    --------
    >>> sn.slim.utils.channel_dimension(sn.TensorShape([None, 8, 8, 3]), "channels_last")
    3
    """
    return _known_size(shape, 1 if data_format == "channels_first" else -1, min_rank)


def n_positive_integers(n: int, value: Any) -> tuple[int, ...]:
    """Return a tuple of `n` positive integers, given so many or one for all.

    Examples
    --------
    >>> sn.slim.utils.n_positive_integers(2, 3)
    (3, 3)
    """
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"n must be a positive integer, not {n!r}")
    try:
        numbers = tuple(map(operator.index, value if np.iterable(value) else [value] * n))
    except TypeError:
        numbers = ()
    if len(numbers) != n or min(numbers) < 1:
        raise ValueError(f"expected a positive integer or {n} of them, but received {value!r}")
    return tuple(map(int, numbers))


def two_element_tuple(int_or_tuple: Any) -> tuple[int, ...]:
    """Return a height and a width, given both or one number for both.

    Examples
    --------
    >>> sn.slim.utils.two_element_tuple([3, 5])
    (3, 5)
    """
    return n_positive_integers(2, int_or_tuple)
