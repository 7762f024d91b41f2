"""Ridge regression that no scale of its columns can upset."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array

# The ridge is a share of each column's mean square. It grows with the columns for each sample.
_LEAST_RIDGE, _RIDGE_FOR_FEW_SAMPLES = 1e-3, 0.3
# A column that is seldom on in the sample may be on far more strongly outside it.
_ORDINARY_KURTOSIS = 10
MOST_ELEMENTS = 1 << 24
"""The samples for one regression hold about so many numbers at most."""


def _scale(x: Array) -> tuple[Array, float]:
    """Give each column a norm of 1 or less, in place. Return the factors, and the ridge."""
    n_samples, n_columns = x.shape
    peaks = np.maximum(x.max(0), -x.min(0))
    scales = np.divide(1, peaks, out=np.zeros_like(peaks), where=peaks > np.finfo(x.dtype).tiny)
    x *= scales
    squares = np.maximum(np.einsum("ij,ij->j", x, x), 1)
    kurtosis = n_samples * np.einsum("ij,ij,ij,ij->j", x, x, x, x) / squares**2
    factors = (squares * np.maximum(kurtosis / _ORDINARY_KURTOSIS, 1) ** 2) ** -0.5
    x *= factors
    return scales * factors, _LEAST_RIDGE + _RIDGE_FOR_FEW_SAMPLES * n_columns / n_samples


def correlation_of(x: Array) -> Array:
    """Return the columns' correlation, as far as `ridge_regression` trusts it. This changes `x`."""
    _, ridge = _scale(x)
    gram = (x.T @ x).astype(float)
    gram[np.diag_indices_from(gram)] += ridge
    norms = np.sqrt(gram.diagonal())
    gram /= np.outer(norms, norms)
    return gram


def ridge_regression(x: Array, y: Array, then: Array | None = None) -> Array:
    """Return the matrix by which to multiply `x` to come near `y`, or near ``y @ then``.

    `x` is overwritten. Memory goes by the smaller side of `x` and by the result.
    """
    from scipy.linalg import solve

    factors, ridge = _scale(x)
    # The two are equal, and each solves the smaller system.
    is_tall = x.shape[1] <= len(x)
    gram = (x.T @ x if is_tall else x @ x.T).astype(float)
    gram[np.diag_indices_from(gram)] += ridge
    solved = solve(gram, x.T @ y if is_tall else y, assume_a="pos", overwrite_a=True)
    parts = [*[x.T] * (not is_tall), solved.astype(x.dtype), *[then] * (then is not None)]
    result: Array = np.linalg.multi_dot(parts) if len(parts) > 1 else parts[0]  # type: ignore[assignment,arg-type]
    return result * factors[:, None]
