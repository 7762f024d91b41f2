"""A few ordinary examples on which a deep network explodes do not decide what it keeps."""

import warnings

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import mlp

X = np.random.default_rng(0).normal(size=(3500, 6)).astype(np.float32)
X[abs(X[:, 0] - 0.5) < 0.02, 0] = 0
Y = np.argmax(np.sin(X[:, :3]) + X[:, 3:], 1)
ROWS = [3, 200, 201, 480]


def unstable(x):
    """Each hidden layer is four times too large where the first feature is near a half."""
    gain = 1 + 3 * sn.nn.relu(1 - 50 * abs(x[:, :1] - 0.5))
    for _ in range(6):
        x = slim.fully_connected(x, 32) * gain
    return slim.fully_connected(x, 3, None)


def trained(network, y, **options):
    model = sn.Model(network, (6,), seed=0, **options)
    model.fit(X, y, epochs=6, verbose=False)
    return model


def exported(model, folder):
    """Return it as a file has it, which does not say what the outputs are."""
    model.export(folder / "model.onnx")
    return sn.load(folder / "model.onnx")


@pytest.fixture(scope="module")
def model():
    return trained(unstable, Y)


def spoiled(n_examples):
    x = X[:n_examples].copy()
    x[ROWS, 0] = 0.5
    return x


def agreement(small, model):
    return np.mean(small.predict(X[2500:]).argmax(1) == model.predict(X[2500:]).argmax(1))


@pytest.mark.parametrize(("n_examples", "has_labels"), [(500, False), (500, True), (2500, False)])
def test_shrink_leaves_them_out_with_a_warning(model, tmp_path, n_examples, has_labels):
    given, y = exported(model, tmp_path), Y[:n_examples] if has_labels else None
    with pytest.warns(UserWarning, match=f"4 of the {n_examples} .* row 3, .* explode") as caught:
        small = given.shrink(spoiled(n_examples), y, sn.Budget(flops=0.3), epochs=2)
    assert caught[0].filename == __file__
    assert agreement(small, model) > 0.93


def test_they_are_found_in_a_data_set_too(model):
    class Pairs:
        x = spoiled(500)

        def __len__(self):
            return len(self.x)

        def __getitem__(self, index):
            return self.x[index], Y[index]

    with pytest.warns(UserWarning, match="4 of the 500 examples"):
        small = model.shrink(Pairs(), None, sn.Budget(flops=0.3), epochs=2)
    assert agreement(small, model) > 0.93


def test_quantize_leaves_them_out_too(model):
    with pytest.warns(UserWarning, match="4 of the 500 examples"):
        assert agreement(model.quantize(spoiled(500)), model) > 0.95


def test_loud_inputs_stay():
    x = X[:500].copy()
    x[ROWS] *= 300
    with warnings.catch_warnings(action="error"):
        trained(mlp([32] * 6, 3), Y).shrink(x, None, sn.Budget(flops=0.9), epochs=1)


@pytest.mark.parametrize("depth", [4, 8])
def test_a_long_tail_of_answers_stays(tmp_path, depth):
    y = np.exp(2.5 * X[:, :1])
    given = exported(trained(mlp([32] * depth, 1), y, loss="mse"), tmp_path)
    answers = abs(given.predict(X))
    assert answers.max() > 10 * np.quantile(answers, 0.9)
    with warnings.catch_warnings(action="error"):
        given.shrink(X, None, sn.Budget(flops=0.9), epochs=1)


def test_they_are_found_in_a_stream_too(model):
    x = spoiled(500)
    batches = [(x[at : at + 50], Y[at : at + 50]) for at in range(0, 500, 50)]
    with pytest.warns(UserWarning, match="4 of 500 sampled examples .* explode") as caught:
        small = model.shrink(batches, None, sn.Budget(flops=0.3), epochs=2)
    assert caught[0].filename == __file__
    assert agreement(small, model) > 0.93
