"""When a trained model is cut, the channels that stay stand in for those that go."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet import slim
from slimnet._model.shrinking import pending_cut
from slimnet._model.shrinking.redundancy import _gains
from tests.model.networks import assert_same_weights

X = np.random.default_rng(0).normal(size=(256, 4, 4, 2)).astype(np.float32)


def channels_first_flatten(x):
    return slim.flatten(sn.transpose(x, [0, 3, 1, 2]))


def transposed_weights(x):
    weights = sn.get_variable("out/weights", [3, x.shape[-1]])
    return sn.matmul(sn.reduce_mean(x, [1, 2]), weights, transpose_b=True)


READERS = {
    "convolution": lambda x: slim.conv2d(x, 3, 3, activation_fn=None, scope="out"),
    "transposed": lambda x: slim.conv2d_transpose(x, 3, 3, 2, activation_fn=None, scope="out"),
    "flatten": lambda x: slim.fully_connected(slim.flatten(x), 3, None, scope="out"),
    "channels first": lambda x: slim.fully_connected(channels_first_flatten(x), 3, None),
    "each pixel": lambda x: slim.fully_connected(x, 3, None, scope="out"),
    "one dimension": lambda x: slim.conv1d(x[:, 0], 3, 3, activation_fn=None),
    "transposed weights": transposed_weights,
    "regularized": lambda x: slim.conv2d(x, 3, 1, weights_regularizer=slim.l2_regularizer(0.1)),
}


def redundant(reader):
    """Return a model whose hidden channels are all sums of any two, and its own outputs."""

    def network(x):
        return reader(slim.conv2d(x, 8, 1, activation_fn=None, scope="hidden"))

    model = sn.Model(network, X.shape[1:], loss="mse", seed=0)
    angles = np.linspace(0, np.pi, 8, endpoint=False)
    hidden = np.array([[[np.cos(angles), np.sin(angles)]]])
    model.set_weights(model.get_weights() | {"hidden/weights": hidden})
    return model, model.predict(X)


def halved(model, y, **options):
    return model.shrink(X, y, sn.Budget(flops=0.5), epochs=1, **{"learning_rate": 0} | options)


@pytest.mark.parametrize("method", ["taylor", pytest.param("morphnet", marks=pytest.mark.slow)])
@pytest.mark.parametrize("reader", READERS)
def test_redundant_channels_go_without_any_training_or_loss(reader, method):
    model, y = redundant(READERS[reader])
    small = halved(model, y, method=method)
    plainly = model.prune({"hidden": set(range(8)) - set(small.report.kept["hidden"])})
    assert small.widths["hidden"] <= 4
    assert np.std(small.predict(X) - y) < 0.03 * np.std(y) < 0.2 * np.std(plainly.predict(X) - y)


def test_before_a_batch_norm_the_means_of_channels_need_not_match():
    model, _ = redundant(
        lambda x: slim.batch_norm(slim.conv2d(x, 3, 1, activation_fn=None, biases_initializer=None))
    )
    model.set_weights({"hidden/biases": np.arange(8.0) ** 2})
    model.fit(X, np.zeros((256, 4, 4, 3)), epochs=1, learning_rate=0)
    y = model.predict(X)
    small = model.shrink(X, y, sn.Budget(flops=0.25), epochs=1, learning_rate=0)
    assert small.widths["hidden"] == 2
    assert np.std(small.predict(X) - y) < 0.1 * np.std(y)


@pytest.mark.parametrize("kind", ["LSTMCell", "GRUCell"])
@pytest.mark.parametrize("is_time_major", [False, True])
@pytest.mark.slow
def test_recurrent_units_stand_in_for_those_that_go(kind, is_time_major):
    def network(x):
        x = sn.transpose(x, [1, 0, 2]) if is_time_major else x
        for name in "ab":
            cell = getattr(sn.nn.rnn_cell, kind)(24, name=name)
            x, _ = sn.nn.dynamic_rnn(cell, x, dtype=x.dtype, time_major=is_time_major)
        return slim.fully_connected(x[-1] if is_time_major else x[:, -1], 3, None, scope="out")

    model, x = sn.Model(network, (16, 2), loss="mse", seed=0), X.reshape(-1, 16, 2)
    y = model.predict(x)
    small = model.shrink(x, y, sn.Budget(flops=0.4), epochs=1, learning_rate=0)
    kept = small.report.kept
    plainly = model.prune({name: set(range(24)) - set(kept[name]) for name in ("rnn/a", "rnn/b")})
    assert np.std(small.predict(x) - y) < 0.4 * np.std(plainly.predict(x) - y)


def stepped(x):
    """Spell out a plain cell, as a converter leaves it."""
    w, u = sn.get_variable("in/weights", (2, 24)), sn.get_variable("state/weights", (24, 24))
    h = sn.zeros([sn.shape(x)[0], 24])
    for step in sn.unstack(x, axis=1):
        h = sn.tanh(step @ w + h @ u)
    return slim.fully_connected(h, 3, None, scope="out")


def test_shared_weights_are_refitted_to_all_their_uses():
    model, x = sn.Model(stepped, (4, 2), loss="mse", seed=0), X.reshape(-1, 4, 2)[:500] / 4
    y = model.predict(x)
    free, frozen = (
        model.shrink(x, y, sn.Budget(flops=0.3), epochs=1, learning_rate=0, freeze=freeze)
        for freeze in ([], ["state"])
    )
    assert np.std(free.predict(x) - y) < 0.7 * np.std(frozen.predict(x) - y)


def tied(x):
    weights = sn.get_variable("out/weights", [1, 1, 8, 3])
    return sn.nn.conv2d(x, weights, 1, "SAME") + sn.nn.conv2d(x * x, sn.abs(weights), 1, "SAME")


@pytest.mark.parametrize(("reader", "freeze"), [(READERS["convolution"], ["out"]), (tied, [])])
def test_weights_that_are_frozen_or_have_another_use_are_only_cut(reader, freeze):
    model, y = redundant(reader)
    small = halved(model, y, freeze=freeze)
    expected = model.get_weights()["out/weights"][:, :, small.report.kept["hidden"]]
    np.testing.assert_array_equal(small.get_weights()["out/weights"], expected)


def test_fewer_examples_than_channels_still_help():
    def network(x):
        return slim.stack(
            slim.flatten(x), slim.fully_connected, [400, 3], activation_fn=None, scope="fc"
        )

    model = sn.Model(network, X.shape[1:], loss="mse", seed=0)
    model.set_weights(model.get_weights())
    y = model.predict(X)
    small = model.shrink(X[:64], y[:64], sn.Budget(flops=0.25), epochs=1, learning_rate=0)
    assert np.std(small.predict(X) - y) < 0.4 * np.std(y)


def test_a_run_that_refits_resumes_to_the_same_bits(tmp_path):
    model, y = redundant(READERS["convolution"])

    def stop(epoch, figures, _):
        if epoch == 0:
            raise TimeoutError

    def shrunk(**options):
        return model.shrink(X, y, sn.Budget(flops=0.3), epochs=6, **options)

    with pytest.raises(TimeoutError):
        shrunk(logdir=tmp_path, callback=stop)
    assert_same_weights(shrunk(logdir=tmp_path, resume=True), shrunk())


@pytest.mark.parametrize("reader", ["convolution", "flatten", "channels first", "each pixel"])
def test_a_faint_channel_that_is_alone_outlives_strong_ones_that_are_alike(reader):
    def network(x):
        return READERS[reader](slim.conv2d(x, 8, 1, activation_fn=None, scope="hidden"))

    model = sn.Model(network, X.shape[1:], loss="mse", seed=0)
    hidden = np.array([[[[1.0] * 5 + [0] + [1] * 2, [0] * 5 + [0.2] + [0] * 2]]])
    model.set_weights(model.get_weights() | {"hidden/weights": hidden})
    y = model.predict(X)
    small = model.shrink(X, None, sn.Budget(flops=0.25), epochs=1, learning_rate=0)
    assert small.widths["hidden"] == 2 and 5 in small.report.kept["hidden"]
    assert np.std(small.predict(X) - y) < 0.01 * np.std(y)


@given(seed=st.integers(0, 999), n_channels=st.integers(1, 12))
def test_a_channels_gain_is_what_it_takes_from_the_error_of_least_squares(seed, n_channels):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, n_channels)) @ rng.normal(size=(n_channels, n_channels))
    x /= np.linalg.norm(x, axis=0)
    scores = rng.uniform(size=n_channels) * (rng.random(n_channels) < 0.8)
    order, gains = _gains(scores, x.T @ x)

    def error(kept):
        return np.square(x - x[:, kept] @ np.linalg.lstsq(x[:, kept], x)[0]).sum(0) @ scores

    errors = [scores.sum(), *(error(order[: n + 1]) for n in range(n_channels))]
    assert sorted(order) == list(range(n_channels))
    np.testing.assert_allclose(gains, np.sort(-np.diff(errors))[::-1], atol=1e-9)


def test_blends_of_a_few_examples_make_the_refit_better(monkeypatch):
    def network(x):
        return slim.linear(slim.stack(x, slim.fully_connected, [128, 128]), 3)

    model, (x, others) = sn.Model(network, (8,), loss="mse", seed=0), X.reshape(2, -1, 8)

    def error():
        small = model.shrink(x[:100], None, sn.Budget(flops=0.3), epochs=1, learning_rate=0)
        return np.square(small.predict(others) - model.predict(others)).mean()

    blended = error()
    monkeypatch.setattr(pending_cut, "_MOST_PASSES", 1)
    assert blended < 0.8 * error()
