"""A few cells of -9999 do not decide what `shrink` keeps, but a rare loud event still does."""

import warnings

import numpy as np
import pytest

import slimnet as sn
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
    with pytest.warns(UserWarning, match=r"of the 500 examples, such as x\[3\]") as caught:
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
