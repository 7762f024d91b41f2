"""Models with several inputs and outputs, of other types than floats, and with open sizes."""

import pickle

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import assert_same_weights, blobs, linear, mlp

RNG = np.random.default_rng(0)
POINTS, KINDS = blobs(300)
TOKENS = RNG.integers(0, 5, (300, 6))
X = {"point": POINTS, "tokens": TOKENS}
Y = {"kind": KINDS, "box": np.column_stack([POINTS[:, 3], 1000 * TOKENS.mean(1)])}
ENDS = {"point": (4,), "tokens": sn.Input((None,), "int32")}


def two_heads(point, tokens):
    words = sn.reduce_mean(
        sn.gather(sn.get_variable("words/table", [5, 8], point.dtype), tokens), 1
    )
    x = slim.fully_connected(sn.concat([point, words], 1), 48, scope="trunk")
    kind, box = (slim.fully_connected(x, n, None, scope=s) for n, s in ((3, "kind"), (2, "box")))
    return {"kind": kind, "box": box, "best": sn.argmax(kind, 1)}


def r2(predicted, wanted):
    return 1 - np.square(predicted - wanted).mean(0) / wanted.var(0)


@pytest.fixture(scope="module")
def trained():
    model = sn.Model(two_heads, ENDS, seed=0)
    history = model.fit(X, Y, epochs=40, validation_split=0.1)
    return model, history


def test_each_output_gets_the_loss_that_its_targets_call_for(trained):
    model, history = trained
    figures, found = model.evaluate(X, Y), model.predict(X)
    assert list(figures) == ["loss", "kind/loss", "kind/accuracy", "box/loss"]
    assert list(history) == ["loss", "kind/loss", "box/loss", *(f"val_{x}" for x in figures)]
    assert figures["kind/accuracy"] == np.mean(found["best"] == KINDS) > 0.9
    assert figures["box/loss"] == pytest.approx(np.square(found["box"] - Y["box"]).mean(), 1e-4)
    assert r2(found["box"], Y["box"]).min() > 0.95
    assert list(model.predict_proba(X)) == ["kind"]
    assert {name: (x.shape, x.dtype.name) for name, x in model.outputs.items()} == {
        "kind": ((3,), "float32"), "box": ((2,), "float32"), "best": ((), "int64"),
    }  # fmt: skip
    assert model.inputs["tokens"] == ENDS["tokens"]


def test_a_step_follows_the_weighted_sum_of_the_losses():
    def network(x):
        y = linear(1)(x)
        return {"once": y, "twice": 2 * y}

    losses, x, y = {"once": "mse", "twice": "mae"}, RNG.normal(size=(9, 2)), RNG.normal(size=(9, 1))
    model = sn.Model(network, (2,), loss=losses, loss_weights={"twice": 3}, dtype="float64")
    w, b = model.get_weights().values()
    descent = sn.train.GradientDescentOptimizer(0.1)
    history = model.fit(x, {"once": y, "twice": y}, epochs=1, optimizer=descent)
    once, twice = x @ w + b - y, 2 * (x @ w + b) - y
    slopes = (2 * once + 6 * np.sign(twice)) / 9
    np.testing.assert_allclose(model.get_weights()["out/weights"], w - 0.1 * x.T @ slopes)
    assert history["loss"] == [pytest.approx(np.mean(once**2) + 3 * np.mean(abs(twice)))]


def test_an_output_with_no_target_is_not_trained():
    model = sn.Model(two_heads, ENDS, seed=0)
    before = model.get_weights()["box/weights"]
    assert list(model.fit(X, {"kind": KINDS}, epochs=1)) == ["loss", "kind/loss"]
    np.testing.assert_array_equal(model.get_weights()["box/weights"], before)


@pytest.mark.parametrize("targets", [None, {"kind": KINDS}, Y])
@pytest.mark.slow
def test_shrinking_keeps_every_head_with_or_without_its_targets(trained, targets):
    model = trained[0]
    small = model.shrink(X, targets, sn.Budget(params=0.4), epochs=10)
    found, wanted = small.predict(X), model.predict(X)
    assert small.widths["trunk"] < 48 and small.report.agreement > 0.9
    assert np.mean(found["best"] == wanted["best"]) > 0.95
    assert r2(found["box"], wanted["box"]).min() > 0.9


def test_a_file_keeps_the_ends_their_losses_and_the_sizes_last_fitted(trained, tmp_path):
    model = trained[0].prune({"trunk": [0]}).widen(1.1)
    model.save(tmp_path / "m.slimnet")
    assert (tmp_path / "m.slimnet").read_bytes()[8] == 3
    for other in (sn.load(tmp_path / "m.slimnet"), pickle.loads(pickle.dumps(model))):
        assert (other.inputs, other.cost, repr(other)) == (model.inputs, model.cost, repr(model))
        np.testing.assert_equal(other.predict(X), model.predict(X))
        assert other.evaluate(X, Y) == model.evaluate(X, Y)


