"""`fit` and `shrink` on several replicas in one process."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(21, 4)), RNG.integers(3, size=21)


def mirrored(n_replicas):
    return sn.distribute.MirroredStrategy([f"CPU:{index}" for index in range(n_replicas)])


def model_with(normalizer=None, keep_prob=1.0):
    def network(x):
        penalty = slim.l2_regularizer(0.1)
        x = slim.fully_connected(x, 12, sn.tanh, normalizer, weights_regularizer=penalty)
        return slim.fully_connected(slim.dropout(x, keep_prob), 3, None)

    return sn.Model(network, (4,), seed=0, dtype="float64", standardize=True)


def assert_same_weights(model, other, atol):
    theirs = other.get_weights()
    for name, value in model.get_weights().items():
        np.testing.assert_allclose(value, theirs[name], 0, atol, err_msg=name)


@pytest.mark.parametrize("n_replicas", [2, 7])
@pytest.mark.parametrize(
    "options",
    [
        {"clip_norm": 0.05, "validation_data": (X[:5], Y[:5])},
        {"optimizer": sn.train.MomentumOptimizer(0.1, 0.9), "sample_weight": np.arange(21)},
        {"freeze": ["fully_connected"]},
    ],
)
def test_uneven_and_empty_shares_give_the_run_of_one_device(n_replicas, options):
    alone, shared = model_with(), model_with()
    expected = alone.fit(X, Y, epochs=2, batch_size=5, **options)
    history = shared.fit(X, Y, epochs=2, batch_size=5, strategy=mirrored(n_replicas), **options)
    assert history == {name: pytest.approx(values) for name, values in expected.items()}
    assert_same_weights(shared, alone, 1e-10)


@pytest.mark.parametrize("method", ["taylor", "morphnet"])
def test_shrink_makes_the_cuts_of_one_device(method):
    alone, shared = (
        model_with().shrink(
            X, Y, sn.Budget(flops=0.5), epochs=4, batch_size=5, method=method, strategy=strategy
        )
        for strategy in (None, mirrored(2))
    )
    assert_same_weights(shared, alone, 1e-10)


def test_each_replica_gets_its_share_of_a_batch_and_draws_of_its_own():
    seen = []

    def augment(x, y, rng):
        seen.append((len(x), rng.random()))
        return x, y

    with mirrored(2).scope():
        model_with().fit(X[:6], Y[:6], epochs=1, batch_size=5, augment=augment)
    sizes, draws = zip(*seen, strict=True)
    assert sizes == (3, 2, 1) and len(set(draws)) == 3


def test_a_resumed_run_with_dropout_and_batch_norm_ends_on_the_same_bits(tmp_path):
    options = {"batch_size": 8, "strategy": mirrored(2), "learning_rate": lambda progress: 0.01}
    whole, first, second = (model_with(slim.batch_norm, 0.5) for _ in range(3))
    whole.fit(X, Y, epochs=3, **options)
    first.fit(X, Y, epochs=1, logdir=tmp_path, **options)
    second.fit(X, Y, epochs=3, logdir=tmp_path, resume=True, **options)
    assert_same_weights(second, whole, 0)


def test_bad_data_and_a_bad_strategy_are_refused():
    with pytest.raises(ValueError, match=r"x\[20, 0\] is NaN"):
        model_with().fit(np.vstack([X[1:], [np.nan] * 4]), Y, epochs=1, strategy=mirrored(2))
    with pytest.raises(ValueError, match="model is on 'cpu'"):
        model_with().fit(X, Y, epochs=1, strategy=sn.distribute.MirroredStrategy(["GPU:0"]))
    with pytest.raises(TypeError, match="strategy"):
        model_with().fit(X, Y, epochs=1, strategy="mpi")
