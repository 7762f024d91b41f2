"""Labels outweigh a teacher only as far as its errors can be foretold."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._model.shrinking import teaching
from tests.model.networks import mlp

X, NOISE = np.random.default_rng(0).normal(size=(2, 600, 8, 8, 3)).astype(np.float32)


@pytest.fixture
def predictability(monkeypatch):
    def of(model, x, y):
        found, weight = [], teaching._weight
        monkeypatch.setattr(teaching, "_weight", lambda *a: found.append(a[0]) or weight(*a))
        model.set_weights({name: 2 * value for name, value in model.get_weights().items()})
        model.shrink(x, y(model.predict(x)), sn.Budget(flops=0.8), epochs=1)
        return found[0]

    return of


def test_noise_and_a_lack_of_confidence_are_not_errors_of_the_teachers(predictability):
    def drawn(logits):
        return (3 * logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(1)

    assert predictability(sn.Model(mlp((32,), 4), (3,), seed=0), X[:, 0, 0], drawn) < 0.1


def test_a_class_that_it_overlooks_is(predictability):
    def biased(logits):
        return (logits + 1.5 * np.eye(4)[1]).argmax(1)

    assert predictability(sn.Model(mlp((32,), 4), (3,), seed=0), X[:, 0, 0], biased) > 0.25


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
@pytest.mark.parametrize("is_systematic", [False, True])
def test_each_pixel_is_foretold_by_its_own_features(predictability, order, is_systematic):
    def network(x):
        return sn.transpose(slim.conv2d(slim.conv2d(x, 16, 1), 2, 1, activation_fn=None), order)

    errors = (X if is_systematic else NOISE)[..., :2].transpose(order) / 5
    model = sn.Model(network, X.shape[1:], loss="mse", seed=0)
    found = predictability(model, X, lambda y: y + errors)
    assert found > 0.9 if is_systematic else found < 0.1
