import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn


def run_fed(build, *arrays):
    """Feed the arrays, so that kernels compute the result and not the constant folder."""
    with sn.Graph().as_default(), sn.Session() as session:
        inputs = [sn.placeholder(x.dtype, x.shape) for x in arrays]
        return session.run(build(*inputs), dict(zip(inputs, arrays, strict=True)))


@pytest.mark.parametrize(
    ("unit", "dtype"), [(1e30, "f"), (1e-30, "f"), (1e200, "d"), (1e-200, "d"), (2, "f")]
)
def test_squares_outside_the_range_of_the_type_give_the_right_norm(unit, dtype):
    x = np.array([3 * unit, 4 * unit], dtype)
    (clipped,), norm = run_fed(lambda x: sn.clip_by_global_norm([x], 5), x)
    np.testing.assert_allclose(norm, 5 * unit, 1e-6)
    assert norm.dtype == clipped.dtype == dtype
    alone = run_fed(lambda x: [sn.clip_by_norm(x, 5), sn.clip_by_norm(x, 5, axes=[0])], x)
    np.testing.assert_allclose([clipped, *alone], [np.minimum(x, [3, 4])] * 3, 1e-6)


@pytest.mark.parametrize("limit", [0, 1.0, math.inf])
def test_zeros_stay_zeros_at_any_limit(limit):
    def build(x):
        clipped = sn.clip_by_global_norm([x], limit)[0]
        return [*clipped, sn.clip_by_norm(x, limit), sn.clip_by_norm(x, limit, axes=0)]

    np.testing.assert_array_equal(run_fed(build, np.zeros(3, "f")), np.zeros((3, 3)))


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_value_that_is_not_finite_makes_every_gradient_nan(bad):
    arrays = np.array([1, bad], "f"), np.ones(2, "f")
    assert np.isnan(run_fed(lambda *xs: sn.clip_by_global_norm(xs, 1.0)[0], *arrays)).all()


@given(
    st.lists(
        st.lists(st.floats(-(2.0**80), 2.0**80, width=32), max_size=20), min_size=1, max_size=4
    ),
    st.floats(1e-3, 1e3),
)
def test_clipping_keeps_the_direction_and_bounds_the_norm(lists, limit):
    arrays = [np.array(items, "f") for items in lists]
    clipped, norm = run_fed(lambda *xs: sn.clip_by_global_norm(xs, limit), *arrays)
    flat = np.concatenate(arrays)
    exact = math.hypot(*flat.tolist())
    np.testing.assert_allclose(norm, exact, 1e-6, 1e-37)
    if exact <= limit * (1 - 1e-6):
        np.testing.assert_array_equal(np.concatenate(clipped), flat)
    else:
        np.testing.assert_allclose(np.concatenate(clipped), flat * (limit / exact), 1e-6, 1e-37)


def test_a_given_norm_is_used_and_mixed_types_are_kept():
    clipped, norm = sn.clip_by_global_norm([np.float32([4]), np.float64([8])], 1.0, use_norm=4.0)
    narrow, wide, norm = sn.Session().run([*clipped, norm])
    assert (narrow, narrow.dtype, wide, wide.dtype, norm) == (1, "float32", 2, "float64", 4)


@pytest.mark.parametrize("axes", [None, [1]])
def test_the_slope_of_clipping_matches_finite_differences_and_is_one_at_zero(axes):
    def build(x):
        y = sn.reduce_sum(sn.clip_by_norm(x, 1.0, axes) * np.arange(6.0).reshape(2, 3))
        return y, sn.gradients(y, x)[0]

    x, direction = np.array([[1, -2, 3], [0.1, 0.2, 0.3]]), np.array([[1, 2, -1], [3, 1, 2]])
    ahead, behind = (run_fed(build, x + step * direction)[0] for step in (1e-6, -1e-6))
    assert np.sum(run_fed(build, x)[1] * direction) == pytest.approx((ahead - behind) / 2e-6)
    np.testing.assert_allclose(run_fed(build, 0 * x)[1].ravel(), np.arange(6))


def test_multitask_clipping_passes_none_through_and_keeps_zeros():
    variables = [sn.Variable([1.0, 2.0]) for _ in range(4)]
    grads = [*map(sn.constant, ([10.0, 15.0], [0.0, 5.0], [0.0, 0.0])), None]
    pairs, norm = sn.train.clip_gradients_by_global_norm(
        zip(grads, variables, strict=True), clip_norm=1.0
    )
    clipped, paired = zip(*pairs, strict=True)
    assert clipped[3] is None and list(paired) == variables
    values, norm = sn.Session().run([clipped[:3], norm])
    assert norm == pytest.approx(350**0.5)
    np.testing.assert_allclose(values, np.array([[10, 15], [0, 5], [0, 0]]) / 350**0.5, 1e-6)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="clip_norm must be zero or more"):
        sn.clip_by_norm([1.0], -1)
    with pytest.raises(TypeError, match="sequence"):
        sn.global_norm(sn.ones([2]))
    with pytest.raises(TypeError, match="float32 and float64"):
        sn.global_norm([[1, 2]])
