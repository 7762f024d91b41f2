"""No rate that `fit` chooses for a trained model leaves it ruined without a word."""

from dataclasses import replace

import numpy as np
import pytest

import slimnet as sn
from slimnet._model.fitting import training
from slimnet._model.fitting.trials import _best
from tests.model.networks import mlp


@pytest.mark.parametrize(
    ("losses", "allowed"),
    [
        # An EfficientNet that knew little, and that the last two rates took to a constant guess.
        ([2.10, 2.06, 2.21, 2.29, 2.35], 1),
        ([2.09, 2.06, 2.05, 2.28, 2.33], 2),
        # A SqueezeNet that had much to gain from the fourth.
        ([1.96, 1.95, 1.92, 1.92, 2.29], 3),
        # A new task, which only high rates begin to learn.
        ([2.31, 2.31, 2.30, 2.27, 2.28], 4),
    ],
)
def test_many_examples_earn_the_highest_rate_that_keeps_what_was_known(losses, allowed):
    assert _best(losses, np.log(10), 7000, classifies=True) == allowed


def test_a_run_that_ends_no_better_than_a_guess_raises_and_leaves_the_model(monkeypatch):
    x = np.random.default_rng(0).normal(size=(600, 4)).astype(np.float32)
    model, y = sn.Model(mlp([8] * 4, 4), (4,), seed=0), x.argmax(1)
    model.fit(x, y, epochs=20)
    before = model.predict(x)
    monkeypatch.setattr(training, "with_best_rate", lambda *given: replace(given[-1], peak_rate=30))
    with pytest.raises(FloatingPointError, match=r"constant guess.* as it was before"):
        model.fit(x, y, epochs=2)
    np.testing.assert_array_equal(model.predict(x), before)
