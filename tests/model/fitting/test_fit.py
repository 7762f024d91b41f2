import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import assert_same_weights, blobs, cnn, digits, linear, mlp, normed_mlp


def descent(rate):
    return sn.train.GradientDescentOptimizer(rate)


def recorder(batches):
    def augment(x, y, rng):
        batches.append((x, y))
        return x, y

    return augment


@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_steps_match_numpy_with_weights_a_penalty_and_a_remainder(clip_norm):
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(7, 3)), rng.normal(size=7), rng.random(7)
    network = linear(weights_regularizer=slim.l2_regularizer(0.3))
    model = sn.Model(network, (3,), loss="mse", seed=0, dtype="float64")
    w, b = model.get_weights().values()
    batches = []
    history = model.fit(
        x, y, epochs=1, batch_size=4, optimizer=descent(0.1), sample_weight=weights,
        clip_norm=clip_norm, augment=recorder(batches),
    )  # fmt: skip

    total = 0
    for inputs, targets in batches:
        shares = weights[[list(y).index(target) for target in targets]][:, None]
        errors = inputs @ w + b - targets[:, None]
        total += (shares * errors**2).sum() + len(inputs) * 0.15 * (w**2).sum()
        by_w, by_b = inputs.T @ (shares * errors) / 2 + 0.3 * w, (shares * errors).sum(0) / 2
        factor = min(1, (clip_norm or np.inf) / np.sqrt((by_w**2).sum() + by_b[0] ** 2))
        w, b = w - 0.1 * factor * by_w, b - 0.1 * factor * by_b
    np.testing.assert_allclose(model.get_weights()["out/weights"], w, rtol=1e-7)
    np.testing.assert_allclose(model.get_weights()["out/biases"], b, rtol=1e-7)
    assert history == {"loss": [pytest.approx(total / 7)]}


@pytest.mark.parametrize("n", [1, 8, 9, 17, 21])
def test_every_example_is_used_once_an_epoch_even_under_batch_norm(n):
    batches = []
    model = sn.Model(normed_mlp, (1,), seed=0)
    model.fit(np.arange(n), np.arange(n) % 10, epochs=2, batch_size=8, augment=recorder(batches))
    seen = np.concatenate([x[:, 0] for x, _ in batches]).reshape(2, n)
    np.testing.assert_equal(np.sort(seen), [np.arange(n)] * 2)
    assert all(min(n, 4) <= len(x) <= 8 for x, _ in batches)
    assert n == 1 or not np.array_equal(*seen)
    assert np.isfinite(model.predict(np.arange(n))).all()


def test_each_example_counts_once_in_the_loss():
    x, y = blobs(65)
    model = sn.Model(mlp(), (4,), seed=0)
    history = model.fit(x, y, epochs=1, learning_rate=0, validation_data=(x, y))
    figures = model.evaluate(x, y)
    assert history["loss"] == [pytest.approx(figures["loss"], rel=1e-6)]
    assert (history["val_loss"], history["val_accuracy"]) == (
        [figures["loss"]],
        [figures["accuracy"]],
    )


def test_predict_is_as_good_as_training_after_a_short_fit():
    (x, y), test = digits()
    model = sn.Model(cnn, (8, 8, 1), seed=0)
    model.fit(x, y, epochs=3)
    assert model.evaluate(*test)["accuracy"] > 0.85


@pytest.mark.parametrize(
    "options",
    [{}, {"updates_collections": None}, {"zero_debias_moving_mean": True}],
)
def test_statistics_are_those_of_the_data_under_the_final_weights(options):
    x, y = blobs(300)
    model = sn.Model(lambda x: normed_mlp(x, **options), (4,), seed=0)
    model.fit(x + 100, y, epochs=1, batch_size=16)
    before = model.predict(x)
    weights = model.get_weights()
    sums = (x + 100).astype(float) @ weights["fc1/weights"]
    np.testing.assert_allclose(weights["fc1/BatchNorm/moving_mean"], sums.mean(0), atol=1e-4)
    np.testing.assert_allclose(weights["fc1/BatchNorm/moving_variance"], sums.var(0), rtol=1e-3)
    np.testing.assert_array_equal(model.predict(x), before)


