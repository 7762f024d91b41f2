"""Training a trained model: few examples wreck nothing, and new tasks are learned."""

import copy
import functools

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import blobs, cnn, digits, linear, mlp, normed_mlp

(X, Y), TEST = digits()


@functools.cache
def _trained():
    model = sn.Model(cnn, (8, 8, 1), seed=0)
    model.fit(X, Y, epochs=15)
    return model


@pytest.fixture(params=["own", ".onnx", ".tflite"])
def model(request, tmp_path):
    if request.param == "own":
        return copy.deepcopy(_trained())
    _trained().export(path := tmp_path / f"m{request.param}")
    return sn.load(path)


def accuracy(model, x=TEST[0], y=TEST[1]):
    return model.evaluate(x, y)["accuracy"]


@pytest.mark.parametrize("rows", [np.flatnonzero(Y == 8)[:30], [0], range(30)], ids=str)
def test_a_few_examples_wreck_nothing(model, rows):
    before = accuracy(model)
    model.fit(X[rows], Y[rows], epochs=3)
    assert accuracy(model) > before - 0.01 > 0.95


@pytest.mark.parametrize("weight", [1, 1000])
@pytest.mark.parametrize("share", [0.2, 0.5])
def test_wrong_labels_wreck_nothing(model, share, weight):
    rng, before = np.random.default_rng(0), accuracy(model)
    labels = np.where(rng.random(200) < share, rng.integers(10, size=200), Y[:200])
    model.fit(X[:200], labels, epochs=10, sample_weight=np.full(200, weight))
    assert accuracy(model) > before - 0.01


@pytest.mark.parametrize(("n_examples", "least"), [(50, 0.7), (500, 0.93)])
def test_renumbered_classes_are_learned(model, n_examples, least):
    model.fit(X[:n_examples], (Y[:n_examples] + 3) % 10, epochs=10)
    assert accuracy(model, TEST[0], (TEST[1] + 3) % 10) > least


def test_dimmer_images_are_learned(model):
    assert accuracy(model, TEST[0] / 5) < 0.7
    model.fit(X[:500] / 5, Y[:500], epochs=5)
    assert accuracy(model, TEST[0] / 5) > 0.9


def test_long_training_does_not_keep_a_model_from_another_task():
    x, y = blobs(4000)
    model = sn.Model(mlp((32,)), (4,), seed=0)
    model.fit(x, y, epochs=30)
    model.fit(x[:500, ::-1], y[:500], epochs=10)
    assert accuracy(model, x[:, ::-1], y) > 0.94


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_regressor_learns_targets_in_other_units(scale):
    x = blobs(400)[0]
    model = sn.Model(mlp((32,), 1), (4,), loss="mse", seed=0)
    model.fit(x, x[:, 0], epochs=20)
    model.fit(x, y := scale * (x[:, :1] + x[:, 1:2] + 9), epochs=20)
    assert np.std(model.predict(x) - y) < 0.1 * y.std()


@pytest.mark.parametrize("rows", [Y == 3, slice(1), slice(30), Y < 2, slice(600)], ids=str)
def test_statistics_never_move_for_data_that_is_predicted_well(rows):
    model = copy.deepcopy(_trained())
    model.fit(X[rows], Y[rows], epochs=1, learning_rate=1e-12)
    np.testing.assert_allclose(model.predict(X), _trained().predict(X), atol=1e-4)


def test_statistics_move_for_many_examples_that_they_do_not_fit():
    model = copy.deepcopy(_trained())
    model.fit(X / 5, Y, epochs=1, learning_rate=1e-12)
    assert accuracy(model, TEST[0] / 5) > 0.95


def test_many_short_fits_learn_about_as_well_as_one_long_one():
    model = sn.Model(mlp((32,), 10), (8, 8, 1), seed=0)
    for _ in range(10):
        model.fit(X, Y, epochs=1)
    assert accuracy(model) > 0.94


