import contextvars

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet import slim

RNG = np.random.default_rng(0)


def started():
    session = sn.Session()
    session.run(sn.global_variables_initializer())
    return session


def test_inner_scopes_and_keywords_win_and_a_dict_replaces_all():
    @slim.add_arg_scope
    def layer(a=0, b=0, c=0):
        return a, b, c

    with slim.arg_scope([layer], a=1, b=1) as outer:
        with slim.arg_scope([layer], b=2, c=2):
            assert (layer(), layer(c=3)) == ((1, 2, 2), (1, 2, 3))
            with slim.arg_scope(outer):
                assert layer() == (1, 1, 0)
        assert contextvars.Context().run(layer) == (0, 0, 0)
    assert layer() == (0, 0, 0)


def test_a_refused_scope_leaves_the_outer_one_in_force():
    with slim.arg_scope([slim.conv2d], stride=2) as outer:
        with pytest.raises(ValueError, match="add_arg_scope"), slim.arg_scope([print], end=""):
            pass
        assert slim.current_arg_scope() == outer


def test_aliases_share_defaults_but_ranks_do_not():
    with slim.arg_scope([slim.convolution2d], stride=2):
        assert slim.conv2d(sn.ones([1, 4, 4, 1]), 1, 1).shape == [1, 2, 2, 1]
        assert slim.conv1d(sn.ones([1, 4, 1]), 1, 1).shape == [1, 4, 1]


@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 5))
def test_conv1d_is_a_correlation(n_taps, rate, extra):
    x = np.random.default_rng(extra).normal(size=(2, (n_taps - 1) * rate + 1 + extra, 3))
    with sn.Graph().as_default():
        y = slim.conv1d(x, 2, n_taps, padding="VALID", rate=rate, activation_fn=None)
        y, weights = started().run([y, slim.get_unique_variable("Conv/weights")])
    expected = sum(x[:, tap * rate :][:, : extra + 1] @ weights[tap] for tap in range(n_taps))
    np.testing.assert_allclose(y, expected, atol=1e-12)


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 5), st.sampled_from(["SAME", "VALID"]))
def test_conv2d_undoes_the_size_of_its_transpose_at_any_fed_size(n_taps, stride, size, padding):
    with sn.Graph().as_default():
        x = sn.placeholder(sn.float32, [None, None, None, 2])
        large = slim.conv2d_transpose(x, 3, n_taps, stride, padding)
        small = slim.conv2d(large, 2, n_taps, stride, padding)
        y = started().run(small, {x: np.ones((2, size, 3, 2))})
    assert y.shape == (2, size, 3, 2)


@pytest.mark.parametrize("shape", [(2, 5, 3), (0, 5, 3), (2, 0, 3)])
def test_dense_and_flatten_take_sizes_known_only_when_fed(shape):
    x, value = sn.placeholder(sn.float64, [None, None, 3]), RNG.normal(size=shape)
    fetches = [slim.flatten(slim.linear(x, 4)), *slim.get_variables_by_name("weights")]
    y, weights = started().run(fetches, {x: value})
    np.testing.assert_allclose(y, (value @ weights).reshape(shape[0], shape[1] * 4), atol=1e-12)


def test_variables_of_an_activation_belong_to_the_model():
    slim.fully_connected(sn.ones([1, 2]), 2, lambda x: x * sn.get_variable("slope", []), scope="a")
    assert [v.op.name for v in slim.get_model_variables()] == ["a/weights", "a/biases", "a/slope"]


def test_a_shared_layer_adds_its_variables_to_new_collections_once():
    slim.fully_connected(sn.ones([1, 2]), 2, scope="a")
    for _ in range(2):
        slim.fully_connected(sn.ones([1, 2]), 2, scope="a", reuse=True, variables_collections=["x"])
    assert sn.get_collection("x") == sn.global_variables()


