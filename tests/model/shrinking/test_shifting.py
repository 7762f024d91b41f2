"""Few examples are shifted, where they stay like the others, and the teacher answers anew."""

from unittest import mock

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import slimnet as sn
from slimnet import slim
from slimnet._data.examples import TRUST_IN_TARGETS, Arrays, Column, as_arrays
from slimnet._model.shrinking import lessons
from slimnet._model.shrinking.shifting import reaches_of, shifted

INPUT = Column("input", "input")


def series(n, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n, 40, 2))
    return 3 * gaussian_filter1d(noise, 2, 1, mode="wrap").astype(np.float32)


def reaches(network, x):
    model = sn.Model(network, x.shape[1:], loss="mse", seed=0)
    found = reaches_of(model._state.network, Arrays({INPUT: x})).get(INPUT, {})
    return {axis: round(reach * x.shape[axis]) for axis, reach in found.items()}


@pytest.mark.parametrize(("network", "wanted"), [
    (lambda x: slim.conv2d(x, 2, 3), {1: 2, 2: 3}),
    (lambda x: slim.conv2d(sn.transpose(x / 255, [0, 2, 3, 1]), 2, 3), {2: 3, 3: 2}),
    (lambda x: slim.conv2d(slim.conv2d(x, 2, [1, 3]), 2, 3), {2: 3}),
    (lambda x: slim.conv2d(sn.reshape(x, [-1, 30, 20, 20]), 2, 3), {}),
    (lambda x: slim.linear(slim.flatten(x), 2), {}),
])  # fmt: skip
def test_the_axes_are_those_that_the_first_convolutions_slide_over(network, wanted):
    x = np.random.default_rng(0).normal(size=(64, 20, 30, 20)).astype(np.float32)
    assert reaches(network, x) == wanted


@pytest.mark.parametrize("units", [1e-6, 1, 1e6])
def test_an_axis_whose_places_differ_in_kind_is_left_alone(units):
    x = np.random.default_rng(0).normal(size=(200, 50, 10, 1)).astype(np.float32) * units
    cepstra = x * 0.5 ** np.arange(10, dtype=np.float32)[:, None]
    assert reaches(lambda x: slim.conv2d(x, 2, 3), cepstra) == {1: 5}
    peaks = x + 9 * units * (np.arange(50) % 7 == 0)[:, None, None]
    assert reaches(lambda x: slim.conv2d(x, 2, 3), peaks) == {2: 1}


def test_a_shift_is_a_window_on_the_reflected_example():
    x = series(200)
    moved = shifted({INPUT: x}, {INPUT: {1: 0.1}}, np.random.default_rng(0))[INPUT]
    padded = np.pad(x, [(0, 0), (4, 4), (0, 0)], "reflect")
    fits = np.array([(padded[:, at : at + 40] == moved).all((1, 2)) for at in range(9)])
    assert (fits.sum(0) == 1).all() and fits.any(1).all()


@pytest.fixture(scope="module")
def teacher():
    """Its answers depend on where things are, so a shifted example has others."""

    def network(x):
        for _ in range(2):
            x = slim.conv1d(x, 16, 5, stride=2)
        return slim.linear(slim.fully_connected(slim.flatten(x), 32), 3)

    model, x = sn.Model(network, (40, 2), loss="mse", seed=0), series(2000, 1)
    model.fit(x, np.abs(x[:, 5::14]).sum(2), epochs=4, verbose=False)
    return model


def test_shifted_examples_have_the_teachers_answers_and_no_targets(teacher):
    x, seen, prepare = series(100), [], lessons.Lessons.prepare

    def watched(*arguments):
        seen.append(as_arrays((part := prepare(*arguments)).columns))
        return part

    with mock.patch.object(lessons.Lessons, "prepare", watched):
        teacher.shrink(x, teacher.predict(x), sn.Budget(flops=0.5), epochs=10, verbose=False)
    for batch in seen:
        answers, trust = teacher.predict(batch[INPUT]), batch[TRUST_IN_TARGETS]
        np.testing.assert_allclose(batch[Column("taught", "output")], answers, atol=1e-4)
        is_wrong = ~np.isclose(batch[Column("target", "output")], answers, atol=1e-4).all(1)
        assert not trust[is_wrong].any() and trust.mean() == pytest.approx(1)
    assert np.mean([(batch[TRUST_IN_TARGETS] == 0).mean() for batch in seen]) > 0.2


@pytest.mark.slow
def test_many_epochs_on_few_examples_are_not_learned_by_heart(teacher):
    x, test = series(60), series(500, 2)

    def error():
        small = teacher.shrink(x, None, sn.Budget(flops=0.25), epochs=100, verbose=False)
        return np.square(small.predict(test) - teacher.predict(test)).mean()

    with mock.patch.object(lessons, "_MOST_SHIFTED", 0):
        by_heart = error()
    assert error() < 0.85 * by_heart
