"""Drawing classes and orders at random, by way of uniform numbers."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import DType
from slimnet._graph.op_def import OpDef, Shapes, convert_to_tensor, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import logic, shaping, slicing, sources
from slimnet._ops.random import random_uniform
from slimnet._ops.sorting import argsort


class ClassAtQuantile(OpDef):
    """For each number from [0, 1), the class at which its row's probabilities first sum to more."""

    inputs = "logits:T quantiles:any"

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [dtypes.int64]

    def infer(self, op: Operation) -> Shapes:
        logits, quantiles = (ranked(x, 2) for x in op.inputs)
        if logits[1] == 0:
            raise ValueError("there is no class to draw")
        return [(*(shapes.merge(logits[:1], quantiles[:1]) or ()), quantiles[1])]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        logits, (n_rows, n_classes) = arrays[0].astype("float64"), arrays[0].shape
        peaks = logits.max(1, keepdims=True)
        if not xp.isfinite(peaks).all():
            raise ValueError("a row of logits has a NaN or infinity, or allows no class")
        sums = xp.exp(logits - peaks).cumsum(1)
        # With the rows two apart, one search serves them all.
        rows = xp.arange(n_rows)[:, None]
        edges = (sums / sums[:, -1:] + 2 * rows).ravel()
        wanted = xp.minimum(arrays[1] + 2 * rows, xp.nextafter(2.0 * rows + 1, 0))
        return xp.searchsorted(edges, wanted, "right") - rows * n_classes


def categorical(
    logits: Any,
    num_samples: Any,
    dtype: Any = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draw classes for each row of `logits`, with the probabilities of its softmax.

    Parameters
    ----------
    logits : Tensor
        ``[batch, classes]``. A class whose logit is minus infinity is never drawn.
    num_samples : int or Tensor
    dtype : DType, optional
        The default is int64.
    seed : int, optional
    name : str, optional

    Returns
    -------
    Tensor
        ``[batch, num_samples]``.

    Examples
    --------
    >>> sn.Session().run(sn.random.categorical([[-np.inf, 0.0]], 3))
    array([[1, 1, 1]])
    """
    with name_scope(name, "categorical", [logits, num_samples]) as scope:
        x = convert_to_tensor(logits, name="logits")
        sizes = [shaping.shape(x)[0], logic.cast(num_samples, dtypes.int32)]
        classes = ClassAtQuantile.apply(x, random_uniform(sizes, dtype=dtypes.float64, seed=seed))
        return sources.identity(logic.cast(classes, dtype or dtypes.int64), scope)


def multinomial(
    logits: Any,
    num_samples: Any,
    seed: int | None = None,
    name: str | None = None,
    output_dtype: Any = None,
) -> Tensor:
    """Call `random.categorical`, which has the arguments in another order.

    Examples
    --------
    >>> sn.Session().run(sn.multinomial([[0.0, -np.inf]], 2))
    array([[0, 0]])
    """
    return categorical(logits, num_samples, output_dtype, seed, name or "multinomial")


def random_shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """Put the slices along the first axis in a new random order at each run.

    Examples
    --------
    >>> sorted(sn.Session().run(sn.random_shuffle([1, 2, 3])).tolist())
    [1, 2, 3]
    """
    with name_scope(name, "RandomShuffle", [value]) as scope:
        x = convert_to_tensor(value, name="value")
        if x.sizes == ():
            return sources.identity(x, scope)
        keys = random_uniform(shaping.shape(x)[:1], dtype=dtypes.float64, seed=seed)
        return sources.identity(slicing.take(x, argsort(keys), 0), scope)
