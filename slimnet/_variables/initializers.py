"""Functions of a shape and a type that give a variable its first value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import DType
from slimnet._graph.operation import Tensor
from slimnet._ops import random, sources

# The standard deviation of a unit normal distribution that is cut off at ±2.
_TRUNCATED_SPREAD = 0.87962566103423978


class Initializer:
    """Makes tensors of a given shape. Its own type is used where the caller names none."""

    def __init__(self, dtype: Any = dtypes.float32) -> None:
        self.dtype = dtypes.as_dtype(dtype)

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Tensor:
        """Create the tensor. `partition_info` describes the whole, if this is only a part."""
        sizes = [int(size) for size in shape]
        whole = sizes if partition_info is None else partition_info.full_shape
        return self._create(sizes, self.dtype if dtype is None else dtypes.as_dtype(dtype), whole)

    def _create(self, sizes: list[int], dtype: DType, whole: Sequence[int]) -> Tensor:
        raise NotImplementedError


class Zeros(Initializer):
    """Start a variable at zero.

    Examples
    --------
    >>> sn.Session().run(sn.zeros_initializer()([2]))
    array([0., 0.], dtype=float32)
    """

    def _create(self, sizes: list[int], dtype: DType, whole: Sequence[int]) -> Tensor:
        return sources.zeros(sizes, dtype)


class Ones(Initializer):
    """Start a variable at one.

    Examples
    --------
    >>> sn.Session().run(sn.ones_initializer()([2]))
    array([1., 1.], dtype=float32)
    """

    def _create(self, sizes: list[int], dtype: DType, whole: Sequence[int]) -> Tensor:
        return sources.ones(sizes, dtype)


class Constant(Initializer):
    """Start a variable at given values.

    Parameters
    ----------
    value : number or array_like
        Laid out in the variable's shape; the last number fills what is left.
    dtype : DType
    verify_shape : bool
        Whether `value` must have the variable's shape already.

    Examples
    --------
    >>> sn.Session().run(sn.constant_initializer([1, 2])([3]))
    array([1., 2., 2.], dtype=float32)
    """

    def __init__(
        self, value: Any = 0, dtype: Any = dtypes.float32, verify_shape: bool = False
    ) -> None:
        if not (np.isscalar(value) or isinstance(value, list | tuple | np.ndarray)):
            raise TypeError(f"an initial value is a number, a list or an array, not {value!r:.80}")
        super().__init__(dtype)
        self.value, self.verify_shape = value, verify_shape

    def __call__(
        self,
        shape: Any,
        dtype: Any = None,
        partition_info: Any = None,
        verify_shape: bool | None = None,
    ) -> Tensor:
        """Create the tensor, or the part of it that `partition_info` describes."""
        is_whole = partition_info is None or np.size(self.value) == 1
        whole = sources.constant(
            self.value,
            self.dtype if dtype is None else dtype,
            [int(size) for size in (shape if is_whole else partition_info.full_shape)],
            verify_shape=self.verify_shape if verify_shape is None else verify_shape,
        )
        return whole if is_whole else whole[partition_info.region]


class RandomUniform(Initializer):
    """Draw a variable evenly from `minval` up to `maxval`, which is 1 by default.

    Examples
    --------
    >>> bool(sn.Session().run(sn.random_uniform_initializer(2, 3)([9])).min() >= 2)
    True
    """

    def __init__(
        self,
        minval: Any = 0,
        maxval: Any = None,
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        super().__init__(dtype)
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _create(self, sizes: list[int], dtype: DType, whole: Sequence[int]) -> Tensor:
        return random.random_uniform(sizes, self.minval, self.maxval, dtype, self.seed)


class RandomNormal(Initializer):
    """Draw a variable from a normal distribution.

    Examples
    --------
    >>> sn.get_variable("w", [3, 4], initializer=sn.random_normal_initializer(stddev=0.1))
    <Variable 'w:0' shape=(3, 4) dtype=float32>
    """

    def __init__(
        self,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        super().__init__(_floating(dtype))
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _create(self, sizes: list[int], dtype: DType, whole: Sequence[int]) -> Tensor:
        return random.random_normal(sizes, self.mean, self.stddev, dtype, self.seed)


class TruncatedNormal(RandomNormal):
    """Draw a variable from a normal distribution, within two `stddev` of the mean.

    Examples
    --------
    >>> bool(abs(sn.Session().run(sn.truncated_normal_initializer()([999]))).max() <= 2)
    True
    """

    def _create(self, sizes: list[int], dtype: DType, whole: Sequence[int]) -> Tensor:
        return random.truncated_normal(sizes, self.mean, self.stddev, dtype, self.seed)


class VarianceScaling(Initializer):
    """Draw weights with a variance of `scale` over their number of inputs or outputs.

    Parameters
    ----------
    scale : float
    mode : {"fan_in", "fan_out", "fan_avg"}
        Whether to count the inputs, the outputs or the mean of both.
    distribution : {"truncated_normal", "untruncated_normal", "uniform"}
        ``"normal"`` is the first.
    seed : int, optional
    dtype : DType

    Examples
    --------
    >>> weights = sn.Session().run(sn.variance_scaling_initializer(2.0, seed=0)([200, 300]))
    >>> round(float(weights.std()), 2)
    0.1
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        distribution = distribution.lower()
        if not scale > 0:
            raise ValueError(f"`scale` must be positive, not {scale}")
        if mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"`mode` is 'fan_in', 'fan_out' or 'fan_avg', not {mode!r}")
        if distribution not in ("normal", "truncated_normal", "untruncated_normal", "uniform"):
            raise ValueError(
                "`distribution` is 'truncated_normal', 'untruncated_normal' or 'uniform', "
                f"not {distribution!r}"
            )
        super().__init__(_floating(dtype))
        self.scale, self.mode, self.distribution, self.seed = scale, mode, distribution, seed

    def _create(self, sizes: list[int], dtype: DType, whole: Sequence[int]) -> Tensor:
        (n_in, n_out), dtype = _fans(whole), _floating(dtype)
        fan = {"fan_in": n_in, "fan_out": n_out, "fan_avg": (n_in + n_out) / 2}[self.mode]
        spread = math.sqrt(self.scale / max(1, fan))
        if self.distribution == "uniform":
            limit = math.sqrt(3) * spread
            return random.random_uniform(sizes, -limit, limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return random.random_normal(sizes, 0.0, spread, dtype, self.seed)
        return random.truncated_normal(sizes, 0.0, spread / _TRUNCATED_SPREAD, dtype, self.seed)


class GlorotUniform(VarianceScaling):
    """Draw weights evenly within ``±sqrt(6 / (inputs + outputs))``; `get_variable`'s default.

    Examples
    --------
    >>> bool(sn.Session().run(sn.glorot_uniform_initializer()([200, 400])).max() <= 0.1)
    True
    """

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


class GlorotNormal(VarianceScaling):
    """Draw truncated normal weights with a variance of ``2 / (inputs + outputs)``.

    Examples
    --------
    >>> round(float(sn.Session().run(sn.glorot_normal_initializer(0)([100, 100])).std()), 2)
    0.1
    """

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)


