"""A few cells of -9999 do not decide what a trained model keeps, but a rare loud event does."""

import copy
import warnings

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import mlp

X = np.random.default_rng(0).normal(size=(1500, 6)).astype(np.float32)
Y = np.sin(X[:, :2]) + X[:, 2:4] * X[:, 4:]
ROWS = [3, 200, 201, 480]


@pytest.fixture(scope="module")
def trained():
    model = sn.Model(mlp((48, 48), 2), (6,), loss="mse", seed=0)
    model.fit(X, Y, epochs=10, verbose=False)
    return model


def error(model, x, y=None):
    small = model.shrink(x, y, sn.Budget(flops=0.4), epochs=3, verbose=False)
    return np.square(small.predict(X[500:]) - model.predict(X[500:])).mean()


@pytest.mark.parametrize(("cells", "code", "has_labels"), [
    (ROWS, -9999, True), ((ROWS, [0, 5, 2, 2]), 999.25, False), ((ROWS[:1], [1]), 1e30, False),
])  # fmt: skip
def test_rows_with_a_code_are_left_out_with_a_warning(trained, cells, code, has_labels):
    x, y = X[:500].copy(), Y[:500] if has_labels else None
    x[cells] = code
    with pytest.warns(UserWarning, match=r"of the 500 examples, such as row 3") as caught:
        assert error(trained, x, y) < 1.5 * error(trained, X[:500], y)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("kind", ["loud", "clipped", "flag", "common"])
def test_large_numbers_that_are_no_rare_code_stay(trained, kind):
    x = X[:500].copy()
    if kind == "flag":
        x[:, 0] = 500 * np.isin(np.arange(500), ROWS)
    elif kind == "common":
        x[::4, 0] = -999
    else:
        x[ROWS] = np.clip(300 * x[ROWS], *(-300, 300) if kind == "clipped" else (None, None))
    with warnings.catch_warnings(action="error"):
        trained.shrink(x, None, sn.Budget(flops=0.9), epochs=1, verbose=False)


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("rows", [ROWS, ROWS[:1]])
def test_a_code_does_not_wreck_a_model_that_is_tuned(trained, column, rows):
    model, data = copy.deepcopy(trained), {"x": X[:500].copy(), "y": Y[:500].copy()}
    data[column][rows, 1] = -9999
    with pytest.warns(UserWarning, match=f"{len(rows)} of the 500 examples") as caught:
        model.fit(**data, epochs=5)
    assert caught[0].filename == __file__
    before, after = (each.evaluate(X[500:], Y[500:])["loss"] for each in (trained, model))
    assert after < 1.3 * before


def test_a_long_tail_of_targets_stays(trained):
    y = np.round(np.random.default_rng(0).lognormal(0, 3, (1500, 2))).astype(np.float32)
    y[ROWS] = y.max()
    with warnings.catch_warnings(action="error"):
        copy.deepcopy(trained).fit(X, y, epochs=1)


def test_a_model_that_has_learned_a_code_goes_on_seeing_it():
    x, y = X.copy(), (X[:, 1] > 0).astype(int)
    x[::20, 0], y[::20] = -999, 2
    model = sn.Model(mlp((32,), 3), (6,), seed=0)
    model.fit(x, y, epochs=10)
    with warnings.catch_warnings(action="error"):
        model.fit(x, y, epochs=2)
    assert model.evaluate(x[::20], y[::20])["accuracy"] == 1


def test_a_target_in_larger_units_does_not_hide_a_code_in_another():
    y = Y * np.float32([1e6, 1])
    model = sn.Model(mlp((48,), 2), (6,), loss="mse", seed=0)
    model.fit(X, y, epochs=3)
    y[ROWS, 1] = -9999
    with pytest.warns(UserWarning, match="4 of the 1500 examples"):
        model.fit(X, y, epochs=1)


@pytest.mark.parametrize("options", [{}, {"epochs": 2}])
def test_a_code_does_not_set_the_ranges_of_int8(trained, options):
    x = X[:500].copy()
    x[ROWS, 1] = -9999
    with pytest.warns(UserWarning, match="4 of the 500 examples") as caught:
        small = trained.quantize(x, **options)
    assert caught[0].filename == __file__
    assert np.square(small.predict(X[500:]) - trained.predict(X[500:])).mean() < 0.01 * Y.var()


class Pairs:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


class Loader:
    """It shuffles, so that no place tells an example."""

    size = 25

    def __init__(self, x, y):
        self.x, self.y, self.rng = x, y, np.random.default_rng(0)

    def __len__(self):
        return len(self.x) // self.size

    def __iter__(self):
        order = self.rng.permutation(len(self.x)).reshape(-1, self.size)
        return ((self.x[rows], self.y[rows]) for rows in order)


class OneByOne(Loader):
    size = 1


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("source", [Pairs, Loader, pytest.param(OneByOne, marks=pytest.mark.slow)])
def test_a_code_is_found_in_data_sets_and_streams(trained, source, column):
    model, data = copy.deepcopy(trained), {"x": X[:500].copy(), "y": Y[:500].copy()}
    data[column][ROWS, 1] = -9999
    with pytest.warns(UserWarning, match="4 of (the 500|500 sampled) examples"):
        assert error(trained, source(**data)) < 1.5 * error(trained, source(X[:500], Y[:500]))
    with pytest.warns(UserWarning, match="4 of (the 500|500 sampled) examples"):
        model.fit(source(**data), epochs=2)
    before, after = (each.evaluate(X[500:], Y[500:])["loss"] for each in (trained, model))
    assert after < 1.3 * before


def test_a_code_is_found_in_batches_of_many_lengths():
    def network(x):
        return slim.linear(sn.reduce_mean(slim.conv1d(x[:, :, None], 16, 3), 1), 1)

    rng = np.random.default_rng(0)
    series = [rng.normal(size=(20, 10 + n)).astype(np.float32) for n in range(10)]
    model = sn.Model(network, (None,), loss="mse", seed=0)
    model.fit(batches := [(x, x.std(1, keepdims=True)) for x in series], epochs=5)
    series[2][3, 5] = series[7][0, 12] = -9999
    with pytest.warns(UserWarning, match="2 of 200 sampled examples"):
        model.fit(batches, epochs=1)


@pytest.mark.parametrize("quantizes", [False, True])
def test_a_code_in_the_validation_data_does_not_judge_the_result(trained, quantizes):
    def made(x):
        given = {"validation_data": (x, Y[500:1000])}
        if quantizes:
            return trained.quantize(X[:500], **given)
        return trained.shrink(X[:500], Y[:500], sn.Budget(flops=0.4), epochs=3, **given)

    x = X[500:1000].copy()
    x[ROWS, 1] = -9999
    with pytest.warns(UserWarning, match="4 of the 500 validation examples"):
        report = made(x).report
    assert report.agreement == pytest.approx(made(X[500:1000]).report.agreement, abs=0.003)
    assert report.loss_before == pytest.approx(trained.evaluate(x, Y[500:1000])["loss"], rel=1e-4)


def test_a_code_is_found_in_targets_that_have_their_channels_first():
    def network(x):
        return sn.transpose(slim.conv1d(x[:, :, None], 2, 3, activation_fn=None), [0, 2, 1])

    model, y = sn.Model(network, (6,), loss="mse", seed=0), np.stack([X, -X], 1)
    model.fit(X, y, epochs=3)
    y[ROWS, 1, 2] = -9999
    with pytest.warns(UserWarning, match="4 of the 1500 examples"):
        model.fit(X, y, epochs=1)