@pytest.mark.parametrize("shape", [(8, 3), (4, 5, 3), (2, 3, 4, 3)])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_is_one_op_that_always_has_the_moving_statistics(shape, training):
    y = slim.batch_norm(sn.ones(shape), is_training=training)
    assert (y.op.type, y.op.get_attr("is_training")) == ("FusedBatchNormV3", training)
    names = [x.op.inputs[0].op.name for x in y.op.inputs[3:]]
    assert names == ["BatchNorm/moving_mean", "BatchNorm/moving_variance"]
    assert len(sn.get_collection(sn.GraphKeys.UPDATE_OPS)) == 2 * training


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("debias", [False, True])
def test_batch_norm_follows_its_flag_and_updates_only_in_training(in_place, debias):
    x, flag = RNG.normal(3, 2, (10, 2)), sn.placeholder(sn.bool, [])
    y = slim.batch_norm(
        x, 0.75, is_training=flag, zero_debias_moving_mean=debias,
        updates_collections=None if in_place else sn.GraphKeys.UPDATE_OPS,
    )  # fmt: skip
    step, session = [y, sn.get_collection(sn.GraphKeys.UPDATE_OPS)], started()
    for _ in range(2):
        trained = session.run(step, {flag: True})[0]
    np.testing.assert_allclose(trained, (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-3), atol=1e-7)
    share = 1 - 0.75**2
    mean, variance = x.mean(0) * (1 if debias else share), 1 + share * (x.var(0, ddof=1) - 1)
    for _ in range(2):
        inferred = session.run(step, {flag: False})[0]
        np.testing.assert_allclose(inferred, (x - mean) / np.sqrt(variance + 1e-3), atol=1e-7)


def test_a_shared_batch_norm_can_be_debiased_twice():
    for reuse in (None, True):
        slim.batch_norm(sn.ones([2, 3]), zero_debias_moving_mean=True, reuse=reuse, scope="bn")
    assert len(slim.get_variables(suffix="biased.*")) == 2


def test_batch_weights_count_like_repeated_examples():
    x = RNG.normal(size=(3, 2))
    weighted, repeated = slim.batch_norm(x, batch_weights=[2, 0, 1]), slim.batch_norm(x[[0, 0, 2]])
    weighted, repeated = started().run([weighted, repeated])
    np.testing.assert_allclose(weighted[[0, 0, 2]], repeated, atol=1e-7)


def test_layer_norm_standardizes_each_example():
    x = RNG.normal(5000, 1, (3, 4, 50)).astype(np.float32)
    y = slim.layer_norm(x)
    y = started().run(y)
    np.testing.assert_allclose([y.mean((1, 2)), y.std((1, 2)) - 1], 0, atol=1e-3)


def test_dropout_follows_its_flag():
    sn.set_random_seed(0)
    flag = sn.placeholder_with_default(False, [])
    y, session = slim.dropout(sn.ones([4000]), 0.25, is_training=flag), sn.Session()
    assert (session.run(y) == 1).all()
    dropped = session.run(y, {flag: True})
    assert set(dropped) == {0, 4}
    assert dropped.mean() == pytest.approx(1, abs=0.1)
    assert not np.array_equal(dropped, session.run(y, {flag: True}))


@given(st.integers(1, 3), st.integers(1, 3), st.sampled_from(["MAX", "AVG"]))
def test_pool_reduces_dilated_windows(n_taps, rate, kind):
    x, span = np.random.default_rng(0).normal(size=(2, 8, 9, 2)), (n_taps - 1) * rate + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, (span, span), (1, 2))[..., ::rate, ::rate]
    with sn.Graph().as_default():
        y = sn.Session().run(slim.pool(x, n_taps, kind, dilation_rate=rate))
    np.testing.assert_allclose(
        y, (np.max if kind == "MAX" else np.mean)(windows, (4, 5)), atol=1e-12
    )


