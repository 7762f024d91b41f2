"""The estimators and the command line score the same in any units, and in any order of columns."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, r2_score

from slimnet._cli import main
from slimnet.sklearn import SlimClassifier, SlimRegressor

N_SEEN, SEEDS = 150, range(2)


def table(seed, classifies):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(N_SEEN + 400, 4)), columns=list("abcd"))
    y = pd.DataFrame({"y": x.a + x.b.abs(), "z": x.c - x.d}) + rng.normal(0, 0.1, (len(x), 2))
    return x, np.sign(y[["y"]] - 0.8).astype(int) if classifies else y


def in_other_units(frame, rng):
    """Scale by 1e-9 to 1e9, and shift by up to 1e9 spreads, which leaves float64 seven digits."""
    scales, shifts = 10 ** rng.uniform(-9, 9, (2, frame.shape[1]))
    # The ends of the range are always tried.
    scales[:2], shifts[:2] = rng.permutation([1e-9, 1e9]), rng.permutation([1e-9, 1e9])
    return (frame + shifts * rng.choice([-1, 1], len(shifts))) * scales


def by_estimator(x, y, x_test, classifies):
    if classifies:
        return SlimClassifier(epochs=60, random_state=0).fit(x, y["y"]).predict(x_test)
    return SlimRegressor(epochs=60, random_state=0).fit(x, y).predict(x_test)


@pytest.fixture(params=["estimator", "command line"])
def score(request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def by_command_line(x, y, x_test, classifies):
        x.join(y).to_csv("seen.csv", index=False)
        x_test.to_csv("new.csv", index=False)
        targets = " ".join(f"--target {name}" for name in y)
        main(f"train seen.csv {targets} --epochs 20 --validation 0 -o net.slimnet".split())
        capsys.readouterr()
        main(["predict", "net.slimnet", "new.csv", "--json"])
        return pd.DataFrame(json.loads(capsys.readouterr().out)["predictions"]).astype(y.dtypes)

    def scored(x, y, x_test=None):
        classifies = y.shape[1] == 1
        predict = by_estimator if request.param == "estimator" else by_command_line
        x_test = (x if x_test is None else x_test)[N_SEEN:]
        predicted = predict(x[:N_SEEN], y[:N_SEEN], x_test, classifies)
        return (accuracy_score if classifies else r2_score)(y[N_SEEN:], predicted)

    return scored


@pytest.mark.parametrize("classifies", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_units_and_the_order_of_names_change_no_score(score, seed, classifies):
    (x, y), rng = table(seed, classifies), np.random.default_rng(seed)
    other_x, other_y = in_other_units(x, rng), y if classifies else in_other_units(y, rng)
    plain = score(x, y)
    assert plain > 0.88
    # Training magnifies the last digits, so a few rows near the boundary may change sides.
    reordered = other_x[rng.permutation(x.columns)]
    assert score(other_x, other_y, reordered) == pytest.approx(
        plain, abs=0.01 if classifies else 0.002
    )


@pytest.mark.parametrize("classifies", [True, False])
def test_constant_columns_change_no_score(score, classifies):
    x, y = table(0, classifies)
    wider = x.assign(none=0.0, tiny=1e-9, huge=-1e9)
    # More inputs are another draw of initial weights.
    assert score(wider, y) == pytest.approx(score(x, y), abs=0.02)


@pytest.mark.parametrize("classifies", [True, False])
def test_what_was_constant_up_to_rounding_has_no_effect(score, classifies):
    x, y = table(0, classifies)
    seen = x.assign(fixed=50_000.0, rounded=np.resize([0.3, 0.1 + 0.2], len(x)))
    later = x.assign(fixed=55_000.0, rounded=float(np.float32(0.3)))
    assert score(seen, y, later) == pytest.approx(score(x, y), abs=0.02)
