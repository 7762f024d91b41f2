"""Results at the edges of floating point, fed so that the kernels compute them."""

import numpy as np
import pytest

import slimnet as sn
from slimnet._ops.reductions import GlobalNorm
from tests.ops import oracles

pytestmark = pytest.mark.usefixtures("instruction_set")
both_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def run(build, *values, dtype="float32"):
    arrays = [np.asarray(value, dtype) for value in values]
    feeds = {sn.placeholder(dtype, array.shape): array for array in arrays}
    return sn.Session().run(build(*feeds), feeds)


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [("float32", 1e30), ("float32", 1e-30), ("float64", 1e200), ("float64", 1e-200)],
)
def test_a_norm_survives_squares_that_leave_the_type(dtype, unit):
    def norms(x, y):
        return [GlobalNorm.apply(x, y), sn.norm(sn.concat([x, y], 0))]

    values = run(norms, [3 * unit] + [0] * 40, [0, 4 * unit], dtype=dtype)
    np.testing.assert_allclose(values, 5 * unit, rtol=1e-6)


@pytest.mark.parametrize("value", [0, np.inf, np.nan])
def test_a_norm_keeps_zero_infinity_and_nan(value):
    np.testing.assert_array_equal(run(GlobalNorm.apply, [0] * 20 + [value]), value)


PRODUCERS = {
    "nothing": lambda x: x,
    "convolution": lambda x: sn.nn.conv2d(x, np.eye(5, dtype="f4")[None, None], 1, "SAME"),
    "depthwise": lambda x: sn.nn.depthwise_conv2d(x, sn.ones([1, 1, 5, 1]), 1, "SAME"),
    "matmul": lambda x: sn.reshape(x, [-1, 5]) @ np.eye(5, dtype="f4"),
}


@pytest.mark.parametrize("producer", PRODUCERS)
def test_batch_norm_far_from_zero_keeps_the_spread(producer):
    rng = np.random.default_rng(0)
    x, weights = np.float32(5000 + rng.normal(size=(2, 16, 16, 16, 5)) - [[[[[0]]]], [[[[5000]]]]])

    def build(x, weights):
        y, mean, variance = sn.nn.fused_batch_norm(PRODUCERS[producer](x), [1.0] * 5, [0.0] * 5)
        return y, mean, variance, sn.gradients(y, x, sn.reshape(weights, y.shape))[0]

    y, mean, variance, slope = run(build, x, weights)
    rows, weights = x.reshape(-1, 5).astype(float), weights.reshape(-1, 5)
    spread = np.sqrt(rows.var(0) + 1e-3)
    normal = (rows - rows.mean(0)) / spread
    np.testing.assert_allclose(mean, rows.mean(0), rtol=2e-7)
    np.testing.assert_allclose(variance, rows.var(0, ddof=1), rtol=1e-4)
    np.testing.assert_allclose(y.reshape(-1, 5), normal, atol=1e-3)
    expected = (weights - weights.mean(0) - normal * (weights * normal).mean(0)) / spread
    np.testing.assert_allclose(slope.reshape(-1, 5), expected, atol=1e-3)


def test_moments_far_from_zero_keep_the_spread():
    x = np.float32(5000 + np.random.default_rng(0).normal(size=(4096, 3)))
    variance = run(lambda x: sn.nn.moments(x, [0])[1], x)
    np.testing.assert_allclose(variance, x.astype(float).var(0), rtol=1e-4)


@pytest.mark.parametrize(("shape", "axis"), [((10**6,), 0), ((10**6, 3), 0), ((2, 10**6), 1)])
def test_the_mean_of_a_million_equal_numbers_does_not_drift(shape, axis):
    means = run(lambda x: sn.reduce_mean(x, axis), np.full(shape, 0.3, np.float32))
    np.testing.assert_allclose(means, 0.3, rtol=2e-7)


def test_sums_over_a_million_pixels_in_layers_do_not_drift():
    def build(x, filters, bias):
        y = sn.nn.conv2d(x, filters, 1, "SAME") + bias
        mean = sn.nn.fused_batch_norm(y, [1.0], [0.0])[1]
        slopes = sn.gradients(y, [filters, bias], sn.fill(y.shape, 1e-6) + 0 * x)
        return [mean, sn.nn.avg_pool(x, [100, 100], 1, "VALID"), *slopes]

    values = run(build, np.full((100, 100, 100, 1), 0.3, np.float32), np.ones((1, 1, 1, 1)), [0])
    for value, expected in zip(values, [0.3, 0.3, 0.3, 1], strict=True):
        np.testing.assert_allclose(value, expected, rtol=2e-5)


