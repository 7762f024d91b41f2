"""Rows of the op table made up at random, to reach the shapes and settings that no row lists."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import slimnet as sn
from tests.ops import checks, oracles
from tests.ops.cpu import EVERY_CPU
from tests.ops.table import Case

SIZES = st.sampled_from([1, 2, 3, 0, 4, 17, 70])
SHAPES = st.lists(SIZES, max_size=6).map(tuple).filter(lambda shape: np.prod(shape) < 100_000)
SETTINGS = st.tuples(st.sampled_from(EVERY_CPU), st.sampled_from(checks.FLOATS))


def check(settings, build, oracle, *shapes, kind="normal"):
    backend, dtype = settings
    case = Case("random", build, oracle, lambda d, n, c: [getattr(d, kind)(*s) for s in shapes])
    values = case.arrays()
    checks.Reference(case, values, dtype).check(checks.Trial(case, values, dtype, order=1), backend)


@given(SETTINGS, SHAPES, st.sampled_from(["add", "subtract", "multiply", "divide"]), st.data())
def test_broadcasting(settings, shape, name, data):
    def operand():
        sizes = [data.draw(st.sampled_from([size, 1])) for size in shape]
        return sizes[data.draw(st.integers(0, min(len(shape), 2))) :]

    check(settings, getattr(sn, name), getattr(np, name), operand(), operand(), kind="nonzero")


@given(SETTINGS, SHAPES, st.sampled_from(["sum", "mean", "max", "min"]), st.booleans(), st.data())
def test_reductions(settings, shape, name, keep, data):
    axes = data.draw(arrays.valid_tuple_axes(len(shape)))
    assume(name in ("sum", "mean") or all(shape))
    check(
        settings,
        lambda x: getattr(sn, f"reduce_{name}")(x, axes, keep),
        lambda x: getattr(np, name)(x, axes, keepdims=keep),
        shape,
        kind="distinct",
    )


@given(SETTINGS, SHAPES, st.data())
def test_indexing_and_transposing(settings, shape, data):
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    order = data.draw(st.permutations(range(np.empty(shape)[key].ndim)))
    check(
        settings,
        lambda x: sn.transpose(x[key], order),
        lambda x: np.transpose(x[key], order),
        shape,
    )


@given(SETTINGS, SHAPES.filter(len), st.data())
def test_joining_padding_and_gathering(settings, shape, data):
    axis, rank = data.draw(st.integers(-len(shape), len(shape) - 1)), len(shape)
    paddings = data.draw(arrays.arrays(int, (rank, 2), elements=st.integers(0, 1)))
    multiples = [1 + (index == axis % rank) for index in range(rank)]
    length = 3 * shape[axis] + paddings[axis].sum()
    indices = np.random.default_rng(0).integers(0, length or 1, 5 if length else 0)
    check(
        settings,
        lambda x: sn.gather(
            sn.pad(sn.concat([sn.tile(x, multiples), -x], axis), paddings), indices, axis=axis
        ),
        lambda x: np.pad(np.concatenate([x, x, -x], axis), paddings).take(indices, axis),
        shape,
    )


def pairs(high):
    return st.tuples(st.integers(1, high), st.integers(1, high))


WIDTHS = st.sampled_from([1, 2, 3, 7, 8, 16, 19, 33, 65])
PADDINGS = st.sampled_from(["SAME", "VALID"])


@given(SETTINGS, pairs(13), pairs(5), pairs(3), pairs(2), PADDINGS, WIDTHS, WIDTHS, st.booleans())
def test_convolutions(settings, pixels, taps, strides, dilations, padding, n_in, n_out, depthwise):
    spans = (np.array(taps) - 1) * dilations + 1
    pixels = np.maximum(pixels, spans) if padding == "VALID" else pixels
    name = "depthwise_conv2d" if depthwise else "conv2d"
    check(
        settings,
        lambda x, w: getattr(sn.nn, name)(x, w, strides, padding, dilations=dilations),
        lambda x, w: getattr(oracles, name)(x, w, strides, padding, dilations),
        (2, *pixels, n_in),
        (*taps, n_in, 1 + n_out // 20 if depthwise else n_out),
    )


@given(SETTINGS, pairs(13), pairs(5), pairs(4), PADDINGS, WIDTHS, st.sampled_from(["max", "avg"]))
def test_pools(settings, pixels, taps, strides, padding, width, name):
    pixels = np.maximum(pixels, taps) if padding == "VALID" else pixels
    check(
        settings,
        lambda x: getattr(sn.nn, f"{name}_pool")(x, taps, strides, padding),
        lambda x: getattr(oracles, f"{name}_pool")(x, taps, strides, padding),
        (2, *pixels, width),
        kind="distinct",
    )
