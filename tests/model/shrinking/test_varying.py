"""Few examples are shifted or crossed, and stay like the others. The teacher answers anew."""

from unittest import mock

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import slimnet as sn
from slimnet import slim
from slimnet._data.examples import TRUST_IN_TARGETS, Arrays, Column, as_arrays
from slimnet._model.shrinking import lessons
from slimnet._model.shrinking.varying import crossed, reaches_of, share_to_cross, shifted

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

    with mock.patch.object(lessons, "_MOST_VARIED", 0):
        by_heart = error()
    assert error() < 0.85 * by_heart


def test_a_crossed_example_has_its_own_numbers_or_its_neighbours_and_a_mask_follows():
    tokens, mask = Column("input", "tokens"), Column("input", "mask")
    x = np.arange(4000).reshape(200, 20)
    new = crossed({tokens: x, mask: x % 3 == 0}, 0.2, np.random.default_rng(0))
    is_taken = new[tokens] != x
    assert is_taken.mean() == pytest.approx(0.2, abs=0.03)
    np.testing.assert_equal(new[tokens][is_taken], np.roll(x, 1, 0)[is_taken])
    np.testing.assert_equal(new[mask], new[tokens] % 3 == 0)


def test_examples_are_crossed_less_where_they_fill_their_space_in_any_units():
    rng = np.random.default_rng(0)
    surface, cloud = np.sin(rng.random((2000, 2)) @ rng.normal(0, 3, (2, 12))), rng.random((99, 12))
    dense, sparse, wide = (
        share_to_cross(Arrays({INPUT: x})) for x in (surface, surface[:30], cloud)
    )
    assert 0 < 10 * dense < sparse < wide
    rescaled = (cloud + 7) * np.geomspace(1e-9, 1e9, 12)
    assert share_to_cross(Arrays({INPUT: rescaled})) == pytest.approx(wide)
    cloud[::9, 3] = np.nan
    assert share_to_cross(Arrays({INPUT: cloud})) == pytest.approx(wide, rel=0.2)
    assert (
        share_to_cross(Arrays({INPUT: cloud[:1]}))
        == 0
        == share_to_cross(Arrays({INPUT: 0 * surface}))
    )


def rows(n, seed=0):
    return np.random.default_rng(seed).normal(size=(n, 12)).astype(np.float32)


def target(x):
    return np.sin(x[:, :4] + x[:, 4:8]) + x[:, 8:] / 2


def mlp(x):
    return slim.linear(slim.stack(x, slim.fully_connected, [96, 48]), 4)


@pytest.fixture(scope="module")
def table_teacher():
    model, x = sn.Model(mlp, (12,), loss="mse", seed=0), rows(4000, 1)
    model.fit(x, target(x), epochs=10, verbose=False)
    return model


def errors_by_heart_and_not(model, x, y, test, wanted):
    for most in (0, lessons._MOST_VARIED):
        with mock.patch.object(lessons, "_MOST_VARIED", most):
            small = model.shrink(x, y, sn.Budget(flops=0.25), epochs=100, verbose=False)
        yield np.square(small.predict(test) - wanted).mean()


def test_few_rows_of_a_table_are_not_learned_by_heart(table_teacher):
    test = rows(1000, 2)
    by_heart, error = errors_by_heart_and_not(table_teacher, rows(60), None, test, target(test))
    assert error < 0.8 * by_heart


def test_a_teacher_that_the_labels_overrule_gets_no_crossed_examples(table_teacher):
    x, test = rows(200), rows(1000, 2)
    y, wanted = (target(each) + each[:, :1] / 2 for each in (x, test))
    by_heart, error = errors_by_heart_and_not(table_teacher, x, y, test, wanted)
    assert error == pytest.approx(by_heart, rel=0.02)


def with_root(x):
    return mlp(x) + sn.sqrt(x[:, :1] - x[:, 1:2])


def with_pole(x):
    return mlp(x) + 1 / sn.maximum(x[:, :1] - x[:, 1:2], 1e-6)


def with_index(x):
    ids = sn.cast(sn.abs(x[:, 0] - x[:, 1]) * 3, sn.int32)
    return mlp(x) + sn.gather(sn.constant(np.eye(4, dtype=np.float32)), ids)


@pytest.mark.parametrize("network", [with_root, with_pole, with_index])
def test_a_crossing_that_leaves_the_networks_domain_is_not_taught(network):
    x = rows(3000)
    x[:, 1] = np.abs(x[:, 1]) + 1
    x[:, 0] = x[:, 1] + 1.2
    model = sn.Model(network, (12,), loss="mse", seed=0)
    model.fit(x, target(x), epochs=5, verbose=False)
    seen, prepare = [], lessons.Lessons.prepare

    def watched(*arguments):
        seen.append(as_arrays((part := prepare(*arguments)).columns)[INPUT])
        return part

    with mock.patch.object(lessons.Lessons, "prepare", watched):
        small = model.shrink(x[:60], None, sn.Budget(flops=0.5), epochs=40, verbose=False)
    seen = np.concatenate(seen)
    assert len(np.unique(seen, axis=0)) > 120 and np.abs(model.predict(seen)).max() < 20
    assert np.square(small.predict(x) - model.predict(x)).mean() < 0.1 * model.predict(x).var()
