"""A kernel that is given an array of the wrong type, rank or layout says so when it is made."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from slimnet._base.epilogue import Epilogue
from slimnet._base.recurrence import Cell, Forward
from slimnet._base.windows import Slide
from slimnet._cpu import isa, rows
from slimnet._cpu.arrays import as_span
from slimnet._cpu.kernels import CpuKernels

POINT = (Slide(4, 1, 1, 1, 0, 4),) * 2
IMAGES, FILTERS, MATRIX, ROW = (2, 4, 4, 6), (1, 1, 6, 6), (6, 6), (6,)
GATES, STATES, STATE = (3, 2, 8), (3, 2, 2), (2, 2)


def lstm(k, gates, y, h, c, earlier_h, earlier_c, driven, first_h, first_c):
    out = Forward(gates, y, h, c, earlier_h, earlier_c, np.zeros((3, 2, 0), np.float32))
    cell = Cell(np.zeros((2, 8), np.float32), (), None, None, None, 0, np.inf, np.inf, False)
    return k.lstm_forward(out, driven, first_h, first_c, cell, False)


# For each kernel: how to make it, and the shapes of its arrays, of which the first is written.
KERNELS = {
    "add": (lambda k, out, a, b: k.elementwise("AddV2", out, [a, b]), [MATRIX] * 3),
    "convolve": (
        lambda k, out, x, w, bias, addend: k.convolve(
            out, x, w, POINT, Epilogue(bias, addend), depthwise=False, transposed=False, steady=True
        ),
        [IMAGES, IMAGES, FILTERS, ROW, IMAGES],
    ),
    "filter_gradient": (
        lambda k, out, x, grad: k.filter_gradient(out, x, grad, POINT, depthwise=False),
        [FILTERS, IMAGES, IMAGES],
    ),
    "pool": (lambda k, out, x: k.pool("MaxPool", out, x, POINT), [IMAGES] * 2),
    "moments": (lambda k, *arrays: k.moments(*arrays), [ROW, ROW, IMAGES]),
    "normalize": (
        lambda k, *arrays: k.normalize(*arrays[:5], 1e-3, Epilogue(arrays[5])),
        [IMAGES, IMAGES, ROW, ROW, ROW, ROW],
    ),
    "softmax": (lambda k, out, x: k.softmax(out, x, False), [MATRIX] * 2),
    "cross_entropy": (lambda k, *arrays: k.cross_entropy(*arrays), [ROW, *[MATRIX] * 3]),
    "update": (
        lambda k, value, grad: k.update(
            "ApplyGradientDescent", [value], grad, None, [np.ones((), np.float32)], False
        ),
        [MATRIX] * 2,
    ),
    "lstm": (lstm, [GATES, STATES, STATE, STATE, STATES, STATES, GATES, STATE, STATE]),
}
FAULTS = {
    "type": lambda x: x.astype(np.float64),
    "layout": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", KERNELS)
def test_any_one_array_of_another_type_or_layout_is_refused(name, fault):
    make, shapes = KERNELS[name]
    good = [np.zeros(shape, np.float32) for shape in shapes]
    assert make(CpuKernels(1), *good) is not None
    for place, array in enumerate(good):
        with pytest.raises((TypeError, ValueError)):
            make(CpuKernels(1), *good[:place], FAULTS[fault](array), *good[place + 1 :])


@pytest.mark.parametrize("name", KERNELS)
def test_an_output_that_cannot_be_written_is_refused(name):
    make, shapes = KERNELS[name]
    out, *inputs = [np.zeros(shape, np.float32) for shape in shapes]
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        make(CpuKernels(1), out, *inputs)


def test_an_array_of_another_rank_is_refused():
    out, x = np.zeros(IMAGES, np.float32), np.zeros((8, 4, 6), np.float32)
    with pytest.raises(ValueError, match="dimensions"):
        rows.Pool(isa.table(4), POINT, True, x, out, 1, None)


def test_floats_get_only_the_functions_of_their_own_type():
    x = np.zeros(MATRIX, np.float32)
    with pytest.raises(TypeError, match="another type"):
        rows.Softmax(isa.table(8), x, x, 1)
    with pytest.raises(TypeError, match="1-byte"):
        isa.table(1)


@given(st.data(), arrays.array_shapes(max_dims=4))
def test_a_span_holds_every_element_of_a_strided_array_and_ends_on_two_of_them(data, shape):
    whole = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    part = whole[tuple(data.draw(st.slices(n)) for n in shape)].T
    span, first = as_span(part)
    for index in np.ndindex(part.shape):
        assert span[first + np.dot(index, part.strides) // 4] == part[index]
    if part.size:
        assert (span[0], span[-1]) == (part.min(), part.max())
