"""Fitting a model that reads a table by rows."""

import numpy as np
import pytest

import slimnet as sn

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 12, (16, 3)).astype(float), RNG.normal(size=(16, 2))


def fitted(is_dense=False, n_parts=None, **options):
    def network(x):
        partitioner = n_parts and sn.fixed_size_partitioner(n_parts)
        table = sn.get_variable("table", [12, 2], x.dtype, partitioner=partitioner)
        rows = sn.nn.embedding_lookup(table * 1 if is_dense else table, sn.to_int32(x))
        return sn.reduce_sum(rows, 1)

    model = sn.Model(network, (3,), loss="mse", dtype="float64", seed=0)
    model.fit(X, Y, epochs=2, batch_size=2, clip_norm=0.5, verbose=0, **options)
    return model.predict(X)


def test_by_default_a_clipped_fit_is_that_of_a_dense_gradient():
    np.testing.assert_allclose(fitted(), fitted(is_dense=True), 0, 1e-12)


@pytest.mark.parametrize("n_parts", [None, 3])
def test_momentum_moves_only_the_rows_that_were_read_with_or_without_replicas(n_parts):
    options = {"n_parts": n_parts, "optimizer": sn.train.MomentumOptimizer(0.1, 0.9)}
    alone, strategy = fitted(**options), sn.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    np.testing.assert_allclose(fitted(strategy=strategy, **options), alone, 0, 1e-12)
    assert np.abs(fitted(is_dense=True, **options) - alone).max() > 0.1
