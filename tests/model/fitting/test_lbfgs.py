"""``optimizer="lbfgs"``."""

import numpy as np
import pytest
from scipy import optimize, sparse, special

import slimnet as sn
from slimnet import slim
from slimnet._model.fitting import lbfgs
from tests.model.networks import assert_same_weights, blobs, linear, mlp, normed_mlp

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = X @ [[1], [-2], [0.5]] + 0.3 * RNG.normal(size=(120, 1)) + 1
WAVE = np.sin(X[:, :1]) * X[:, 1:2]
LBFGS = {"optimizer": "lbfgs"}


def smooth(x):
    return linear()(slim.fully_connected(x, 16, sn.tanh, scope="hidden"))


def regressor(network=smooth, **options):
    return sn.Model(network, (3,), loss="mse", seed=0, **options)


@pytest.mark.parametrize("part_elements", [1 << 20, 150])
def test_it_ends_at_weighted_ridge_regressions_solution(part_elements, monkeypatch):
    monkeypatch.setattr(lbfgs, "_PART_ELEMENTS", part_elements)
    weights = RNG.uniform(0, 2, len(X))
    model = regressor(linear(weights_regularizer=slim.l2_regularizer(0.1)), dtype="float64")
    history = model.fit(X, Y, epochs=200, sample_weight=weights, weight_decay=0.2, **LBFGS)
    a = np.column_stack([X, np.ones(len(X))])
    gram = a.T * weights @ a / len(X) + np.diag([0.15, 0.15, 0.15, 0])
    wanted = np.linalg.solve(gram, a.T * weights @ Y / len(X))
    np.testing.assert_allclose(np.vstack([*model.get_weights().values()]), wanted, 1e-6)
    assert len(history["loss"]) < 40
    penalty = 0.05 * np.square(wanted[:3]).sum()
    errors = weights * (a @ wanted - Y).T ** 2
    assert history["loss"][-1] == pytest.approx(errors.mean() + penalty)


def test_it_finds_the_logistic_regression_that_scipy_does():
    y = Y[:, 0] + RNG.normal(size=len(Y)) > 1
    model = sn.Model(linear(), (3,), loss="binary_cross_entropy", dtype="float64", seed=0)
    model.fit(X, y, epochs=100, **LBFGS)
    best = optimize.minimize(
        lambda w: -special.log_expit((2 * y - 1) * (X @ w[:3] + w[3])).mean(), np.zeros(4)
    )
    assert model.evaluate(X, y)["loss"] == pytest.approx(best.fun, 1e-7)


@pytest.mark.parametrize(
    ("x_unit", "x_origin", "y_unit"),
    [(1, 0, 1), ([1e6, 1e-6, 1], [1e7, 0, -50], 1e-9), (1e-4, 0, 1e9)],
)
def test_units_do_not_matter_and_a_second_run_goes_on(x_unit, x_origin, y_unit):
    x, y, model = X * x_unit + x_origin, WAVE * y_unit, regressor(dtype="float64")
    first = model.fit(x, y, epochs=150, **LBFGS)["loss"]
    assert first[-1] == pytest.approx(model.evaluate(x, y)["loss"])
    assert first[-1] < 2e-3 * y.var()
    assert np.all(np.diff(first) <= 0)
    assert model.fit(x, y, epochs=100, **LBFGS)["loss"][-1] < 0.75 * first[-1]


def test_validation_patience_and_a_callback_see_each_iteration():
    seen, model = [], regressor()
    noisy, held = WAVE + RNG.normal(size=WAVE.shape), (X[:40] / 2, WAVE[:40] / 4)
    history = model.fit(
        X, noisy, epochs=500, validation_data=held, patience=3, **LBFGS,
        callback=lambda epoch, figures, model: seen.append(model.evaluate(X, noisy)["loss"]),
    )  # fmt: skip
    assert len(seen) == np.argmin(history["val_loss"]) + 4
    np.testing.assert_allclose(seen, history["loss"], 1e-5)
    assert model.evaluate(*held)["loss"] == pytest.approx(min(history["val_loss"]))


def test_ctrl_c_within_a_search_keeps_the_last_iteration(monkeypatch):
    losses, point, model = [], lbfgs.LbfgsStep._point, regressor()

    def interrupted(step, move):
        found = point(step, 100 * move if len(losses) == 5 else move)
        if len(losses) == 5:
            raise KeyboardInterrupt
        return found

    monkeypatch.setattr(lbfgs.LbfgsStep, "_point", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, WAVE, epochs=50, callback=lambda _, f, __: losses.append(f["loss"]), **LBFGS)
    assert model.evaluate(X, WAVE)["loss"] == pytest.approx(losses[-1], 1e-5)


