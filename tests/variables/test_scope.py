import threading

import numpy as np
import pytest

import slimnet as sn


def value_of(tensor):
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        return session.run(tensor)


def test_name_scopes_do_not_rename_variables():
    with sn.variable_scope("a"), sn.name_scope("ops"), sn.variable_scope("b"):
        weights, one = sn.get_variable("w", [1]), sn.constant(1, name="one")
    assert (weights.name, one.name) == ("a/b/w:0", "a/ops/b/one:0")


def test_creating_twice_and_sharing_what_is_missing_are_errors():
    sn.get_variable("w", [2])
    with pytest.raises(ValueError, match="w already exists"):
        sn.get_variable("w", [2])
    with sn.variable_scope("a", reuse=True), pytest.raises(ValueError, match="a/w does not exist"):
        sn.get_variable("w", [2])


@pytest.mark.parametrize("wrong", [{"shape": [3]}, {"dtype": sn.float64}])
def test_sharing_checks_shape_and_type(wrong):
    sn.get_variable("w", [2])
    sn.get_variable_scope().reuse_variables()
    with pytest.raises(ValueError, match="Trying to share variable w"):
        sn.get_variable("w", **wrong)


def test_reuse_is_inherited_and_ends_with_its_scope():
    with sn.variable_scope("a") as scope:
        scope.reuse_variables()
        with sn.variable_scope("b", reuse=False) as inner:
            assert inner.reuse is True
    assert sn.get_variable_scope().reuse is False


def test_auto_reuse_creates_and_regularizes_once():
    found = []
    for _ in range(2):
        with sn.variable_scope("a", reuse=sn.AUTO_REUSE, regularizer=sn.nn.l2_loss):
            found.append(sn.get_variable("w", initializer=[3.0, 4.0]))
    assert found[0] is found[1]
    assert value_of(sn.losses.get_regularization_losses()) == [12.5]


def test_default_names_count_up_and_restart_in_a_reopened_scope():
    def names():
        with sn.variable_scope(None, "layer") as first:
            pass
        with sn.variable_scope(None, "layer") as second:
            return [first.name, second.name]

    for _ in range(2):
        with sn.variable_scope("net"):
            assert names() == ["net/layer", "net/layer_1"]
    assert names() + names() == ["layer", "layer_1", "layer_2", "layer_3"]


def test_a_scope_object_is_entered_by_its_own_name_and_left_unchanged():
    with sn.variable_scope("a") as scope:
        pass
    with sn.variable_scope("elsewhere"), sn.variable_scope(scope, reuse=sn.AUTO_REUSE):
        assert sn.get_variable("w", []).name == "a/w:0"
    assert scope.reuse is False
    assert [v.name for v in scope.trainable_variables()] == ["a/w:0"]


def test_an_error_leaves_the_scope():
    with pytest.raises(KeyError), sn.variable_scope("a"):
        raise KeyError
    assert sn.get_variable("w", []).name == "w:0"


def test_threads_have_their_own_scope():
    seen = []
    with sn.variable_scope("a"):
        thread = threading.Thread(target=lambda: seen.append(sn.get_variable_scope().name))
        thread.start()
        thread.join()
    assert seen == [""]


def test_custom_getters_nest_inner_around_outer():
    def doubled(getter, *args, **kwargs):
        return 2 * getter(*args, **kwargs)

    def shifted(getter, name, **kwargs):
        return getter(name, **kwargs) + 1

    with (
        sn.variable_scope("a", custom_getter=doubled),
        sn.variable_scope("b", custom_getter=shifted),
    ):
        assert value_of(sn.get_variable("w", initializer=5.0)) == 11


def test_layers_work_under_a_getter_that_returns_tensors():
    def doubled(getter, *args, **kwargs):
        return 2 * getter(*args, **kwargs)

    with sn.variable_scope("a", custom_getter=doubled):
        y = sn.slim.linear([[1.0, 2.0]], 1, weights_initializer=sn.ones_initializer)
    assert value_of(y) == [[6]]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"initializer": np.array([1, 2], np.int64)}, np.array([1, 2], np.int64)),
        ({"initializer": [1, 2], "dtype": sn.float64}, np.array([1.0, 2.0])),
        ({"initializer": lambda: [7.0]}, np.float32([7])),
        ({"shape": [2], "initializer": sn.ones_initializer}, np.float32([1, 1])),
        ({"shape": [2], "initializer": lambda shape, dtype: np.full(shape, 3)}, np.float32([3, 3])),
        ({"shape": [2], "dtype": sn.int32}, np.int32([0, 0])),
        ({"shape": [2], "dtype": sn.bool}, np.array([False, False])),
    ],
)
def test_forms_of_initializer(arguments, expected):
    np.testing.assert_array_equal(
        value_of(sn.get_variable("w", **arguments)), expected, strict=True
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "must be fully defined"),
        ({"shape": [None, 2]}, "must be fully defined"),
        ({"shape": [2], "initializer": [1.0, 2.0]}, "do not specify shape"),
        ({"shape": [2], "initializer": lambda shape, dtype: [1.0]}, "gave the shape"),
        ({"shape": [2], "constraint": abs}, "not supported"),
        ({"shape": [2, 2], "partitioner": lambda shape, dtype: [2, 2]}, "one axis at most"),
    ],
)
def test_bad_requests_create_nothing(arguments, message):
    with pytest.raises(ValueError, match=message):
        sn.get_variable("w", **arguments)
    assert sn.global_variables() == []


