import pickle

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import assert_same_weights, blobs, linear, mlp


def pixel_classifier(x):
    return slim.conv2d(x, 3, 1, activation_fn=None)


@pytest.mark.parametrize(("network", "shape"), [(mlp(), (4,)), (pixel_classifier, (2, 5, 4))])
def test_cross_entropy_matches_numpy_for_integer_and_one_hot_labels(network, shape):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(9, *shape)), rng.integers(0, 3, (9, *shape[:-1]))
    models = [sn.Model(network, shape, seed=0, dtype="float64") for _ in range(2)]
    for model, labels in zip(models, (y, np.eye(3)[y]), strict=True):
        model.fit(x, labels, epochs=2, optimizer=sn.train.GradientDescentOptimizer(0.1))
        powers = np.exp(models[0].predict(x))
        chances = powers / powers.sum(-1, keepdims=True)
        np.testing.assert_allclose(model.predict_proba(x), chances)
        assert model.evaluate(x, labels) == pytest.approx({
            "loss": -np.log(np.take_along_axis(chances, y[..., None], -1)).mean(),
            "accuracy": (chances.argmax(-1) == y).mean(),
        })  # fmt: skip


def test_binary_cross_entropy_holds_at_extreme_logits():
    model = sn.Model(lambda x: 1 * x, (1,), loss="binary_cross_entropy")
    x = [-500, 0.5, 500]
    np.testing.assert_allclose(model.predict_proba(x)[:, 0], [0, 1 / (1 + np.exp(-0.5)), 1], 1e-6)
    assert model.evaluate(x, [True, True, True]) == pytest.approx(
        {"loss": (500 + np.log1p(np.exp(-0.5))) / 3, "accuracy": 2 / 3}
    )
    with pytest.raises(ValueError, match="label -1"):
        model.evaluate(x, [-1, 1, 1])


@pytest.mark.parametrize(
    "loss",
    [
        "mse",
        lambda labels, outputs: sn.square(labels - outputs),
        lambda labels, outputs: sn.reduce_mean(sn.square(labels - outputs), -1),
        lambda labels, outputs: sn.square(labels - outputs[:, 0]),
    ],
)
def test_a_vector_of_targets_is_a_column_and_never_broadcasts(loss):
    x, y = blobs()
    models = [sn.Model(linear(), (4,), loss=loss, seed=0) for _ in range(2)]
    for model, targets in zip(models, (y, y[:, None]), strict=True):
        model.fit(x, targets, epochs=2)
        expected = np.mean((model.predict(x)[:, 0] - y) ** 2)
        assert model.evaluate(x, targets) == pytest.approx({"loss": expected}, rel=1e-5)
    assert_same_weights(*models)


def sparse(labels, outputs):
    return sn.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=outputs)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_custom_loss_is_saved_as_a_graph(is_fitted):
    x, y = blobs()
    custom, named = (sn.Model(mlp(), (4,), loss=loss, seed=0) for loss in (sparse, "cross_entropy"))
    for model in (custom, named) if is_fitted else ():
        model.fit(x, y, epochs=1)
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(custom))))
    options = {"epochs": 2, "optimizer": sn.train.AdamOptimizer(0.01)}
    assert loaded.fit(x, y, **options) == named.fit(x, y, **options)


def test_a_loss_that_could_not_be_traced_yet_is_given_to_load(tmp_path):
    def interval(labels, outputs):
        low, high = sn.unstack(labels, 2, axis=1)
        return sn.nn.relu(low - outputs[:, 0]) + sn.nn.relu(outputs[:, 0] - high)

    sn.Model(lambda x: 1 * x, (1,), loss=interval).save(tmp_path / "m.slimnet")
    with pytest.raises(ValueError, match="pass that function to `load`"):
        sn.load(tmp_path / "m.slimnet").evaluate([5], [[0, 1]])
    assert sn.load(tmp_path / "m.slimnet", loss=interval).evaluate([5], [[0, 1]]) == {"loss": 4}


@pytest.mark.parametrize(
    ("loss", "n_outputs", "message"),
    [
        (lambda labels, outputs: sn.reduce_mean(outputs), 1, "one loss for each example"),
        (lambda labels, outputs: 1.0, 1, "must return a float32 tensor"),
        (lambda labels, outputs: outputs * sn.Variable(1.0), 1, "must not make variables"),
        ("cross_entropy", 1, "two or more classes"),
        ("mse", 2, r"targets like the network's outputs, of shape \(2,\)"),
        ("hinge", 1, "`loss` is 'cross_entropy'"),
    ],
)
def test_a_loss_that_does_not_fit_is_explained(loss, n_outputs, message):
    with pytest.raises(ValueError, match=message):
        sn.Model(linear(n_outputs), (4,), loss=loss).fit(*blobs(), epochs=1)


def test_a_regression_has_no_probabilities():
    with pytest.raises(ValueError, match="predict_proba needs"):
        sn.Model(linear(), (4,), loss="mse").predict_proba(blobs()[0])


@pytest.mark.parametrize(
    ("loss", "squash"), [("cross_entropy", sn.nn.softmax), ("binary_cross_entropy", sn.sigmoid)]
)
def test_a_network_that_ends_in_probabilities_is_not_squashed_twice(loss, squash):
    x, y = blobs()
    networks = mlp(), lambda x: squash(mlp()(x))
    plain, squashed = (sn.Model(network, (4,), loss=loss, seed=0) for network in networks)
    expected = plain.fit(x, np.eye(3)[y], epochs=3)["loss"]
    assert squashed.fit(x, np.eye(3)[y], epochs=3)["loss"] == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(squashed.predict_proba(x), plain.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "standardize", "message"),
    [("cross_entropy", False, "no logit"), ("mse", True, "targets' mean"), ("mse", False, None)],
)
def test_a_last_layer_with_the_default_relu_is_warned_of_once(recwarn, loss, standardize, message):
    x, y = blobs()
    model = sn.Model(lambda x: sn.slim.fully_connected(x, 3), 4, loss=loss, standardize=standardize)
    for _ in range(2):
        model.fit(x, np.eye(3)[y], epochs=1)
    found = [(each.filename, message in str(each.message)) for each in recwarn]
    assert found == ([(__file__, True)] if message else [])