@pytest.mark.parametrize("depth", [10, 20])
def test_a_deep_plain_network_learns(depth):
    model = sn.Model(mlp((64,) * depth, 10), (8, 8, 1), seed=0)
    model.fit(X, Y, epochs=20)
    assert accuracy(model) > 0.9


def test_a_network_that_cannot_learn_is_refused_with_the_reason():
    with pytest.raises(ValueError, match=r"BatchNorm.* would normalize each example by itself"):
        sn.Model(normed_mlp, (4,)).fit(*blobs(), epochs=1, batch_size=1)
    model = sn.Model(lambda x: sn.nn.softmax(linear(1)(x)), (4,), loss="binary_cross_entropy")
    with pytest.raises(ValueError, match="softmax over one unit"):
        model.fit(blobs()[0], blobs()[1] > 0, epochs=1)


def test_a_finished_run_is_not_taken_over_by_other_labels(tmp_path):
    x, y = blobs()
    sn.Model(mlp(), (4,)).fit(x, y, epochs=1, logdir=tmp_path)
    sn.Model(mlp(), (4,)).fit(x.astype(float), y.tolist(), epochs=1, logdir=tmp_path, resume=True)
    with pytest.raises(ValueError, match="the data differs from that run's, in its target"):
        sn.Model(mlp(), (4,)).fit(x, np.roll(y, 1), epochs=1, logdir=tmp_path, resume=True)


def exported(network, shape, tmp_path, ending=".onnx"):
    sn.Model(network, shape, seed=0).export(tmp_path / f"m{ending}")
    return sn.load(tmp_path / f"m{ending}")


@pytest.mark.parametrize(
    ("n_outputs", "targets", "loss"),
    [
        (1, lambda x, y: y > 0, "binary_cross_entropy"),
        (3, lambda x, y: x[:, :3] > 1, "binary_cross_entropy"),
        (3, lambda x, y: y, "cross_entropy"),
        (3, lambda x, y: np.eye(3)[y], "cross_entropy"),
        (1, lambda x, y: y, "mse"),
        (4, lambda x, y: x, "mse"),
    ],
)
def test_the_targets_decide_the_loss_of_a_file(n_outputs, targets, loss, tmp_path):
    model, (x, y) = exported(linear(n_outputs), (4,), tmp_path), blobs()
    told = sn.load(tmp_path / "m.onnx", loss=loss)
    assert model.evaluate(x, targets(x, y)) == told.evaluate(x, targets(x, y))
    assert model.fit(x, targets(x, y), epochs=2) == told.fit(x, targets(x, y), epochs=2)
    assert model.outputs["output"].loss.name == loss


def pixels(x):
    return 30 * slim.conv2d(x, 3, 1, activation_fn=None)


def first(x):
    return sn.transpose(x, [0, 3, 1, 2])


@pytest.mark.parametrize("ending", [".onnx", ".tflite", ".pb"])
def test_a_files_own_probabilities_are_kept_and_its_logits_scored(ending, tmp_path):
    x = np.random.default_rng(0).normal(size=(5, 2, 4, 2))
    logits, y = sn.Model(pixels, x.shape[1:], seed=0).predict(x), x[..., [0, 1, 0]] > 0
    model = exported(
        lambda x: slim.flatten(first(sn.sigmoid(pixels(x)))), x.shape[1:], tmp_path, ending
    )
    np.testing.assert_array_equal(model.predict_proba(x), model.predict(x))
    wanted = np.mean(np.logaddexp(0, np.where(y, -logits, logits)))
    assert model.evaluate(x, y.transpose(0, 3, 1, 2).reshape(5, -1))["loss"] == pytest.approx(
        wanted, 1e-4
    )

    def places_first(x):
        return sn.transpose(sn.reshape(first(pixels(x)), [-1, 3, 8]), [0, 2, 1])

    model = exported(places_first, x.shape[1:], tmp_path, ending)
    np.testing.assert_allclose(model.predict_proba(x).sum(2), 1, 1e-5)
