"""The kernels that pass once or twice over their tensors, against NumPy in float64."""

import math

import numpy as np
import pytest

from slimnet._base import philox
from slimnet._base.epilogue import Epilogue
from slimnet._base.windows import slide
from tests.cpu.test_products import WIDTHS, patches

# Each function, and its allowed error in units of the last place.
FUNCTIONS = {
    "Exp": (np.exp, 2),
    "Log": (np.log, 3),
    "Tanh": (np.tanh, 4),
    "Sigmoid": (lambda x: np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))), 4),
    "Softplus": (lambda x: np.logaddexp(x, 0), 5),
    "Elu": (lambda x: np.where(x > 0, x, np.expm1(x)), 3),
    "Rsqrt": (lambda x: 1 / np.sqrt(x), 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vector_math_holds_from_the_least_float_to_the_greatest(bench, name):
    info, (function, ulps) = np.finfo(bench.dtype), FUNCTIONS[name]
    powers = np.exp2(np.linspace(info.minexp - info.nmant, info.maxexp - 1e-3, 4000))
    sizes = np.concatenate([powers, np.linspace(0, 760, 8000), [info.max, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(bench.dtype)
    out = bench.blank(x.size)
    bench.run(bench.kernels.elementwise(name, out, [x]))
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.longdouble)).astype(bench.dtype)
    np.testing.assert_allclose(out, expected, ulps * info.eps, 2 * info.smallest_subnormal)


def test_maps_broadcast_at_every_width(bench):
    for width in WIDTHS:
        x = bench.normal(3, 5, width)
        for sizes in [(), (width,), (5, 1), (3, 1, width), x.shape]:
            other, out = bench.normal(*sizes), bench.blank(*x.shape)
            bench.run(bench.kernels.elementwise("Sub", out, [np.asarray(other), x]))
            np.testing.assert_array_equal(out, other - x)


@pytest.mark.parametrize("n_rows", [63, 64, 79, 1001])
def test_many_short_rows_meet_one_vector_on_either_side(bench, n_rows):
    for width in (2, 3, 12, 63, 64, 65):
        vector, wide = bench.normal(width), bench.normal(n_rows, width + 1)
        for x in (bench.normal(n_rows, width), wide[:, 1:]):
            for a, b in ((x, vector), (vector, x)):
                out = bench.blank(n_rows, width)
                bench.run(bench.kernels.elementwise("Sub", out, [a, b]))
                np.testing.assert_array_equal(out, a - b)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_copies_follow_any_strides(bench, dtype):
    for width in WIDTHS:
        source = bench.rng.integers(100, size=(2, 3, 4, width)).astype(dtype)
        for view in (source, source.T, source[::-1, 1:, ::2], source.swapaxes(0, 2)):
            out = np.zeros(view.shape, dtype)
            bench.run(bench.kernels.copy(out, view))
            np.testing.assert_array_equal(out, view)


@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min"])
def test_reductions_cover_every_width_and_choice_of_axes(bench, name):
    for width in WIDTHS:
        x = bench.normal(3, int(bench.rng.choice([1, 7, 700])), width)
        for axes in [(0,), (1,), (2,), (0, 2), (0, 1, 2)]:
            expected = getattr(x.astype(np.longdouble), name.lower())(axes)
            out = bench.blank(*expected.shape)
            bench.run(bench.kernels.reduce(name, out, x, axes))
            bench.check(out, np.asarray(expected), ulps=100)


@pytest.mark.slow
def test_batch_norm_and_its_gradient_cover_every_width(bench):
    for width in WIDTHS:
        n_rows = int(bench.rng.choice([1, 2, 45, 1001, 9000]))
        x, grad, addend = 3 + bench.normal(n_rows, width), *bench.normal(2, n_rows, width)
        scale, offset = bench.normal(width), bench.normal(width)
        mean, variance, by_scale, by_offset = (bench.blank(width) for _ in range(4))
        y, by_x = bench.blank(*x.shape), bench.blank(*x.shape)
        kernels, epilogue = bench.kernels, Epilogue(offset, addend, low=0)
        bench.run([
            kernels.moments(mean, variance, x),
            kernels.normalize(y, x, mean, variance, scale, 0.1, epilogue),
            kernels.normalize_sums(by_scale, by_offset, grad, x, mean, variance, 0.1),
            kernels.normalize_gradient(
                by_x, grad, x, mean, variance, scale, by_scale, by_offset, 0.1
            ),
        ])  # fmt: skip
        x, grad = x.astype(np.longdouble), grad.astype(np.longdouble)
        deviation = np.sqrt(x.var(0) + 0.1)
        normal = (x - x.mean(0)) / deviation
        bench.check(variance, x.var(0))
        bench.check(y, np.maximum(normal * scale + offset + addend, 0))
        bench.check(by_offset, grad.sum(0))
        bench.check(by_scale, (grad * normal).sum(0))
        centred = grad - grad.mean(0) - normal * (grad * normal).mean(0)
        bench.check(by_x, scale / deviation * centred)


@pytest.mark.parametrize("name", ["MaxPool", "AvgPool"])
def test_pools_and_their_gradients_cover_every_width(bench, name):
    for width in WIDTHS:
        sizes = bench.rng.integers(1, [9, 5, 4], (2, 3)).tolist()
        window = tuple(slide(*size, 1, "SAME") for size in sizes)
        x = bench.normal(2, sizes[0][0], sizes[1][0], width)
        windows = patches(window, x.astype(float), np.nan)
        y, grad, by_x = bench.blank(*windows.shape[:4]), bench.normal(*windows.shape[:4]), x * 0
        bench.run(bench.kernels.pool(name, y, x, window))
        bench.run(bench.kernels.pool_gradient(by_x, grad, window, *(x, y) * (name == "MaxPool")))
        chosen = windows == y[..., None, None] if name == "MaxPool" else ~np.isnan(windows)
        bench.check(y, (np.nanmax if name == "MaxPool" else np.nanmean)(windows, (4, 5)))
        shares = chosen * (grad / chosen.sum((4, 5)))[..., None, None]
        places = patches(window, np.arange(x.size).reshape(x.shape))
        bench.check(by_x, np.bincount(places.ravel(), shares.ravel(), x.size).reshape(x.shape))


def test_softmax_and_the_cross_entropies_cover_every_width(bench):
    for width in [*WIDTHS, 1500]:
        logits, classes = 3 * bench.normal(7, width), bench.rng.integers(width, size=7)
        exact = logits.astype(np.longdouble)
        log_p = exact - np.log(np.exp(exact).sum(1, keepdims=True))
        for log in (False, True):
            out = bench.blank(7, width)
            bench.run(bench.kernels.softmax(out, logits, log))
            bench.check(out, log_p if log else np.exp(log_p))
        hot = np.eye(width, dtype=bench.dtype)[classes]
        for labels in (classes, classes.astype(np.int32), hot):
            loss, by_logits = bench.blank(7), bench.blank(7, width)
            bench.run(bench.kernels.cross_entropy(loss, by_logits, logits, labels))
            bench.check(loss, -(log_p * hot).sum(1))
            bench.check(by_logits, np.exp(log_p) - hot)


def test_the_norm_and_an_update_cover_every_width(bench):
    for size in [*WIDTHS, 40_000]:
        value, velocity, grad = (bench.normal(size) for _ in range(3))
        expected = 0.5 * velocity + 0.25 * grad.astype(float)
        expected = [value - 2 * expected, expected]
        norm, (scale, *scalars) = np.zeros(()), (np.array(n, bench.dtype) for n in (0.25, 2, 0.5))
        bench.run([
            bench.kernels.global_norm(norm, [grad, grad[:1].copy()]),
            bench.kernels.update("ApplyMomentum", [value, velocity], grad, scale, scalars, False),
        ])  # fmt: skip
        assert norm == pytest.approx(math.hypot(*grad, grad[0]), 1e-13)
        bench.check(np.array([value, velocity]), np.array(expected))


def test_a_bad_value_is_found_in_every_lane(bench):
    for size in WIDTHS:
        x = bench.normal(size)
        bench.run(bench.kernels.check_finite(x))
        x[bench.rng.integers(size)] = bench.rng.choice([np.nan, np.inf, -np.inf])
        with pytest.raises(ValueError, match="cannot work on"):
            bench.run(bench.kernels.check_finite(x))


def test_random_kernels_follow_the_reference_stream(bench):
    state = np.array([0x1234_5678_9ABC_DEF0, 2**33 + 5])
    for size in [*WIDTHS, 5000]:
        out = bench.blank(size)
        bench.run(bench.kernels.random("RandomUniform", out, state))
        np.testing.assert_array_equal(out, philox.uniform(np, state, size, bench.dtype))
        bench.run(bench.kernels.random("TruncatedNormal", out, state))
        bench.check(out, philox.normal(np, state, size, bench.dtype, bound=2))


def test_a_momentum_that_decays_reaches_zero_and_not_a_denormal_number(bench):
    tiny = np.finfo(bench.dtype).tiny
    variable, velocity = bench.normal(19), np.full(19, 8 * tiny, bench.dtype)
    rate, momentum = (np.array(value, bench.dtype) for value in (0.1, 0.9))
    step = bench.kernels.update(
        "ApplyMomentum",
        [variable, velocity],
        np.zeros_like(variable),
        None,
        [rate, momentum],
        False,
    )
    bench.run([step] * 19)
    assert (velocity >= tiny).all()
    bench.run(step)
    assert not velocity.any()
