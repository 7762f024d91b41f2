"""Ridge regression that no scale of its columns can upset."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._model.fitting.faint_channels import damping

# The ridge is a share of each column's mean square. It grows with the columns for each sample.
_LEAST_RIDGE, _RIDGE_FOR_FEW_SAMPLES = 1e-3, 0.3
# A column that is seldom on in the sample may be on far more strongly outside it.
_ORDINARY_KURTOSIS = 10
MOST_ELEMENTS = 1 << 24
"""The samples for one regression hold about so many numbers at most."""


def normalize(x: Array) -> Array:
    """Give each column a norm of 1 or less, in place, and return the factors."""
    peaks = np.maximum(x.max(0), -x.min(0))
    scales = np.divide(1, peaks, out=np.zeros_like(peaks), where=peaks > np.finfo(x.dtype).tiny)
    x *= scales
    squares = np.maximum(np.einsum("ij,ij->j", x, x), 1)
    kurtosis = len(x) * np.einsum("ij,ij,ij,ij->j", x, x, x, x) / squares**2
    factors: Array = (squares * np.maximum(kurtosis / _ORDINARY_KURTOSIS, 1) ** 2) ** -0.5
    x *= factors
    factors *= scales
    return factors


def _gram(x: Array, ridge: float) -> Array:
    gram: Array = (x.T @ x).astype(float)
    gram[np.diag_indices_from(gram)] += ridge
    return gram


def _ridge_for(x: Array) -> float:
    return float(_LEAST_RIDGE + _RIDGE_FOR_FEW_SAMPLES * x.shape[1] / len(x))


def correlation_of(x: Array) -> Array:
    """Return the columns' correlation, as far as `ridge_regression` trusts it. This changes `x`."""
    normalize(x)
    gram = _gram(x, _ridge_for(x))
    norms = np.sqrt(gram.diagonal())
    gram /= np.outer(norms, norms)
    return gram


def ridge_solution(x: Array, y: Array, ridge: float, then: Array | None = None) -> Array:
    """Do `ridge_regression` on columns that are normalized already."""
    from scipy.linalg import solve

    # The two are equal, and each solves the smaller system.
    is_tall = x.shape[1] <= len(x)
    gram = _gram(x if is_tall else x.T, ridge)
    solved = solve(gram, x.T @ y if is_tall else y, assume_a="pos", overwrite_a=True)
    parts = [*[x.T] * (not is_tall), solved.astype(x.dtype), *[then] * (then is not None)]
    result: Array = np.linalg.multi_dot(parts) if len(parts) > 1 else parts[0]  # type: ignore[assignment,arg-type]
    return result


def ridge_regression(x: Array, y: Array, weights: Array, then: Array | None = None) -> Array:
    """Return the matrix by which to multiply `x` to come near `y`, or near ``y @ then``.

    It is to be added to `weights`, whose first axis runs over the columns and whose last over the
    outputs. `x` is overwritten. Memory goes by the smaller side of `x` and by the result.
    """
    factors = normalize(x)
    spreads = np.divide(1, factors, out=np.zeros(len(factors)), where=factors > 0)
    summed = tuple(range(weights.ndim - 1))
    trust = damping(weights, np.expand_dims(spreads, (*summed[1:], -1)), summed).ravel()
    x *= trust.astype(x.dtype)
    factors *= trust
    result: Array = ridge_solution(x, y, _ridge_for(x), then) * factors[:, None]
    return result