def test_other_update_ops_run_with_each_step_and_not_in_predict():
    def network(x):
        steps = sn.Variable(0.0, trainable=False, name="steps")
        sn.add_to_collection(sn.GraphKeys.UPDATE_OPS, steps.assign_add(1.0))
        return linear(3)(x)

    x, y = blobs()
    model = sn.Model(network, (4,))
    model.fit(x, y, epochs=2, batch_size=20)
    model.predict(x)
    assert model.get_weights()["steps"] == 6


def test_the_seed_decides_everything():
    def trained(seed):
        model = sn.Model(normed_mlp, (4,), seed=seed)
        model.fit(*blobs(), epochs=2, batch_size=16)
        return model

    assert_same_weights(trained(3), trained(3))
    assert_same_weights(*(trained(np.random.default_rng(5)) for _ in range(2)))
    for seeds in ((3, 4), (None, None)):
        assert not np.array_equal(*(trained(seed).get_weights()["out/weights"] for seed in seeds))


def test_a_second_fit_draws_another_order():
    batches, model = [], sn.Model(mlp(), (4,), seed=0)
    for _ in range(2):
        model.fit(*blobs(), epochs=1, augment=recorder(batches))
    assert not np.array_equal(batches[0][1], batches[1][1])


def test_a_frozen_scope_keeps_its_weights_and_its_statistics():
    (x, y), _ = digits()
    model = sn.Model(cnn, (8, 8, 1), seed=0)
    before = model.get_weights()
    model.fit(x[:99], y[:99], epochs=1, freeze="conv1")
    for name, value in model.get_weights().items():
        assert np.array_equal(value, before[name]) == name.startswith("conv1/"), name


def test_a_learning_rate_function_is_asked_at_each_step():
    asked = []
    model = sn.Model(mlp(), (4,), seed=0)
    before = model.get_weights()
    model.fit(*blobs(), epochs=2, batch_size=30, learning_rate=lambda at: asked.append(at) or 0.0)
    assert asked == [0, 0.25, 0.5, 0.75]
    np.testing.assert_equal(model.get_weights(), before)


def test_one_optimizer_serves_many_fits_and_may_read_the_global_step():
    def rate():
        return 0.1 * sn.cast(sn.slim.get_global_step() < 1, sn.float32)

    optimizer, models = sn.train.MomentumOptimizer(rate, 0.9), []
    for epochs in (1, 3):
        models.append(sn.Model(mlp(), (4,), seed=0))
        models[-1].fit(*blobs(), epochs=epochs, optimizer=optimizer)
    assert_same_weights(*models)


def test_divergence_raises_and_leaves_the_model_as_it_was():
    x, y = blobs()
    model = sn.Model(mlp(n_outputs=1), (4,), loss="mse", seed=0)
    before = model.predict(x)
    with pytest.raises(FloatingPointError, match=r"diverged.*the loss is"):
        model.fit(x, y, epochs=50, optimizer=descent(1e3))
    with pytest.raises(FloatingPointError, match=r"diverged.*is not finite"):
        model.fit(x, 1e10 * y, epochs=1, optimizer=descent(1e35))
    np.testing.assert_array_equal(model.predict(x), before)


def test_ctrl_c_keeps_what_was_learned():
    def rate(progress):
        if progress > 0.9:
            raise KeyboardInterrupt
        return 0.05

    x, y = blobs()
    model = sn.Model(normed_mlp, (4,), seed=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y, epochs=20, learning_rate=rate)
    assert model.evaluate(x, y)["accuracy"] > 0.9


def test_standardize_learns_raw_units_once():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(400, 2))
    x = np.column_stack([5000 + z[:, 0], 1e-4 * z[:, 1], np.full(400, 0.1)])
    y = 3e5 + 1e4 * (z[:, 0] - z[:, 1])
    model = sn.Model(mlp(n_outputs=1), (3,), loss="mse", seed=0, standardize=True)
    history = model.fit(x, y, epochs=40)
    assert np.std(model.predict(x)[:, 0] - y) < 0.1 * y.std()
    assert history["loss"][-1] == pytest.approx(model.evaluate(x, y)["loss"], rel=0.05)
    model.fit(2 * x, y, epochs=1)
    scales = model.get_weights()["standardize/input_scale"]
    np.testing.assert_allclose(scales[:2], x.std(0)[:2], rtol=1e-4)


