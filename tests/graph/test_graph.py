"""Names, scopes, collections and operators."""

import operator

import numpy as np
import pytest

import slimnet as sn


def name_of(name):
    return sn.no_op(name).name


def test_a_taken_name_gets_the_next_free_suffix():
    names = ["a", "a", "a_2", "a", "A", "a_1"]
    assert list(map(name_of, names)) == ["a", "a_1", "a_2", "a_3", "A_4", "a_1_1"]


def test_scopes_nest_repeat_and_can_be_entered_again():
    with sn.name_scope("outer") as outer:
        with sn.name_scope(None, "inner"):
            assert name_of("op") == "outer/inner/op"
        with sn.name_scope(""):
            assert name_of("op") == "op"
    with sn.name_scope("outer"):
        assert name_of("op") == "outer_1/op"
        with sn.name_scope(outer):
            assert (name_of("inner"), name_of(outer)) == ("outer/inner_1", "outer")


def test_an_error_leaves_every_block():
    graph, before = sn.get_default_graph(), sn.no_op()
    with (
        pytest.raises(ZeroDivisionError),
        sn.name_scope("scope"),
        sn.device("/cpu:0"),
        sn.control_dependencies([before]),
        sn.Graph().as_default(),
    ):
        raise ZeroDivisionError
    op = sn.no_op("op")
    assert (op.graph, op.name, op.device, op.control_inputs) == (graph, "op", "", [])


@pytest.mark.parametrize("name", ["a b", "a:0", "^a", "a\n", "é", "/", "a b/", "a:0/"])
def test_a_name_that_a_graph_def_could_not_hold_is_refused(name):
    with pytest.raises(ValueError, match="not a valid name"):
        name_of(name)


def test_an_op_that_was_refused_is_not_in_the_graph():
    x = sn.placeholder(sn.float32, [2])
    with pytest.raises(ValueError):
        sn.matmul(x, x)
    assert (x.graph.get_operations(), x.consumers()) == ([x.op], [])


def test_ops_go_to_the_graph_of_their_inputs():
    with sn.Graph().as_default() as graph:
        x, value = sn.placeholder(sn.float32, [2, 2]), sn.Variable([1.0, 2.0])
        size = sn.shape(x)[0]
    results = [
        1 - x[0] / 2 * value,
        sn.reduce_mean(sn.nn.dropout(x, rate=0.5)),
        sn.concat([[[1.0, 2.0]], x], 0),
        sn.unstack(x)[0],
        sn.one_hot([0], size),
        sn.zeros([size, 2]),
        sn.reshape([1, 2], [size]),
        sn.random_normal([2, size]),
        sn.convert_to_tensor([[1, 2], [3, size]], sn.int32),
        sn.gradients(sn.nn.softmax(x), x)[0],
        sn.group(value.assign([0.0, 0.0])),
    ]
    assert {result.graph for result in results} == {graph}
    assert sn.get_default_graph().get_operations() == []


def test_tensors_of_two_graphs_cannot_meet():
    with sn.Graph().as_default():
        foreign = sn.constant(1.0)
    with pytest.raises(ValueError, match="different graphs"):
        sn.constant(1.0) + foreign
    with (
        pytest.raises(ValueError, match="not an element of this graph"),
        sn.control_dependencies([foreign]),
    ):
        pass


def test_a_finalized_graph_runs_but_does_not_grow():
    x = sn.placeholder(sn.float32)
    y = sn.reduce_sum(x)
    x.graph.finalize()
    assert sn.Session().run(y, {x: [1, 2]}) == 3
    for change in (lambda: y + y, lambda: sn.add_to_collection("a", 1)):
        with pytest.raises(RuntimeError, match="finalized"):
            change()


def test_control_dependencies_add_up_and_none_clears_them():
    first, second = sn.no_op(), sn.constant(1)
    with sn.control_dependencies([first]), sn.control_dependencies([second, first]):
        assert sn.no_op().control_inputs == [first, second.op]
        with sn.control_dependencies(None):
            assert sn.no_op().control_inputs == []


