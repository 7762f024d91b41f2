"""Weights for classes, pixels and targets; weight decay; and the losses that forgive outliers."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import blobs, linear, mlp

RNG = np.random.default_rng(0)


def fitted(network, x, y, loss=None, **options):
    model = sn.Model(network, x.shape[1:], loss=loss, seed=0, dtype="float64")
    model.fit(x, y, **{"epochs": 2, "optimizer": sn.train.GradientDescentOptimizer(0.1)} | options)
    return np.concatenate([value.ravel() for value in model.get_weights().values()])


@pytest.mark.parametrize("form", ["integers", "one-hot", "binary"])
def test_class_weights_are_weights_of_the_examples(form):
    x, y = blobs()[0], (np.arange(60) % 4 == 0).astype(int)
    labels = np.eye(2)[y] if form == "one-hot" else y
    start = (
        (linear(1), x, y, "binary_cross_entropy") if form == "binary" else (linear(2), x, labels)
    )
    for given, factors in (("balanced", [60 / 90, 60 / 30]), ({1: 5}, [1, 5])):
        wanted = fitted(*start, sample_weight=np.take(factors, y))
        np.testing.assert_allclose(fitted(*start, class_weight=given), wanted)


@pytest.mark.parametrize(
    ("loss", "given", "message"),
    [
        ("mse", "balanced", "targets are classes"),
        (None, {3: 1}, "from 0 to 2"),
        (None, {0: -1}, "negative"),
    ],
)
def test_class_weights_that_cannot_apply_are_refused(loss, given, message):
    with pytest.raises(ValueError, match=message):
        fitted(linear(3), blobs()[0], np.eye(3)[blobs()[1]], loss, class_weight=given)


@pytest.mark.parametrize(
    ("loss", "junk"), [("cross_entropy", 255), ("mse", np.nan), ("mse", 1e300)]
)
def test_a_target_with_no_weight_may_be_anything(loss, junk):
    x, weights = RNG.normal(size=(8, 3, 5, 2)), RNG.integers(0, 3, (8, 3, 5))
    y = RNG.integers(0, 2, (8, 3, 5)) if loss == "cross_entropy" else RNG.normal(size=x.shape)
    spoiled = y.copy()
    spoiled[weights == 0] = junk

    def network(x):
        return slim.conv2d(x, 2, 1, activation_fn=None)

    # Each pixel by itself is an example of the same layer.
    flat = x.reshape(-1, 1, 1, 2), y.reshape(-1, 1, 1, *y.shape[3:])
    wanted = fitted(network, *flat, loss, sample_weight=weights.ravel(), batch_size=120)
    np.testing.assert_allclose(fitted(network, x, spoiled, loss, sample_weight=weights), wanted)


def test_gaps_in_the_targets_are_left_out_of_training_and_of_validation():
    x = RNG.normal(size=(400, 3))
    y = np.column_stack([5000 + x[:, 0], 1e-3 * x[:, 1]])
    gappy = np.where(RNG.random(y.shape) < 0.3, np.nan, y)
    known, model = ~np.isnan(gappy), sn.Model(mlp(n_outputs=2), (3,), loss="mse", seed=0)
    history = model.fit(x, gappy, epochs=30, sample_weight=known, validation_data=(x, gappy, known))
    errors = np.square(model.predict(x) - y)
    assert np.all(errors.mean(0) < 0.02 * y.var(0))
    assert history["val_loss"][-1] == pytest.approx(np.mean(errors * known), 1e-2)


def test_mae_and_huber_match_numpy():
    x, y = 3 * RNG.normal(size=(2, 50, 2))
    errors = abs(x - y)
    huber = np.where(errors < 1, errors**2 / 2, errors - 0.5)
    for loss, wanted in (("mae", errors), ("huber", huber)):
        model = sn.Model(lambda x: 1 * x, (2,), loss=loss)
        assert model.evaluate(x, y) == {"loss": pytest.approx(wanted.mean(), 1e-5)}


def test_weight_decay_shrinks_weights_and_not_biases():
    x, y = blobs()
    start, options = (linear(3), x, y), {"epochs": 1}
    still = fitted(*start, optimizer=None, learning_rate=0)
    for more in ({}, {"optimizer": None, "learning_rate": lambda _: 0.1}):
        change = fitted(*start, weight_decay=0.5, **options | more) - fitted(
            *start, **options | more
        )
        np.testing.assert_allclose(change, -0.05 * still, atol=1e-12)
        assert not change[-3:].any()


def test_validation_split_holds_out_the_same_rows_in_every_call():
    x, y = blobs(100)
    seen = []

    def note(x, y, rng):
        seen[-1].update(x[:, 0].tolist())
        return x, y

    model = sn.Model(mlp(), (4,), seed=0)
    for _ in range(2):
        seen.append(set())
        history = model.fit(x, y, epochs=1, validation_split=0.2, augment=note)
    is_held = [value not in seen[0] for value in x[:, 0].tolist()]
    assert seen[0] == seen[1] and sum(is_held) == 20
    assert history["val_loss"] == [pytest.approx(model.evaluate(x[is_held], y[is_held])["loss"])]


def test_a_new_network_learns_faint_maps_whose_channels_come_first():
    def network(x):
        return sn.transpose(slim.conv1d(x, 2, 1, activation_fn=sn.sigmoid), [0, 2, 1])

    x = np.random.default_rng(0).normal(size=(256, 5, 2))
    y = 1 / (1 + np.exp(-x.transpose(0, 2, 1) / 4))
    model = sn.Model(network, (5, 2), loss="mse", seed=0)
    model.fit(x, y, epochs=60)
    assert np.std(model.predict(x) - y) < 0.1 * y.std()
