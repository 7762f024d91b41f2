"""The examples for scientists, and the detector, at small sizes."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def test_the_surrogates_optimum_is_that_of_the_theory():
    # Warburton's (1982) optimum under white noise, for an absorber of a tenth of the mass.
    tuning, damping = np.sqrt(1.05) / 1.1, np.sqrt(0.1 * 1.075 / (4 * 1.1 * 1.05))
    omega = tuning * np.sqrt(1e6 / 1e3)
    found = example("surrogate")["main"](n_runs=100, epochs=200)
    np.testing.assert_allclose(found, [100 * omega**2, 2 * damping * 100 * omega], 0.05)


def test_the_heat_equation_is_solved_before_and_after_shrinking(tmp_path):
    script = example("heat_equation")
    assert max(script["main"](tmp_path / "heat.onnx", n_points=200, epochs=120)) < 0.05
    points = np.array([[0.5, 0.5], [0.2, 0.9]])
    found = sn.load(tmp_path / "heat.onnx").predict(points)
    np.testing.assert_allclose(found, script["exact"](points), atol=0.05)


@pytest.mark.slow
def test_the_detectors_file_names_and_places_the_digits(tmp_path):
    accuracy, error = example("detector")["main"](tmp_path / "net.tflite", n_copies=1, epochs=6)
    assert accuracy > 0.45 and error < 0.6