@both_floats
@pytest.mark.parametrize(
    "loss_of",
    [
        lambda x: sn.nn.sparse_softmax_cross_entropy_with_logits(labels=[1], logits=x),
        lambda x: sn.nn.softmax_cross_entropy_with_logits(labels=[[0, 1]], logits=x),
        lambda x: -sn.nn.log_softmax(x)[:, 1],
        lambda x: sn.reduce_logsumexp(x, 1) - x[:, 1],
        lambda x: sn.reduce_sum(
            sn.nn.sigmoid_cross_entropy_with_logits(labels=[[0, 1]], logits=x), 1
        ),
    ],
)
def test_extreme_logits_give_the_exact_loss_and_gradient(loss_of, dtype):
    loss, slope = run(lambda x: [y := loss_of(x), *sn.gradients(y, x)], [[500, -500]], dtype=dtype)
    assert (loss.tolist(), slope.tolist()) == ([1000], [[1, -1]])


def test_a_class_masked_by_minus_infinity_costs_nothing():
    def build(x):
        dense = sn.nn.softmax_cross_entropy_with_logits(labels=[[1, 0, 0]], logits=x)
        sparse = sn.nn.sparse_softmax_cross_entropy_with_logits(labels=[0], logits=x)
        return [dense, sparse], sn.gradients(dense + sparse, x)[0], sn.nn.softmax(x)

    losses, slope, probabilities = run(build, [[3, -np.inf, 3]])
    np.testing.assert_allclose(losses, np.log(2), rtol=1e-6)
    np.testing.assert_allclose([slope, probabilities], [[[-1, 0, 1]], [[0.5, 0, 0.5]]], rtol=1e-6)


FUNCTIONS = {
    "exp": (sn.exp, np.exp),
    "log": (sn.log, np.log),
    "log1p": (sn.log1p, np.log1p),
    "expm1": (sn.expm1, np.expm1),
    "sqrt": (sn.sqrt, np.sqrt),
    "rsqrt": (sn.rsqrt, lambda x: 1 / np.sqrt(x)),
    "reciprocal": (sn.reciprocal, lambda x: 1 / x),
    "tanh": (sn.tanh, np.tanh),
    "sigmoid": (sn.sigmoid, oracles.sigmoid),
    "softplus": (sn.nn.softplus, lambda x: np.logaddexp(0, x)),
    "elu": (sn.nn.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
    "floor": (sn.floor, np.floor),
    "round": (sn.round, np.rint),
    "sign": (sn.sign, np.sign),
}


@both_floats
@pytest.mark.parametrize("name", FUNCTIONS)
def test_vector_math_holds_from_the_least_float_to_the_greatest(name, dtype):
    build, oracle = FUNCTIONS[name]
    limits = np.finfo(dtype)
    exponents = np.linspace(limits.minexp - limits.nmant, limits.maxexp - 0.01, 2001)
    edges = [0, 1, 1 + limits.eps, limits.max, np.inf, np.nan]
    sizes = np.concatenate([2.0**exponents, np.linspace(0, 1.2 * np.log(limits.max), 2001), edges])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = oracle(x.astype(np.longdouble)).astype(dtype)
    actual = run(build, x, dtype=dtype)
    np.testing.assert_allclose(actual, expected, 8 * limits.eps, limits.smallest_normal)


def as_image(x):
    return sn.reshape(x, [1, 1, -1, x.shape[-1]])


def normalized(x):
    ones = sn.ones(x.shape[-1:], x.dtype)
    return sn.nn.fused_batch_norm(x, ones, ones, ones, ones, is_training=False)[0]


LANE_WISE = {
    "relu": sn.nn.relu,
    "relu6": sn.nn.relu6,
    "leaky_relu": sn.nn.leaky_relu,
    "maximum": lambda x: sn.maximum(x, 0),
    "maximum reversed": lambda x: sn.maximum(0, x),
    "minimum": lambda x: sn.minimum(x, 0),
    "minimum reversed": lambda x: sn.minimum(0, x),
    "after batch norm": lambda x: sn.nn.relu(normalized(x)),
    "after a product": lambda x: sn.nn.relu(
        sn.sign(sn.cast(sn.is_nan(x), x.dtype)) @ np.eye(35) + x
    ),
    "after a convolution": lambda x: sn.nn.relu6(
        sn.nn.conv2d(as_image(sn.cast(x > 0, x.dtype)), np.ones((3, 3, 35, 35)), 1, "SAME")
        + as_image(x)
    )[0, 0],
    "after a depthwise convolution": lambda x: sn.nn.relu(
        sn.nn.depthwise_conv2d(as_image(x), np.ones((1, 1, 35, 1)), 1, "SAME")
    )[0, 0],
}


@both_floats
@pytest.mark.parametrize("name", LANE_WISE)
def test_a_nan_shows_in_every_lane(name, dtype):
    is_nan = np.eye(35, dtype=bool)
    result = run(LANE_WISE[name], np.where(is_nan, np.nan, -1), dtype=dtype)
    np.testing.assert_array_equal(np.isnan(result), is_nan)


@both_floats
@pytest.mark.parametrize(
    "build",
    [
        lambda x: sn.reduce_max(x, 0),
        lambda x: sn.reduce_max(x, 1),
        lambda x: sn.reduce_min(x, 0),
        lambda x: sn.reduce_min(x, 1),
        lambda x: sn.nn.max_pool(as_image(x), [1, 35], 1, "VALID"),
        sn.nn.softmax,
        lambda x: sn.nn.sparse_softmax_cross_entropy_with_logits(labels=[0] * 35, logits=x),
    ],
)
def test_a_nan_anywhere_among_the_candidates_wins(build, dtype):
    assert np.isnan(run(build, np.where(np.eye(35), np.nan, 1), dtype=dtype)).all()


def test_same_padding_on_six_pixels_pads_only_the_far_side():
    def build(x):
        image = sn.reshape(x, [1, 1, 6, 1])
        ys = [
            sn.nn.conv2d(image, sn.ones([1, 3, 1, 1]), [1, 2], "SAME"),
            sn.nn.depthwise_conv2d(image, sn.ones([1, 3, 1, 1]), [1, 2], "SAME"),
            sn.nn.max_pool(-image, [1, 3], [1, 2], "SAME"),
            sn.nn.avg_pool(image, [1, 3], [1, 2], "SAME"),
        ]
        return [sn.reshape(y, [3]) for y in ys], [sn.gradients(y, x)[0] for y in ys]

    values, slopes = run(build, [1, 2, 3, 4, 5, 6])
    np.testing.assert_allclose(values, [[6, 12, 11], [6, 12, 11], [-1, -3, -5], [2, 4, 5.5]], 1e-6)
    counts = [1, 1, 2, 1, 2, 1]
    expected = [counts, counts, [-1, 0] * 3, np.divide([2, 2, 4, 2, 5, 3], 6)]
    np.testing.assert_allclose(slopes, expected, 1e-6)


def test_an_unknown_size_that_is_one_broadcasts_and_its_gradient_is_summed():
    x, y = sn.placeholder(sn.float32, [None, 2]), sn.placeholder(sn.float32, [None, 2])
    slopes, session = sn.gradients(x * y, [x, y]), sn.Session()
    for rows, expected in [(3, [[3, 3]]), (1, [[1, 1]]), (0, [[0, 0]])]:
        by_x, by_y = session.run(slopes, {x: [[5, 7]], y: np.ones((rows, 2))})
        assert (by_x.tolist(), by_y.tolist()) == (expected, [[5, 7]] * rows)


@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (sn.nn.relu, [0], [0]),
        (sn.nn.relu6, [0, 6], [0, 0]),
        (sn.abs, [0], [0]),
        (lambda x: sn.maximum(x[0], x[1]), [2, 2], [1, 0]),
        (sn.reduce_max, [2, 1, 2], [0.5, 0, 0.5]),
        (lambda x: sn.nn.max_pool(sn.reshape(x, [1, 2, 2, 1]), 2, 2), [1, 2, 2, 2], [0, 1, 0, 0]),
        (lambda x: sn.clip_by_value(x, 0, 1), [0, 1, 2], [1, 1, 0]),
        (lambda x: x[0] ** x[1], [0, 2], [0, 0]),
        (lambda x: x**0.0, [0, 2], [0, 0]),
        (lambda x: sn.div_no_nan(x[0], x[1]), [1, 0], [0, 0]),
    ],
)
def test_gradients_at_kinks_and_ties_are_those_of_tensorflow(build, x, expected):
    assert run(lambda x: sn.gradients(build(x), x)[0], x).tolist() == expected


