"""Small networks and data that the tests of Model share."""

import functools

import numpy as np

import slimnet as sn
from slimnet import slim


@functools.cache
def digits():
    (x, y), (x_test, y_test) = sn.datasets.digits()
    for array in (x, y, x_test, y_test):
        array.flags.writeable = False
    return (x, y), (x_test, y_test)


def linear(n_outputs=1, **options):
    return lambda x: slim.fully_connected(x, n_outputs, activation_fn=None, scope="out", **options)


def mlp(widths=(16,), n_outputs=3):
    def network(x):
        x = slim.flatten(x)
        for index, width in enumerate(widths, start=1):
            x = slim.fully_connected(x, width, scope=f"fc{index}")
        return linear(n_outputs)(x)

    return network


def normed_mlp(x, **options):
    x = slim.fully_connected(
        slim.flatten(x), 32, normalizer_fn=slim.batch_norm, normalizer_params=options, scope="fc1"
    )
    return linear(10)(slim.dropout(x, 0.9))


def cnn(x):
    with slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm):
        x = slim.conv2d(x, 12, 3, stride=2, scope="conv1")
        x = slim.conv2d(x, 20, 3, stride=2, scope="conv2")
    return linear(10)(slim.flatten(x))


def blobs(n=60, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % 3
    return (rng.normal(size=(n, 4)) + 3 * np.eye(4)[y]).astype(np.float32), y


def assert_same_weights(first, second):
    np.testing.assert_equal(first.get_weights(), second.get_weights())
