import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import slimnet as sn
from slimnet._base import shapes


@given(mutually_broadcastable_shapes(num_shapes=2, min_side=0), st.data())
def test_broadcasting_with_hidden_sizes_never_contradicts_numpy(pair, data):
    assert shapes.broadcast(*pair.input_shapes) == pair.result_shape
    hidden = [
        tuple(data.draw(st.sampled_from([size, None])) for size in shape)
        for shape in pair.input_shapes
    ]
    assert shapes.compatible(shapes.broadcast(*hidden), pair.result_shape)


def test_a_shape_reads_as_in_tensorflow_1():
    shape = sn.TensorShape([None, np.int64(3)])
    assert [size.value for size in shape.dims] == list(shape) == [None, 3]
    assert (shape[-1].value, shape.ndims, shape.num_elements(), str(shape)) == (
        3,
        2,
        None,
        "(None, 3)",
    )
    assert [2] + shape[1:] + [4] == [2, 3, 4]  # noqa: RUF005
    assert shape.merge_with([5, None]).num_elements() == 15
    assert sn.TensorShape(None).with_rank(2) == sn.TensorShape(shape.dims[:1] * 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: sn.TensorShape([-1]),
        lambda: sn.TensorShape(None).as_list(),
        lambda: sn.TensorShape([2]).merge_with([3]),
        lambda: sn.TensorShape([2]).with_rank(2),
        lambda: sn.TensorShape([2]).with_rank_at_least(2),
        lambda: sn.TensorShape([None]).assert_is_fully_defined(),
    ],
)
def test_a_contradiction_is_a_value_error(call):
    with pytest.raises(ValueError):
        call()