def image(*shape):
    return sn.placeholder(sn.float32, shape or [None, 8, 8, 3])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: slim.conv2d(image(), 2, 3, data_format="NCHW"), "NCHW is not supported"),
        (lambda: slim.max_pool2d(image(), 2, data_format="NCHW"), "NCHW is not supported"),
        (lambda: slim.batch_norm(image(), data_format="CHWN"), "Invalid data_format"),
        (lambda: slim.batch_norm(image(), renorm=True), "not supported"),
        (lambda: slim.convolution(image(1, 4, 4, 4, 1), 2, 3), "3-D layers are not supported"),
        (lambda: slim.pool(image(1, 4, 4, 4, 1), 2, "MAX"), "3-D layers are not supported"),
        (lambda: slim.conv2d(image(1, 4, 1), 2, 3), "expects input with rank 4, got 3"),
        (lambda: slim.conv2d(image(1, 4, 4, None), 2, 3, scope="c"), "c: .*undefined number"),
        (lambda: slim.conv2d(image(), 2.5, 3), "num_outputs must be a positive integer"),
        (lambda: slim.conv2d(image(), 2, [3, 3, 3]), "positive integer or 2"),
        (lambda: slim.conv2d(image(), 2, 3, stride=1.5), "positive integer or 2"),
        (lambda: slim.conv2d(image(), 2, 3, padding="FULL"), "'SAME' or 'VALID'"),
        (lambda: slim.fully_connected(image(4), 2), "rank of at least 2"),
        (lambda: slim.batch_norm(sn.placeholder(sn.float32)), "undefined rank"),
        (lambda: slim.pool(image(), 2, "MAX", "SAME", dilation_rate=2), "needs 'VALID'"),
        (lambda: slim.pool(image(), 5, "MAX", dilation_rate=2), "does not fit"),
        (
            lambda: slim.linear(image(), 2, weights_initializer=np.ones((3, 5))),
            "must have the shape",
        ),
    ],
)
def test_bad_layers_say_why(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("module", "name", "reason"),
    [
        (slim, "conv3d", "3-D layers are not supported"),
        (sn.nn, "max_pool3d", "3-D layers are not supported"),
        (slim, "queues", "queues and input pipelines are not supported"),
        (slim, "VariableDeviceChooser", "parameter servers are not supported"),
        (sn, "SparseTensor", "sparse tensors are not supported"),
        (sn, "float16", "half precision"),
        (sn, "misspelt", "no attribute 'misspelt'$"),
    ],
)
def test_names_that_are_left_out_say_so(module, name, reason):
    with pytest.raises(AttributeError, match=reason):
        getattr(module, name)


def test_variables_are_found_by_scope_name_and_pattern():
    x = sn.ones([1, 2])
    with sn.variable_scope("net") as scope:
        slim.stack(x, slim.fully_connected, [2, 2], scope="fc")
    other = sn.Variable(0.0, name="old_weights")

    def names(variables):
        return [variable.op.name for variable in variables]

    assert names(slim.get_variables_by_name("weights")) == [
        "net/fc/fc_1/weights",
        "net/fc/fc_2/weights",
    ]
    assert slim.get_variables_by_suffix("weights")[-1] is other
    assert slim.get_variables(scope) == slim.get_model_variables()
    assert names(slim.get_variables_to_restore(["net", "net/fc"], ["net/fc/fc_2", ".*biases"])) == [
        "net/fc/fc_1/weights"
    ]
    assert slim.filter_variables(sn.global_variables(), ["weights"], reg_search=False) == []
    with pytest.raises(ValueError, match="net/fc"):
        slim.get_unique_variable("net/fc")
    with pytest.raises(TypeError, match="exclude"):
        slim.get_variables_to_restore(exclude="net")


def test_analyze_vars_prints_each_variable(capsys):
    slim.conv2d(sn.ones([1, 4, 4, 3], sn.float64), 2, 3, scope="c")
    assert slim.model_analyzer.analyze_vars(sn.global_variables(), print_info=True) == (56, 448)
    assert "c/weights:0 (float64 3x3x3x2) [54, bytes: 432]\n" in capsys.readouterr().out


def test_batch_norm_refuses_a_negative_epsilon():
    with pytest.raises(ValueError, match="norm: epsilon cannot be negative"):
        slim.batch_norm(sn.ones([2, 2, 2]), epsilon=-1.0, scope="norm")


def test_a_regularizer_may_return_a_number():
    total = slim.apply_regularization(lambda weights: 1.5, [sn.ones([2]), sn.ones([3])])
    assert started().run(total) == 3