def test_a_resumed_run_is_an_unbroken_one(tmp_path):
    whole, resumed = regressor(), regressor()
    history = whole.fit(X, WAVE, epochs=8, **LBFGS)
    regressor().fit(X, WAVE, epochs=4, logdir=tmp_path, **LBFGS)
    with pytest.raises(ValueError, match="`optimizer` or `freeze` differs"):
        regressor().fit(X, WAVE, epochs=8, batch_size=len(X), logdir=tmp_path, resume=True)
    assert resumed.fit(X, WAVE, epochs=8, logdir=tmp_path, resume=True, **LBFGS) == history
    assert_same_weights(whole, resumed)


def test_a_search_backs_away_from_where_the_loss_is_not_finite():
    def poisson(counts, rates):
        return rates + 0.05 - counts * sn.log(rates + 0.05)

    model = sn.Model(lambda x: x * sn.Variable(1.0, name="rate"), (1,), loss=poisson)
    model.fit(np.ones(4), [0, 0, 0, 0.4], epochs=30, **LBFGS)
    assert model.get_weights()["rate"] == pytest.approx(0.05, 1e-2)
    with pytest.raises(FloatingPointError, match="no point to start from"):
        model.fit(-1000 * np.ones(4), np.ones(4), epochs=3, **LBFGS)
    assert model.get_weights()["rate"] == pytest.approx(0.05, 1e-2)


def test_batches_sparse_rows_frozen_layers_and_batch_norm_all_train():
    def network(x):
        return linear(3)(slim.fully_connected(x, 8, normalizer_fn=slim.batch_norm, scope="fc"))

    x, y = blobs()
    models = [sn.Model(network, (4,), seed=0) for _ in range(3)]
    head = models[0].get_weights()["out/weights"]
    batches = [(x[at : at + 25], y[at : at + 25]) for at in range(0, len(x), 25)]
    for model, data in zip(models, [(x, y), (sparse.csr_array(x), y), (batches,)], strict=True):
        model.fit(*data, epochs=20, freeze=["out"], **LBFGS)
        assert_same_weights(model, models[0])
    assert models[0].evaluate(x, y)["accuracy"] == 1
    np.testing.assert_array_equal(models[0].get_weights()["out/weights"], head)


@pytest.mark.parametrize("is_trained", [False, True])
def test_shrinking_meets_the_budget_also_after_convergence(is_trained):
    model = regressor()
    if is_trained:
        model.fit(X, WAVE, epochs=100, **LBFGS)
    small = model.shrink(X, WAVE, sn.Budget(flops=0.5), epochs=150, **LBFGS)
    assert small.widths["hidden"] == 8
    assert small.evaluate(X, WAVE)["loss"] < 0.02 * WAVE.var()
    x, y = blobs()
    small = sn.Model(mlp(), (4,), seed=0).shrink(x, y, sn.Budget(flops=0.25), epochs=900, **LBFGS)
    assert (small.widths["fc1"], small.evaluate(x, y)["accuracy"]) == (4, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 8}, "leave `batch_size` out"),
        ({"learning_rate": 0.1}, "leave `learning_rate` out"),
        ({"clip_norm": 1}, "leave `clip_norm` out"),
        ({"augment": lambda x, y, rng: (x, y)}, "leave `augment` out"),
        ({"strategy": sn.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"])}, "one replica"),
        ({"method": "morphnet"}, "'morphnet' steers it"),
    ],
)
def test_an_argument_that_cannot_take_effect_raises(options, message):
    with pytest.raises(ValueError, match=message):
        regressor().shrink(X, Y, sn.Budget(flops=0.5), epochs=3, **options, **LBFGS)


def test_dropout_another_name_and_too_much_data_are_refused(monkeypatch):
    with pytest.raises(ValueError, match=r"Dropout.* draws at random"):
        sn.Model(normed_mlp, (4,)).fit(*blobs(), epochs=1, **LBFGS)
    with pytest.raises(TypeError, match="is 'lbfgs' or one of"):
        regressor().fit(X, Y, epochs=1, optimizer="adam")
    monkeypatch.setattr(lbfgs, "_MOST_ELEMENTS_TO_LOAD", 100)
    with pytest.raises(ValueError, match="at most 100 numbers"):
        regressor().fit([(X, Y)], epochs=1, **LBFGS)
