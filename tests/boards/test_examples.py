"""The examples that build programs."""

import numpy as np

from tests.test_examples import example


def test_the_smartwatchs_firmware_names_what_predict_names(tmp_path):
    # Each exercise is a rhythm, on axes whose units differ.
    rng, (subjects, exercises) = np.random.default_rng(0), np.divmod(np.arange(70), 7)
    phases = np.arange(384)[:, None] * 0.15 * (1 + exercises[:, None, None])
    motion = np.sin(phases + rng.uniform(0, 6, (70, 1, 1))) + rng.normal(0, 0.2, (70, 384, 6))
    recordings = {"X": motion * [1, 1, 1, 5, 5, 5], "y": exercises, "subject": subjects + 1}
    recordings["y_labels"] = [f"exercise {number}" for number in range(7)]
    found, predicted, true = example("smartwatch/train")["main"](recordings, tmp_path, epochs=10)
    assert found == predicted and np.mean(np.equal(found, true)) > 0.8


def test_the_tank_drains_as_fast_by_the_surrogate_as_by_the_equation(tmp_path):
    by_network, by_equation = example("fortran/train")["main"](tmp_path, epochs=200)
    assert 500 < by_equation < 2000 and abs(by_network / by_equation - 1) < 0.01
