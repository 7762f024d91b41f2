import numpy as np
import pytest

import slimnet as sn


def run(fetches):
    session = sn.Session()
    session.run(sn.global_variables_initializer())
    return session.run(fetches)


def test_every_path_and_every_y_adds_its_share():
    x = sn.constant(3.0)
    square = x * x
    assert run(sn.gradients([square, square * x, x, square], [x, square, x])) == [40, 5, 40]


def test_grad_ys_weigh_each_element():
    x = sn.constant([1.0, 2.0])
    (slope,) = sn.gradients([x * x, x], x, [[10, 100], None])
    assert run(slope).tolist() == [21, 401]


def test_stop_gradients_make_a_derivative_partial():
    a = sn.constant(1.0)
    b = 2 * a
    assert run(sn.gradients(a + b, [a, b])) == [3, 1]
    assert run(sn.gradients(a + b, [a, b], stop_gradients=[a, b])) == [1, 1]


def test_an_unconnected_x_gets_none_or_zeros():
    x, whole = sn.constant([1.0, 2.0]), sn.constant(1)
    for y in (
        sn.stop_gradient(x),
        sn.cast(sn.cast(x, sn.int32) * whole, sn.float32),
        sn.ones_like(x),
    ):
        assert sn.gradients(y, [x, whole]) == [None, None]
        assert run(sn.gradients(y, x, unconnected_gradients="zero"))[0].tolist() == [0, 0]


def test_all_reads_of_a_variable_count():
    weight = sn.Variable(3.0)
    with sn.control_dependencies([sn.no_op()]):
        later = weight * weight
    assert run(sn.gradients(weight + later + weight.read_value(), weight)) == [8]


def test_a_gradient_knows_the_shape_of_its_x():
    x = sn.placeholder(sn.float32, [None, 3])
    y = sn.reshape(x, sn.placeholder(sn.int32)) * sn.placeholder(sn.float32)
    assert sn.gradients(y, x)[0].shape.as_list() == [None, 3]


def test_derivatives_of_any_order_are_ordinary_ops():
    y = sn.exp(2 * (x := sn.constant(0.0, sn.float64)))
    derivatives = [y := sn.gradients(y, x)[0] for _ in range(5)]
    np.testing.assert_allclose(run(derivatives), [2, 4, 8, 16, 32])


def test_the_size_of_the_gradient_is_linear_however_many_paths_there_are():
    y = x = sn.constant(1.0)
    for _ in range(100):
        y = y + y
    before = x.graph.version
    assert run(sn.gradients(y, x)) == [2.0**100]
    assert x.graph.version < 10 * before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: sn.gradients(x, [1.0]), TypeError, "tensors and variables"),
        (lambda x: sn.gradients([x, x], x, [x]), ValueError, "1 grad_ys for 2 ys"),
        (lambda x: sn.gradients(x, x, sn.ones([3])), ValueError, "shapes differ"),
        (lambda x: sn.gradients(x, x, sn.ones([2], sn.float64)), ValueError, "expected float32"),
        (lambda x: sn.gradients(x, x, unconnected_gradients="nan"), ValueError, "not 'nan'"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(sn.ones([2]))


def test_a_grad_y_of_the_wrong_shape_is_not_broadcast_when_it_is_fed():
    x, weights = sn.placeholder(sn.float32, [None]), sn.placeholder(sn.float32, [None])
    (slope,) = sn.gradients(sn.tanh(x), x, weights)
    with pytest.raises(sn.errors.InvalidArgumentError, match="Incompatible shapes"):
        sn.Session().run(slope, {x: [1], weights: [1, 2, 3]})
