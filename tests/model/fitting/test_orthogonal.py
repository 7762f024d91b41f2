"""Muon's step keeps a filter's directions, and evens out their sizes."""

import numpy as np
import pytest

import slimnet as sn
from slimnet._model.fitting.orthogonal import orthogonalized


def of(filters):
    with sn.Graph().as_default(), sn.Session() as session:
        return session.run(orthogonalized(sn.constant(filters)))


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (1, 1, 5, 12), (5, 6, 6)])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_singular_vectors_stay_and_singular_values_come_near_each_other(shape, scale):
    matrix = np.random.default_rng(0).normal(size=shape).reshape(-1, shape[-1])
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    filters = left * np.geomspace(scale, scale / 50, len(values)) @ right
    found = of(filters.reshape(shape).astype(np.float32))
    sizes = left.T @ found.reshape(matrix.shape) @ right.T / np.sqrt(max(matrix.shape))
    np.testing.assert_allclose(sizes, np.diag(np.diag(sizes)), atol=1e-3)
    assert found.shape == shape and 0.65 < np.diag(sizes).min() <= np.diag(sizes).max() < 1.25


def test_no_gradient_gives_no_step():
    assert not of(np.zeros((3, 3, 2, 4), np.float32)).any()