@pytest.mark.parametrize(("verbose", "is_drawn"), [(1, True), (0, False), (None, False)])
def test_the_bar_is_drawn_on_request_and_not_into_a_file(capsys, verbose, is_drawn):
    sn.Model(mlp(), (4,)).fit(*blobs(), epochs=3, verbose=verbose)
    out, err = capsys.readouterr()
    assert not out and bool(err) == ("3/3" in err and "loss" in err) == is_drawn


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"epochs": 0}, ValueError, "epochs"),
        ({"epochs": 1.5}, TypeError, "epochs"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"optimizer": "adam"}, TypeError, "optimizer"),
        ({"optimizer": descent(1), "learning_rate": 1}, ValueError, "its own rate"),
        ({"learning_rate": -1}, ValueError, "learning_rate"),
        ({"learning_rate": lambda progress: np.nan}, ValueError, r"learning_rate\(0\)"),
        ({"clip_norm": 0}, ValueError, "clip_norm"),
        ({"freeze": ["fc"]}, ValueError, "no variable in the scope 'fc'"),
        ({"freeze": ["fc1", "out"]}, ValueError, "nothing to train"),
        ({"resume": True}, ValueError, "logdir"),
        ({"validation_data": np.zeros((2, 4))}, ValueError, "pair"),
        ({"validation_data": ([[0, 0, 0, np.nan]], [0])}, ValueError, "validation x"),
        ({"sample_weight": np.ones(59)}, ValueError, "each of the 60"),
        ({"sample_weight": -np.ones(60)}, ValueError, "negative"),
        ({"augment": lambda x, y, rng: x}, ValueError, "pair"),
        ({"augment": lambda x, y, rng: (x, y + 3)}, ValueError, "augmented y"),
        ({"augment": lambda x, y, rng: (x[:5], y[:5])}, ValueError, "shape that it gets"),
    ],
)
def test_a_bad_argument_is_named(options, error, message):
    with pytest.raises(error, match=message):
        sn.Model(mlp(), (4,)).fit(*blobs(), **{"epochs": 1} | options)


def test_the_default_rate_is_divided_among_many_inputs():
    def network(x):
        x = slim.separable_conv2d(x, 8, 3, activation_fn=None, scope="separable")
        return linear(3)(slim.flatten(x))

    model, rng = sn.Model(network, (4, 4, 96), seed=0), np.random.default_rng(0)
    before = model.get_weights()
    model.fit(rng.normal(size=(3, 4, 4, 96)), [0, 1, 1], epochs=1, learning_rate=lambda _: 0.01)
    # Adam's first step is the rate itself.
    moves = {name: np.abs(new - before[name]).max() for name, new in model.get_weights().items()}
    expected = dict.fromkeys(before, 0.01)
    expected |= {"separable/pointwise_weights": 0.01 * 64 / 96, "out/weights": 0.01 * 64 / 128}
    assert moves == pytest.approx(expected, rel=1e-3)


def test_a_short_fit_does_not_undo_long_training_here_or_elsewhere():
    (x, y), _ = digits()
    here, elsewhere = (sn.Model(mlp((32,), 10), (8, 8, 1), seed=seed) for seed in (0, 1))
    here.fit(x, y, epochs=40)
    elsewhere.set_weights(here.get_weights())
    trained = here.evaluate(x, y)["loss"]
    for model in (here, elsewhere, elsewhere):
        model.fit(x, y, epochs=1)
        assert model.evaluate(x, y)["loss"] < 1.2 * trained


def test_weights_that_were_set_but_are_untrained_learn_at_the_full_rate():
    models = [sn.Model(mlp(), (4,), seed=0) for _ in range(2)]
    models[1].set_weights(models[0].get_weights())
    assert_same_weights(*(m.shrink(*blobs(), sn.Budget(flops=0.5), epochs=9) for m in models))