def test_a_collection_is_copied_and_filtered_by_the_start_of_names():
    items = [sn.constant(1, name=name) for name in ("conv1/w", "conv2/w", "dense/conv1")]
    for item in [*items, "nameless"]:
        sn.add_to_collections(["mine", "mine"], item)
    sn.get_collection("mine").clear()
    assert sn.get_collection("mine") == [*items, "nameless"]
    assert sn.get_collection("mine", "conv") == items[:2]
    assert sn.get_collection("mine", ".*1") == items[::2]
    sn.get_default_graph().clear_collection("mine")
    assert sn.get_collection("mine") == []


def test_looking_up_a_name_tells_what_is_wrong_with_it():
    graph = sn.constant(1, name="one").graph
    for lookup, name, error in [
        (graph.get_tensor_by_name, "one", ValueError),
        (graph.get_tensor_by_name, "one:-1", ValueError),
        (graph.get_tensor_by_name, "one:1", KeyError),
        (graph.get_operation_by_name, "one:0", ValueError),
        (graph.get_operation_by_name, "two", KeyError),
    ]:
        with pytest.raises(error, match=name):
            lookup(name)


@pytest.mark.parametrize(
    "name",
    ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lt", "le", "gt", "ge"],
)
def test_operators_take_arrays_on_either_side(name):
    function, a, b = getattr(operator, name), np.array([[1.0, 2], [3, 4]]), np.eye(2) + 2
    results = [function(sn.constant(a), b), function(a, sn.constant(b))]
    np.testing.assert_allclose(sn.Session().run(results), [function(a, b)] * 2, rtol=1e-14)


def test_a_python_number_takes_the_type_of_the_tensor_with_all_its_digits():
    x = sn.constant(1, sn.float64)
    assert sn.Session().run([x * 0.1, 0.1 / x, np.float32(2) * x]) == [0.1, 0.1, 2]


def test_a_python_integer_takes_the_type_of_the_other_operand():
    results = [
        sn.maximum(0, [0.5, -1.0]),
        sn.stack([0.5, 0]),
        sn.stack([0, 0.5])[::-1],
        sn.one_hot(0, 2, on_value=0.5, off_value=0),
    ]
    assert [result.tolist() for result in sn.Session().run(results)] == [[0.5, 0]] * 4


def test_numpy_treats_a_tensor_as_one_object():
    a, b = sn.constant([2.0, 3.0]), sn.constant([4.0, 5.0])
    assert sn.Session().run(np.prod([a, b])).tolist() == [8, 15]
    assert np.tanh(a).op.type == "Tanh"


def test_a_tensor_has_no_truth_value_and_iterates_only_over_a_known_size():
    assert len(list(sn.zeros([3, 2]))) == 3
    with pytest.raises(TypeError, match="no truth value"):
        bool(sn.constant(True))
    with pytest.raises(TypeError, match="cannot iterate"):
        iter(sn.placeholder(sn.float32, [None]))


def test_what_is_known_of_a_shape_passes_through_shape_arithmetic():
    x = sn.placeholder(sn.float32, [None, 4, 6])
    sizes = sn.shape(x)
    assert sn.reshape(x, [sizes[0], sizes[1] * sizes[2]]).shape.as_list() == [None, 24]
    assert sn.zeros(sn.concat([sizes[:2], [5]], 0)).shape.as_list() == [None, 4, 5]
    assert sn.ones(sn.shape(x, out_type=sn.int64)[::-1]).shape.as_list() == [6, 4, None]


def test_set_shape_adds_knowledge_and_refuses_a_contradiction():
    x = sn.placeholder(sn.float32, [None, 3])
    x.set_shape([2, None])
    assert x.shape == x.op.get_attr("shape") == [2, 3]
    with pytest.raises(ValueError, match="Incompatible shapes"):
        x.set_shape([2, 4])