@pytest.mark.parametrize("x", [[1e-25, 1e-25, 2], [1e-44, 1e-3, 1], [1e25, 1e25, 1e-20]])
def test_the_slopes_of_a_product_survive_its_leaving_float32(x):
    slope, (a, b, c) = (
        run(lambda x: sn.gradients(sn.reduce_prod(x), x)[0], x),
        np.float32(x).tolist(),
    )
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(slope, np.float32([b * c, a * c, a * b]), 1e-6, 1e-44)


def test_a_range_keeps_the_digits_of_a_python_step():
    steps = run(lambda start: sn.range(start, 0.25, 0.1), 0, dtype="float64")
    assert steps.tolist() == [0, 0.1, 0.2]


@pytest.mark.parametrize("dtype", ["int64", "uint32", "uint64"])
def test_a_wide_index_is_not_wrapped_into_range(dtype):
    x, far = sn.constant([5, 6, 7]), 2**32 - 1 if dtype == "uint32" else 2**32
    assert run(lambda end: x[:end], far, dtype=dtype).tolist() == [5, 6, 7]
    assert run(lambda index: x[index], 2, dtype=dtype) == 7
    with pytest.raises(sn.errors.InvalidArgumentError, match="out of range"):
        run(lambda index: x[index], far, dtype=dtype)


def test_an_index_that_its_type_cannot_hold_is_refused():
    assert run(lambda x: sn.argmax(x, output_type=sn.int8), np.arange(128)) == 127
    with pytest.raises(ValueError, match="among 129 does not fit in int8"):
        sn.argmax(np.arange(129.0), output_type=sn.int8)
