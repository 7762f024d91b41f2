"""`function` and `value_and_grad`."""

import math
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slimnet as sn
from slimnet._runtime.function import MAX_TRACES


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def counting(body):
    traces = []
    return sn.function(lambda *args, **kw: (traces.append(1), body(*args, **kw))[1]), traces


def test_a_function_is_traced_once_for_each_shape_and_type():
    double, traces = counting(lambda x: 2 * x)
    for x in [np.ones(2), np.zeros(2), [3.0, 4.0], np.ones(3), np.ones(2, np.float32), 1.5, 2.5]:
        np.testing.assert_array_equal(double(x), 2 * np.asarray(x), strict=True)
    assert len(traces) == 4


def test_only_the_latest_traces_are_kept():
    total, traces = counting(np.sum)
    for size in [*range(MAX_TRACES + 1), MAX_TRACES, 0]:
        assert total(np.ones(size)) == size
    assert len(traces) == MAX_TRACES + 2


class Frame:
    """Offers what NumPy asks of a data frame."""

    def __array__(self, dtype=None, copy=None):
        return np.array([[1, 2.5], [3, 4]], object)


@pytest.mark.parametrize(
    "x",
    [
        np.arange(12.0).reshape(3, 4).T[::-1, ::2],
        np.arange(4, dtype=">f8"),
        np.broadcast_to(0.1, (2, 3)),
        np.arange(3, dtype=np.float16),
        np.array([200, 255], np.uint8),
        np.float64(0.1),
        [[1, 2], [3, 4]],
        (0.1, 0.2),
        Frame(),
    ],
)
def test_arguments_are_read_by_value(x):
    halve = sn.function(lambda x: x / 2)
    for _ in range(3):
        np.testing.assert_array_equal(halve(x), np.asarray(x, float) / 2)


def test_integers_text_and_none_reach_the_function_as_they_are():
    f, traces = counting(lambda x, axes, how, n=None: getattr(np, how)(x, axes) * (n or 1))
    x = np.ones((2, 3, 4))
    assert f(x, (0, 1), "sum").tolist() == [6] * 4
    assert f(x, (0, 2), "sum", n=2).tolist() == [16] * 3
    assert f(x, (0, 1), "max").tolist() == f(x, (0, 1), "max").tolist() == [1] * 4
    assert len(traces) == 3


def test_structures_go_in_and_come_out():
    Pair = namedtuple("Pair", "a b")
    f = sn.function(lambda p, q: {"sum": p["w"] + q.a, "rest": (None, [q.b[1]], 3)})
    for _ in range(2):
        result = f({"w": np.ones(2)}, Pair(1.0, [np.zeros(1), np.ones(1)]))
        np.testing.assert_equal(result, {"sum": [2, 2], "rest": (None, [[1]], 3)})


def test_a_method_can_be_compiled():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @sn.function
        def apply(self, x):
            return self.factor * x

    assert [Scaler(2).apply(1.0), Scaler(3).apply(1.0)] == [2, 3]


def test_results_belong_to_the_caller_in_every_thread():
    same = sn.function(lambda x: x)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(same, np.arange(400.0).reshape(200, 2)))
    np.testing.assert_array_equal(np.ravel(results), np.arange(400))


def test_shapes_and_branches_may_depend_on_values():
    f = sn.function(lambda x: sn.cond(x[0] > 0, lambda: x[x > 0].sum(), lambda: x.min()))
    assert [f([1.0, -2, 3]), f([1.0, 2, 3]), f([-1.0, -2, 3])] == [4, 6, -2]


def test_random_ops_draw_anew_on_each_call():
    noisy = sn.function(lambda x: x + sn.random_normal([3]))
    assert not np.array_equal(noisy(np.zeros(3)), noisy(np.zeros(3)))


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda x: x if x[0] > 0 else -x, TypeError, "np.where"),
        (lambda x: math.exp(x[0]), TypeError, "NumPy in place of `math`"),
        (lambda x: x.__setitem__(0, 1), TypeError, "cannot be changed"),
        (lambda x: x * sn.Variable(1.0), ValueError, "pass weights as arguments"),
        (lambda x: x.numpy(), TypeError, "has no value"),
    ],
)
def test_what_a_trace_cannot_do_is_refused(body, error, message):
    with pytest.raises(error, match=message):
        sn.function(body)(np.ones(2))
    assert sn.get_default_graph().get_operations() == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gradient_of_rosenbrocks_function_keeps_its_arguments_type(dtype):
    x = np.random.default_rng(0).normal(size=1000).astype(dtype)
    value, grad = sn.value_and_grad(rosenbrock)(x)
    wide, expected = x.astype(float), np.zeros(1000)
    expected[1:] += 200 * (wide[1:] - wide[:-1] ** 2)
    expected[:-1] -= 400 * wide[:-1] * (wide[1:] - wide[:-1] ** 2) + 2 * (1 - wide[:-1])
    assert value.dtype == grad.dtype == dtype
    assert value == pytest.approx(rosenbrock(wide), rel=4 * float(np.finfo(dtype).eps))
    np.testing.assert_allclose(grad, expected, atol=2e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("x", "slope"), [(3, 6), (3.0, 6), ([1, 2], [2, 4]), ((1, 2), [2, 4])])
def test_integers_are_differentiated_as_float64(x, slope):
    grad = sn.value_and_grad(lambda x: np.sum(x**2))(x)[1]
    np.testing.assert_array_equal(grad, np.asarray(slope, float), strict=True)


def test_the_gradient_has_the_form_of_the_first_argument_and_zeros_where_it_is_unused():
    weights = {"w": np.ones(2), "unused": (np.ones(1), 2.0)}
    value, grad = sn.value_and_grad(lambda p, x: p["w"] @ x)(weights, [3.0, 4.0])
    np.testing.assert_equal((value, grad), (7, {"w": [3, 4], "unused": ([0], 0)}))


def test_gradients_nest():
    slope = sn.value_and_grad(lambda x, y: np.sum(x**3 * y))
    curvature = sn.value_and_grad(lambda x: np.sum(slope(x, x)[1]))
    np.testing.assert_allclose(curvature([1.0, 2.0])[1], [9, 36])


def test_compiled_functions_build_ops_when_given_tensors():
    x = sn.placeholder(sn.float32, [None])
    fetches = sn.function(rosenbrock)(x), sn.value_and_grad(rosenbrock)(x)[1]
    np.testing.assert_equal(sn.Session().run(fetches, {x: [0, 0]}), (1, [-2, 0]))


@pytest.mark.parametrize("body", [lambda x: x, lambda x: None, lambda x: (x[0], x[1])])
def test_a_gradient_needs_one_value(body):
    with pytest.raises(TypeError, match="one value"):
        sn.value_and_grad(body)(np.ones(2))
