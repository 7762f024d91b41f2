"""`jacobian` and `hessian`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize

import slimnet as sn

RNG = np.random.default_rng(0)


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@settings(max_examples=10)
@given(st.integers(1, 19), st.integers(1, 19))
def test_a_jacobian_of_any_size_is_the_chain_rules(n_outputs, n_inputs):
    a, x = RNG.normal(size=(n_outputs, n_inputs)), RNG.normal(size=n_inputs)
    found = sn.jacobian(lambda x: np.tanh(a @ x))(x)
    np.testing.assert_allclose(found, a / np.cosh(a @ x)[:, None] ** 2, atol=1e-13, strict=True)


def test_its_shape_is_the_values_and_then_the_arguments():
    x = RNG.normal(size=(2, 3)).astype(np.float32)
    found = sn.jacobian(lambda x: x.T**2)(x)
    wanted = np.einsum("il,jk,kl->ijkl", np.eye(3), np.eye(2), 2 * x).astype(np.float32)
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert sn.jacobian(np.sin)(0) == 1
    assert sn.jacobian(lambda x: np.ones(3))([1, 2]).tolist() == [[0, 0]] * 3


@pytest.mark.parametrize("size", [2, 11])
def test_rosenbrocks_hessian_is_scipys(size):
    x = RNG.normal(size=size)
    np.testing.assert_allclose(sn.hessian(rosenbrock)(x), optimize.rosen_hess(x), strict=True)


def test_a_dict_gets_a_block_for_each_part():
    point = {"a": 2.0, "v": np.array([1.0, 3.0])}
    slopes = sn.jacobian(lambda p, c: c * p["a"] * p["v"])(point, 10.0)
    np.testing.assert_equal(slopes, {"a": [10, 30], "v": [[20, 0], [0, 20]]})
    blocks = sn.hessian(lambda p: p["a"] ** 2 * np.sum(p["v"] ** 2))(point)
    np.testing.assert_equal(
        blocks, {"a": {"a": 20, "v": [8, 24]}, "v": {"a": [8, 24], "v": 8 * np.eye(2)}}
    )


def test_derivatives_nest_in_traced_functions_and_in_eager_mode():
    x, cubes = RNG.normal(size=10), sn.hessian(lambda x: np.sum(x**4))
    value, slope = sn.value_and_grad(lambda x: np.trace(cubes(x)))(x)
    np.testing.assert_allclose([value, *slope], [12 * x @ x, *(24 * x)])
    with sn.eager():
        found = sn.jacobian(lambda x: np.outer(x, [1, 2]))(sn.constant([3.0, 4.0]))
        assert found.numpy().tolist() == [[[1, 0], [2, 0]], [[0, 1], [0, 2]]]


def test_a_change_outside_is_seen():
    scale = np.ones(2)
    slopes = sn.jacobian(lambda x: scale * x)
    slopes([1.0, 1.0])
    scale[1] = 5
    assert slopes([1.0, 1.0]).tolist() == [[1, 0], [0, 5]]


def test_scipy_solves_a_stiff_system_and_a_fit_with_them():
    def decay(t, y, rate):
        return [-rate * y[0], rate * y[0] - y[1]]

    solution = integrate.solve_ivp(
        decay, (0, 1), [1, 0], "Radau", jac=sn.jacobian(decay, 1), args=(1e4,), rtol=1e-8, atol=1e-9
    )
    assert solution.y[1, -1] == pytest.approx(np.exp(-1) * 1e4 / (1e4 - 1), 1e-6)
    t = np.linspace(0, 2, 500)

    def residuals(p):
        return p[0] * np.exp(-p[1] * t) - 3 * np.exp(-0.5 * t)

    fit = optimize.least_squares(residuals, [1, 1], sn.jacobian(residuals))
    np.testing.assert_allclose(fit.x, [3, 0.5], 1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sn.jacobian(3), TypeError, "takes a callable"),
        (lambda: sn.jacobian(abs, -1), ValueError, "argnum"),
        (lambda: sn.jacobian(lambda t, y: y, 1)(1.0), TypeError, "argument 1; give one"),
        (lambda: sn.jacobian(lambda x: {"a": x})(1.0), TypeError, "one array"),
        (lambda: sn.jacobian(lambda x: x[x > 0])([1.0]), TypeError, "every size"),
        (lambda: sn.jacobian(lambda x: x[:0])([1.0]), ValueError, "not empty"),
        (lambda: sn.hessian(lambda x: x)([1.0, 2.0]), TypeError, "hessian needs .* one value"),
    ],
)
def test_what_has_no_derivative_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
