"""Seeded random tensors, and dropout."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base import dtypes, philox
from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import (
    REQUIRED,
    Gradients,
    OpDef,
    Shapes,
    constant_value,
    contains_operand,
    convert_to_tensor,
    ranked,
)
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_default_graph, name_scope
from slimnet._ops import arithmetic, logic, reductions, shaping, sources, unary
from slimnet._ops.families import is_filled_with, known_sizes, tie_broadcast

# TensorFlow's numbers: the graph's seed if only an op has one, and the range of both.
_DEFAULT_GRAPH_SEED = 87654321
_SEED_RANGE = 2**31 - 1


def set_random_seed(seed: int | None) -> None:
    """Make the random ops that are added to the default graph repeat in every session.

    Parameters
    ----------
    seed : int or None
        The numbers are not those that TensorFlow draws from the same seed.

    Examples
    --------
    >>> sn.set_random_seed(0)
    >>> noise = sn.random_normal([])
    >>> print(sn.Session().run(noise) == sn.Session().run(noise))
    True
    """
    get_default_graph().seed = None if seed is None else operator.index(seed)


def _seed_attrs(seed: int | None) -> dict[str, Any]:
    """Return an op's two seeds. Two zeros ask each session for a key of its own."""
    graph = get_default_graph()
    if graph.seed is None and seed is None:
        return {"seed": 0, "seed2": 0}
    first = (_DEFAULT_GRAPH_SEED if graph.seed is None else graph.seed) % _SEED_RANGE
    second = (graph.version if seed is None else operator.index(seed)) % _SEED_RANGE
    return {"seed": first, "seed2": second if first or second else _SEED_RANGE}


class RandomUniform(OpDef):
    inputs = "shape:T!"
    attrs = {"dtype": REQUIRED, "seed": 0, "seed2": 0}
    accepts = dtypes.INTEGERS
    random = True

    def draw(self, xp: ModuleType, state: Any, count: int, dtype: Any) -> Any:
        """Return `count` numbers."""
        return philox.uniform(xp, state, count, dtype)

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        if op.attrs["dtype"] not in dtypes.FLOATS:
            raise TypeError(f"it makes float32 or float64, not {op.attrs['dtype'].name}")
        return [op.attrs["dtype"]]

    def infer(self, op: Operation) -> Shapes:
        return [sources.sizes_from(op.inputs[0])]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        sizes = known_sizes(op.outputs[0])
        return self.draw(xp, arrays[1], math.prod(sizes), op.attrs["dtype"].numpy).reshape(sizes)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.random(self.type, outputs[0], inputs[1])


class RandomStandardNormal(RandomUniform):
    def draw(self, xp: ModuleType, state: Any, count: int, dtype: Any) -> Any:
        return philox.normal(xp, state, count, dtype)


class TruncatedNormal(RandomUniform):
    def draw(self, xp: ModuleType, state: Any, count: int, dtype: Any) -> Any:
        return philox.normal(xp, state, count, dtype, bound=2)


def _standard(kind: type[RandomUniform], shape: Any, dtype: Any, seed: int | None) -> Tensor:
    return kind.apply(shape, dtype=dtypes.as_dtype(dtype), **_seed_attrs(seed))


