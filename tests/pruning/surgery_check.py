"""The test for any topology: zero the weights that read a channel, prune it, and nothing moves."""

import numpy as np

import slimnet as sn
from slimnet import slim

IMAGE = (4, 4, 3)


def conv(x, width, scope, kernel=1, **options):
    return slim.conv2d(x, width, kernel, scope=scope, activation_fn=sn.tanh, **options)


def head(x):
    return slim.fully_connected(slim.flatten(x), 3, activation_fn=None, scope="logits")


def random_model(network, shape=IMAGE, seed=0):
    """A float64 model in which no two numbers are equal, so that each can be followed."""
    model = sn.Model(network, shape, seed=seed, dtype="float64")
    rng = np.random.default_rng(seed)
    model.set_weights({
        name: rng.uniform(0.5, 1.5, value.shape) if name.endswith("variance")
        else rng.normal(0, 0.4, value.shape)
        for name, value in model.get_weights().items()
    })  # fmt: skip
    return model


def silenced(model, small):
    """Return a copy of `model` with zeros in the rows of weights that `small` has lost."""
    weights, left = model.get_weights(), small.get_weights()
    for name, value in weights.items():
        if name.endswith(("weights", "/kernel")) and "depthwise" not in name:
            reads = -1 if name.startswith("up") else -2
            rows = np.moveaxis(value, reads, 0)
            rows[[not np.isin(row, left[name]).any() for row in rows]] = 0
    copy = model.prune({})
    copy.set_weights(weights)
    return copy


def checked_prune(model, cuts, shape=IMAGE):
    small = model.prune(cuts)
    x = np.random.default_rng(1).normal(size=(3, *shape))
    np.testing.assert_allclose(small.predict(x), silenced(model, small).predict(x), atol=1e-12)
    for scope, indices in cuts.items():
        assert not set(indices) & set(small.report.kept[scope])
    assert small.widths == {scope: len(kept) for scope, kept in small.report.kept.items()}
    return small