def test_a_variable_does_not_wait_for_the_block_it_is_made_in():
    with sn.control_dependencies([sn.placeholder(sn.float32)]):
        weights = sn.get_variable("w", initializer=[2.0], regularizer=sn.nn.l2_loss)
    assert value_of([weights, sn.losses.get_regularization_loss()]) == [[2], 2]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("as_function", [False, True])
def test_parts_join_to_the_initial_value_and_share_the_gradient(axis, as_function):
    whole = np.arange(20, dtype=np.float32).reshape(5, 4)
    start = {"shape": [5, 4], "initializer": sn.constant_initializer(whole)}
    weights = sn.get_variable(
        "w", partitioner=sn.fixed_size_partitioner(3, axis),
        **(start if as_function else {"initializer": whole}),
    )  # fmt: skip
    joined, grads = value_of([weights + 0, sn.gradients(sn.nn.l2_loss(weights), list(weights))])
    np.testing.assert_array_equal(joined, whole)
    for grad, part in zip(grads, np.array_split(whole, 3, axis), strict=True):
        np.testing.assert_array_equal(grad, part)


def test_parts_are_scaled_for_the_fan_of_the_whole():
    sn.set_random_seed(0)
    weights = sn.get_variable(
        "w", [400, 50], initializer=sn.variance_scaling_initializer(),
        partitioner=sn.fixed_size_partitioner(4),
    )  # fmt: skip
    assert value_of(weights + 0).std() == pytest.approx(400**-0.5, rel=0.03)


def test_global_step_is_made_once_and_neither_trained_nor_regularized():
    with sn.variable_scope("", regularizer=sn.nn.l2_loss):
        step = sn.slim.get_or_create_global_step()
    assert (step.name, value_of(step)) == ("global_step:0", 0)
    assert sn.trainable_variables() == sn.losses.get_regularization_losses() == []
    with pytest.raises(ValueError, match="already exists"):
        sn.slim.create_global_step()
    assert sn.slim.get_global_step(sn.Graph()) is None


def test_a_variable_named_global_step_is_it_if_it_is_an_integer():
    sn.Variable(0.0, name="global_step")
    with pytest.raises(TypeError, match="integer"):
        sn.slim.get_global_step()
    with sn.Graph().as_default():
        assert sn.Variable(0, name="global_step") is sn.slim.get_global_step()


@pytest.mark.parametrize(
    "make",
    [
        lambda: sn.Variable(1.0, collections="mine"),
        lambda: sn.get_variable("w", [1], collections="mine"),
        lambda: sn.slim.model_variable("w", [1], collections="mine"),
        lambda: sn.slim.bias_add(
            sn.ones([1, 1]), lambda x: x * sn.get_variable("w", [], collections="mine")
        ),
    ],
)
def test_a_string_names_one_collection(make):
    make()
    assert len(sn.get_collection("mine")) == 1 and sn.get_collection("m") == []


def test_a_string_is_one_pattern():
    variables = [sn.Variable(1.0, name="head"), sn.Variable(1.0, name="body")]
    assert sn.slim.filter_variables(variables, "head") == variables[:1]
    assert sn.slim.filter_variables(variables, None, "head") == variables[1:]


def test_a_partitioner_refuses_an_axis_or_a_size_that_cannot_be():
    with pytest.raises(ValueError, match=r"\[4\] along axis 1"):
        sn.get_variable("w", [4], partitioner=sn.fixed_size_partitioner(2, axis=1))
    with pytest.raises(ValueError, match="min_slice_size"):
        sn.min_max_variable_partitioner(2, min_slice_size=0)


def test_an_error_in_an_initializer_names_the_variable():
    with pytest.raises(TypeError, match="conv1/weights, a uint8 variable"):
        sn.slim.conv2d(np.ones((1, 4, 4, 1), np.uint8), 2, 3, scope="conv1")
