"""A classifier tunes and shrinks as well with tiny or huge logits as with ordinary ones."""

import functools

import numpy as np
import pytest

import slimnet as sn
from tests.model.networks import digits, mlp

(X, Y), TEST = digits()


@functools.cache
def weights():
    model = sn.Model(mlp((96, 96), 10), (8, 8, 1), seed=0)
    model.fit(X, Y, epochs=15)
    return model.get_weights()


def classifier(factor, tmp_path):
    model = sn.Model(lambda x: sn.nn.softmax(mlp((96, 96), 10)(x)), (8, 8, 1), seed=0)
    model.set_weights({name: x * factor if "out" in name else x for name, x in weights().items()})
    model.export(tmp_path / "m.onnx")
    return sn.load(tmp_path / "m.onnx")


def accuracy(model):
    return model.evaluate(*TEST)["accuracy"]


@pytest.mark.parametrize(("factor", "labels"), [(1e-3, Y[:600]), (100, Y[:600]), (100, None)])
@pytest.mark.slow
def test_a_student_is_as_good_and_keeps_its_teachers_scale(factor, labels, tmp_path):
    plain, model = (classifier(each, tmp_path) for each in (1, factor))
    usual, small = (
        x.shrink(X[:600], labels, sn.Budget(flops=0.06), epochs=10) for x in (plain, model)
    )
    assert accuracy(small) > accuracy(usual) - 0.015
    sureness = [each.predict(TEST[0]).max(1).mean() for each in (model, small)]
    assert sureness[1] == pytest.approx(sureness[0], abs=0.01)


def test_tuning_enlarges_tiny_logits_and_keeps_what_they_know(tmp_path):
    model = classifier(1e-3, tmp_path)
    before = accuracy(model)
    model.fit(X[:300], Y[:300], epochs=3)
    assert accuracy(model) > before - 0.01
    assert model.evaluate(*TEST)["loss"] < 0.3


def test_small_logits_stay_small_where_the_labels_are_mostly_chance(tmp_path):
    model = classifier(0.1, tmp_path)
    chances = model.predict(X)
    drawn = (np.log(chances) + np.random.default_rng(0).gumbel(size=chances.shape)).argmax(1)
    small = model.shrink(X, drawn, sn.Budget(flops=0.5), epochs=2)
    model.fit(X, drawn, epochs=2)
    for each in (small, model):
        assert each.predict(X).max(1).mean() == pytest.approx(chances.max(1).mean(), abs=0.05)


def test_so_do_ordinary_ones_on_examples_that_they_all_get_right(tmp_path):
    model = classifier(0.5, tmp_path)
    chances = model.predict(X)
    known = np.flatnonzero(chances[np.arange(len(Y)), Y] > 0.8)[:200]
    model.fit(X[known], Y[known], epochs=1)
    assert np.log(model.predict(X)).std() < 1.5 * np.log(chances).std()