def test_replicas_and_augment_take_dicts():
    def augment(x, y, rng):
        assert x["tokens"].dtype == np.int32 and y["kind"].ndim == 1
        return x, y

    models = [sn.Model(two_heads, ENDS, seed=0, dtype="float64") for _ in range(2)]
    mirrored = sn.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    models[0].fit(X, Y, epochs=1, strategy=mirrored)
    models[1].fit(X, Y, epochs=1, augment=augment)
    for name, value in models[0].get_weights().items():
        np.testing.assert_allclose(value, models[1].get_weights()[name], 1e-6, 1e-8)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (POINTS, Y, r"inputs \['point', 'tokens'\], so x must be a dict"),
        ({"point": POINTS}, Y, "x lacks 'tokens'"),
        (X, {"kinds": KINDS}, "y has 'kinds'"),
        (X, {}, "no targets"),
        (X, {"best": KINDS}, "int64, which has no loss"),
        (X | {"point": POINTS[:9]}, Y, "different numbers of examples"),
        (X | {"tokens": TOKENS + 0.5}, Y, r"x\['tokens'\] must hold int32 values, but has \d.5"),
    ],
)
def test_data_that_does_not_fit_the_ends_is_named(x, y, message):
    with pytest.raises(ValueError, match=message):
        sn.Model(two_heads, ENDS).fit(x, y, epochs=1)


def test_one_input_takes_a_dict_and_one_output_gives_an_array():
    model = sn.Model(lambda a: {"b": 2 * a}, {"a": (1,)}, loss="mse")
    assert model.predict({"a": [[1]]}).tolist() == model.predict([[1]]).tolist() == [[2]]
    with pytest.raises(ValueError, match="`loss` names 'c'"):
        sn.Model(lambda a: {"b": 2 * a}, {"a": (1,)}, loss={"c": "mse"})


def smoother(x):
    return slim.conv2d(slim.conv2d(x, 12, 3, scope="a"), 1, 3, activation_fn=None, scope="b")


def test_a_network_trains_on_crops_and_predicts_whole_images():
    def crop(x, y, rng):
        at = rng.integers(4)
        return x[:, at : at + 8, :6], y[:, at : at + 8, :6]

    x = RNG.normal(size=(96, 12, 12, 1))
    model = sn.Model(smoother, (None, None, 1), loss="mse", seed=0)
    assert repr(model) == "<Model (None, None, 1) -> (None, None, 1)>"
    with pytest.raises(ValueError, match="cost is unknown until the model has been fitted"):
        model.summary()
    model.fit(x, abs(x), epochs=30, batch_size=16, augment=crop)
    assert model.cost == sn.Model(smoother, (12, 12, 1)).cost
    small = model.shrink(x[:, :8], None, sn.Budget(flops=0.7), epochs=5)
    assert small.report.cost_before == sn.Model(smoother, (8, 12, 1)).cost
    whole = RNG.normal(size=(3, 40, 31, 1))
    assert small.evaluate(whole, abs(whole))["loss"] < 0.05 * abs(whole).var()
    with pytest.raises(ValueError, match=r"needs targets like the .* \(40, 31, 1\)"):
        small.evaluate(whole, whole[:, :39])


def test_a_recurrent_network_takes_batches_of_any_length():
    def network(x):
        steps, _ = sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(12), x, dtype=sn.float32)
        return linear(2)(steps[:, -1])

    def batch(length):
        x = RNG.normal(size=(32, length, 1))
        return x, x[:, -2, 0] > 0

    model = sn.Model(network, (None, 1), seed=0)
    batches = [batch(length) for length in (3, 4, 5) * 4]
    model.fit(batches, epochs=30)
    small = model.shrink(batches, None, sn.Budget(flops=0.5), epochs=3)
    assert small.evaluate(*batch(20))["accuracy"] > 0.9


def test_weights_that_were_set_again_as_they_are_leave_a_model_untrained():
    models = [sn.Model(mlp(), (4,), seed=0) for _ in range(2)]
    models[1].set_weights(models[0].get_weights())
    for model in models:
        model.fit(POINTS, KINDS, epochs=1)
    assert_same_weights(*models)


@pytest.mark.parametrize("names", [("面积", "年龄"), ("a-b", "a b")])
def test_ends_whose_names_differ_in_no_latin_letter_are_standardized_apart(names, tmp_path):
    def network(**x):
        return {name: sn.slim.fully_connected(x[name], 1, None) for name in names}

    model = sn.Model(network, dict.fromkeys(names, (1,)), loss="mse", standardize=True, seed=0)
    x = dict(zip(names, ([0.0, 2.0], [10.0, 30.0]), strict=True))
    model.fit(x, x, epochs=1)
    model.save(tmp_path / "net.slimnet")
    weights = sn.load(tmp_path / "net.slimnet").get_weights()
    assert sorted(x.item() for key, x in weights.items() if key.endswith("mean")) == [1, 1, 20, 20]
