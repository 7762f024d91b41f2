"""The vector forms of the circular functions, log1p, expm1 and the gates, over all floats."""

import math

import numpy as np
import pytest

import slimnet as sn


def arguments(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    spread = 2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, 4000)
    # Near a multiple of a quarter turn, nearly all the digits cancel.
    turns = np.pi / 2 * np.concatenate([np.arange(2000), rng.integers(1, 2**21, 4000)])
    edges = [0, 1, np.inf, np.nan, info.max, np.log(info.max) - 0.01, 1024, 2**20]
    values = np.concatenate([spread, turns, rng.uniform(0, 100, 4000), edges]).astype(dtype)
    return rng.permutation(np.concatenate([values, -values]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [np.sin, np.cos, np.tan, np.log1p, np.expm1])
def test_error_is_a_few_units_in_the_last_place(function, dtype, instruction_set):
    x = arguments(dtype)
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.longdouble)).astype(dtype)
    actual = sn.function(function)(x)
    np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(dtype).eps)
    assert np.array_equal(np.signbit(actual[x == 0]), np.signbit(expected[x == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_swish", [False, True])
def test_a_sigmoid_keeps_its_digits_whatever_its_neighbours_are(is_swish, dtype, instruction_set):
    function = sn.function(sn.nn.swish if is_swish else sn.sigmoid)
    mixed = np.concatenate([arguments(dtype), np.linspace(-760, 760, 3001, dtype=dtype)])
    order = np.argsort(abs(mixed))
    with np.errstate(all="ignore"):
        gate = 1 / (1 + np.exp(-mixed.astype(np.longdouble)))
        expected = (mixed * gate if is_swish else gate).astype(dtype)
    info, actual = np.finfo(dtype), function(mixed)
    np.testing.assert_allclose(actual, expected, 2 * info.eps, 800 * info.smallest_subnormal)
    np.testing.assert_array_equal(function(mixed[order]), actual[order])


def test_gelu_and_its_slope_keep_their_digits_far_into_the_tail(instruction_set):
    x = np.float32(np.r_[np.linspace(-12, 12, 9601), -1e30, 1e30, 1e-30])
    exact = x.astype(float)
    gate = np.array([math.erfc(-value / 2**0.5) / 2 for value in exact])
    fed = sn.placeholder(sn.float32, x.shape)
    y = sn.nn.gelu(fed)
    value, slope = sn.Session().run([y, *sn.gradients(y, fed)], {fed: x})
    # Rounding x itself would move the tail by as much as is allowed here.
    allowed = np.finfo(np.float32).eps * (4 + np.minimum(exact, 0).clip(-12) ** 2 / 2)
    assert np.all(abs(value - exact * gate) <= allowed * abs(exact * gate))
    np.testing.assert_allclose(
        slope, gate + exact * np.exp(-(exact**2) / 2) / (2 * np.pi) ** 0.5, 0, 3e-7
    )


def test_running_and_weighted_sums_do_not_drift():
    x = np.full(1_000_000, 0.3, np.float32)
    assert sn.function(np.cumsum)(x)[-1] == pytest.approx(300_000, rel=1e-7)
    assert sn.function(sn.nn.compute_average_loss)(x, x) == pytest.approx(0.09, rel=2e-7)


@pytest.mark.parametrize("shape", [(500, 3, 3, 3), (3, 9, 700, 70), (2, 300, 400, 500)])
def test_stacks_of_small_deep_and_large_matrices_are_multiplied(shape, instruction_set):
    (n, rows, depth, width), rng = shape, np.random.default_rng(0)
    a, b = rng.normal(size=(n, rows, depth)), rng.normal(size=(n, depth, width))
    np.testing.assert_allclose(sn.function(np.matmul)(a, b), a @ b, atol=1e-11)