def he_normal(seed: int | None = None) -> Initializer:
    """Draw truncated normal weights with a variance of ``2 / inputs``.

    Examples
    --------
    >>> round(float(sn.Session().run(sn.initializers.he_normal(0)([200, 100])).std()), 2)
    0.1
    """
    return VarianceScaling(2.0, "fan_in", "truncated_normal", seed)


def he_uniform(seed: int | None = None) -> Initializer:
    """Draw uniform weights with a variance of ``2 / inputs``.

    Examples
    --------
    >>> round(float(sn.Session().run(sn.initializers.he_uniform(0)([200, 100])).std()), 2)
    0.1
    """
    return VarianceScaling(2.0, "fan_in", "uniform", seed)


def lecun_normal(seed: int | None = None) -> Initializer:
    """Draw truncated normal weights with a variance of ``1 / inputs``.

    Examples
    --------
    >>> round(float(sn.Session().run(sn.initializers.lecun_normal(0)([100, 100])).std()), 2)
    0.1
    """
    return VarianceScaling(1.0, "fan_in", "truncated_normal", seed)


def lecun_uniform(seed: int | None = None) -> Initializer:
    """Draw uniform weights with a variance of ``1 / inputs``.

    Examples
    --------
    >>> round(float(sn.Session().run(sn.initializers.lecun_uniform(0)([100, 100])).std()), 2)
    0.1
    """
    return VarianceScaling(1.0, "fan_in", "uniform", seed)


def _floating(dtype: Any) -> DType:
    if not dtypes.as_dtype(dtype).is_floating:
        raise TypeError(f"Cannot create initializer for non-floating point type {dtype!r}.")
    return dtypes.as_dtype(dtype)


def _fans(sizes: Sequence[int]) -> tuple[int, int]:
    """Return how many inputs feed each output, and how many outputs each input feeds."""
    if len(sizes) < 2:
        return math.prod(sizes), math.prod(sizes)
    n_taps = math.prod(sizes[:-2])
    return n_taps * sizes[-2], n_taps * sizes[-1]


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: Any = dtypes.float32,
) -> Initializer:
    """Return Slim's initializer with a variance of about `factor` over the fan.

    The default is that of He et al. (2015), which suits ReLU.

    Parameters
    ----------
    factor : float
    mode : {"FAN_IN", "FAN_OUT", "FAN_AVG"}
    uniform : bool
        Otherwise the distribution is a truncated normal one.
    seed : int, optional
    dtype : DType

    Examples
    --------
    >>> sn.slim.variance_scaling_initializer()([3, 3, 8, 16]).shape
    TensorShape([3, 3, 8, 16])
    """
    if mode not in ("FAN_IN", "FAN_OUT", "FAN_AVG"):
        raise TypeError(f"Unknown mode {mode} [FAN_IN, FAN_OUT, FAN_AVG]")
    if uniform:
        return VarianceScaling(factor, mode.lower(), "uniform", seed, dtype)
    # Slim makes up for the truncation with a round 1.3.
    scale = factor * 1.3 * _TRUNCATED_SPREAD**2
    return VarianceScaling(scale, mode.lower(), "truncated_normal", seed, dtype)


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: Any = dtypes.float32
) -> Initializer:
    """Return the initializer of Glorot and Bengio (2010), which the layers use by default.

    Parameters
    ----------
    uniform, seed, dtype
        As for `variance_scaling_initializer`.

    Examples
    --------
    >>> bool(sn.Session().run(sn.slim.xavier_initializer()([200, 400])).max() <= 0.1)
    True
    """
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)
