"""A batch's statistics are noise, through which a precise model would learn nothing."""

import copy
import functools

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import linear

X, X_TEST = np.random.default_rng(0).normal(size=(2, 2000, 4)).astype(np.float32)


def law(x):
    return np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3] / 2 + x[:, 3:]


def normed(x):
    return linear(1)(slim.stack(x, slim.fully_connected, [64, 64], normalizer_fn=slim.batch_norm))


@functools.cache
def regressor():
    model = sn.Model(normed, (4,), loss="mse", seed=0)
    model.fit(X, law(X), epochs=20)
    return model


def error(model):
    return np.square(model.predict(X_TEST) - law(X_TEST)).mean()


def test_tuning_makes_a_regressor_with_batch_norm_more_precise():
    model = copy.deepcopy(regressor())
    model.fit(X, law(X), epochs=10)
    assert error(model) < 0.7 * error(regressor())


def test_a_narrow_slice_of_the_range_does_not_replace_the_statistics():
    x = np.tile(X[:1], (400, 1)) + np.float32(0.01) * X[:400]
    model = copy.deepcopy(regressor())
    model.fit(x, law(x) + 5 * law(x).std(), epochs=1, learning_rate=1e-12)
    assert error(model) == pytest.approx(error(regressor()), rel=0.01)


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.slow
def test_it_shrinks_as_well_as_with_its_norms_folded(has_labels, tmp_path):
    regressor().export(path := tmp_path / "folded.tflite")
    y = law(X) if has_labels else None
    kept, folded = (
        model.shrink(X, y, sn.Budget(flops=0.5), epochs=10)
        for model in (regressor(), sn.load(path))
    )
    assert error(kept) == pytest.approx(error(folded), rel=0.07)
