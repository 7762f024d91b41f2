"""Networks whose outputs hold their own derivatives. All have the layers h1, h2 and u."""

import numpy as np

import slimnet as sn
from slimnet import slim


def field(x, first=sn.tanh, second=sn.tanh):
    x = slim.fully_connected(x, 12, first, scope="h1")
    return slim.fully_connected(slim.fully_connected(x, 8, second, scope="h2"), 1, None, scope="u")


def laplacian(u, x):
    (slopes,) = sn.gradients(u, x)
    return sn.gradients(slopes[:, 0], x)[0][:, :1] + sn.gradients(slopes[:, 1], x)[0][:, 1:]


def poisson(x):
    return laplacian(field(x, sn.nn.gelu, sn.sigmoid), x)


def burgers(points):
    x, t = sn.split(points, 2, 1)
    u = field(sn.concat([x, t], 1), sn.sin) * (1 - x * x)
    by_x, by_t = sn.gradients(u, [x, t])
    return by_t + u * by_x - 0.1 * sn.gradients(by_x, x)[0]


def forces(atoms):
    energy = sn.reduce_sum(field(atoms[:, ::-2], sn.nn.elu, sn.nn.leaky_relu), 1)
    return -sn.gradients(energy, atoms)[0]


def saliency(images):
    x = slim.max_pool2d(slim.conv2d(images, 12, 3, scope="h1"), 3, 2, "SAME")
    x = slim.avg_pool2d(slim.conv2d(x, 8, 3, activation_fn=sn.nn.relu6, scope="h2"), 2, 1)
    score = slim.fully_connected(sn.reduce_mean(x[:, -1], 1), 1, None, scope="u")
    return sn.gradients(score, images)[0]


SHAPES = {poisson: (2,), burgers: (2,), forces: (5, 3), saliency: (7, 7, 2)}


def model_and_inputs(network):
    x = np.random.default_rng(0).uniform(-1, 1, (6, *SHAPES[network])).astype(np.float32)
    return sn.Model(network, SHAPES[network], loss="mse", seed=0), x
