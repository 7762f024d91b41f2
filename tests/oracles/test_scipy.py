"""Tensors and traced functions with SciPy."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special

import slimnet as sn

X = np.random.default_rng(0).uniform(0.01, 0.99, 50)


@pytest.mark.parametrize("name", ["erf", "erfc", "expit", "log_expit", "logit", "ndtr"])
def test_scipys_ufuncs_take_tensors(name):
    ufunc = getattr(special, name)
    np.testing.assert_allclose(sn.function(ufunc)(X), ufunc(X), rtol=1e-13)


def test_zero_times_the_logarithm_of_zero_is_zero_with_a_finite_slope():
    value, grad = sn.value_and_grad(lambda y: special.xlogy([0, 2], y).sum())([0.0, 0.5])
    assert (value, grad.tolist()) == (pytest.approx(special.xlogy(2, 0.5)), [0, 4])


def test_rosenbrocks_gradient_and_curvature_are_scipys():
    both = sn.value_and_grad(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))
    along = sn.value_and_grad(lambda x, direction: both(x)[1] @ direction)
    np.testing.assert_allclose(both(X)[1], optimize.rosen_der(X))
    np.testing.assert_allclose(along(X, X[::-1])[1], optimize.rosen_hess_prod(X, X[::-1]))


def test_the_curve_fit_finds_its_parameters():
    example = runpy.run_path(str(Path(sn.__file__).parent.parent / "examples" / "curve_fit.py"))
    np.testing.assert_allclose(example["main"](), example["TRUTH"], atol=0.05)