def random_uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draw numbers evenly from `minval` up to `maxval`, which for floats is 1 by default.

    Parameters
    ----------
    shape : list of int or Tensor
    minval, maxval : scalar or Tensor
    dtype : DType
    seed : int, optional
        With this or `set_random_seed`, every session draws the same sequence.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.random_uniform([5], 1, 7, sn.int32, seed=0))
    array([2, 6, 4, 2, 1], dtype=int32)
    """
    dtype = dtypes.as_dtype(dtype)
    if maxval is None and dtype.is_integer:
        raise ValueError("random_uniform needs `maxval` for an integer type")
    with name_scope(name, "random_uniform", [shape, minval, maxval]) as scope:
        low = convert_to_tensor(minval, dtype, "min")
        high = convert_to_tensor(1 if maxval is None else maxval, dtype, "max")
        if not dtype.is_integer:
            return arithmetic.add(
                _standard(RandomUniform, shape, dtype, seed) * (high - low), low, scope
            )
        bounds = constant_value(low), constant_value(high)
        if bounds[0] is not None and bounds[1] is not None and (bounds[0] >= bounds[1]).any():
            raise ValueError(f"{scope[:-1]}: there is no integer from {minval} up to {maxval}")
        width = logic.cast(high, dtypes.float64) - logic.cast(low, dtypes.float64)
        steps = unary.floor(_standard(RandomUniform, shape, dtypes.float64, seed) * width)
        drawn = logic.cast(steps, dtypes.int64) + logic.cast(low, dtypes.int64)
        return sources.identity(logic.cast(drawn, dtype), scope)


def random_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draw numbers from a normal distribution.

    Parameters
    ----------
    shape : list of int or Tensor
    mean, stddev : scalar or Tensor
    dtype : DType
    seed : int, optional
        With this or `set_random_seed`, every session draws the same sequence.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> values = sn.Session().run(sn.random_normal([10000], 5.0, 2.0, seed=0))
    >>> print(f"{values.mean():.1f} {values.std():.1f}")
    5.0 2.0
    """
    with name_scope(name, "random_normal", [shape, mean, stddev]) as scope:
        return arithmetic.add(
            _standard(RandomStandardNormal, shape, dtype, seed) * stddev, mean, scope
        )


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draw from a normal distribution, and again where more than two `stddev` from the mean.

    Parameters
    ----------
    shape : list of int or Tensor
    mean, stddev : scalar or Tensor
    dtype : DType
    seed : int, optional
        With this or `set_random_seed`, every session draws the same sequence.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> values = sn.Session().run(sn.truncated_normal([10000], seed=0))
    >>> print(f"{values.min():.1f} {values.max():.1f}")
    -2.0 2.0
    """
    with name_scope(name, "truncated_normal", [shape, mean, stddev]) as scope:
        return arithmetic.add(_standard(TruncatedNormal, shape, dtype, seed) * stddev, mean, scope)


class DropoutMask(OpDef):
    """Gives ``1 / keep_prob`` with the chance `keep_prob` and 0 otherwise, in the shape of `like`.

    Outside training it is all ones, so inference mode is one attribute away.
    """

    inputs = "like:T keep_prob:T"
    attrs = {"is_training": True, "seed": 0, "seed2": 0}
    random = True

    def infer(self, op: Operation) -> Shapes:
        ranked(op.inputs[1], 0)
        return [op.inputs[0].sizes]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        like, keep, state = arrays
        if not op.attrs["is_training"]:
            return xp.ones_like(like)
        if not 0 < keep <= 1:
            raise ValueError(f"the chance to keep an element must be in (0, 1], not {keep}")
        draws = philox.uniform(xp, state, like.size, like.dtype).reshape(like.shape)
        return xp.where(draws < keep, 1 / keep, 0)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        if not op.attrs["is_training"]:
            return []
        keep = op.inputs[1]
        return [None, -reductions.reduce_sum(grads[0] * op.outputs[0]) / keep]

    def channels(self, op: Operation, flow: Flow) -> None:
        tie_broadcast(flow, op.inputs[0], op.outputs[0])

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        if op.attrs["is_training"] and not is_filled_with(op.inputs[1], 1):
            return None
        return [sources.ones(op.outputs[0].sizes, op.outputs[0].dtype)]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.dropout_mask(outputs[0], inputs[1], inputs[2])


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: int | None = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    """Set elements to zero at random, and scale the others so that the mean stays.

    Parameters
    ----------
    x : Tensor
    keep_prob, rate : scalar or Tensor
        The chance to keep an element, or the chance to drop it. Give one of them.
    noise_shape : list of int or Tensor, optional
        Along an axis of size 1, elements are dropped together. None means the size of `x`.
    seed : int, optional
        With this or `set_random_seed`, every session draws the same sequence.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.dropout(sn.ones([6]), rate=0.5, seed=0))
    array([2., 2., 0., 0., 0., 0.], dtype=float32)
    """
    if (keep_prob is None) == (rate is None):
        raise ValueError("dropout needs exactly one of `keep_prob` and `rate`")
    keep = 1 - rate if keep_prob is None else keep_prob
    if not contains_operand(keep) and not 0 < keep <= 1:
        raise ValueError(f"dropout: the chance to keep an element must be in (0, 1], not {keep}")
    with name_scope(name, "dropout", [x, keep]) as scope:
        x = convert_to_tensor(x, name="x")
        like = x if noise_shape is None else sources.zeros(_noise_sizes(x, noise_shape), x.dtype)
        y = arithmetic.multiply(x, DropoutMask.apply(like, keep, **_seed_attrs(seed)), scope)
        y.set_shape(x.shape)
        return y


def _noise_sizes(x: Tensor, noise_shape: Any) -> Any:
    """Let None in a noise shape stand for the size of `x`."""
    if isinstance(noise_shape, Tensor):
        return noise_shape
    sizes = list(noise_shape)
    return [
        shaping.shape(x)[axis - len(sizes)] if size is None else size
        for axis, size in enumerate(sizes)
    ]
