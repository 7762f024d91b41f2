"""Solve the heat equation with a physics-informed network, shrink it, and export it.

Run ``python examples/heat_equation.py [heat.onnx]``. The temperature of a rod is known at the start
and at its ends. Everywhere else the network learns only that u_t = DIFFUSIVITY u_xx.
"""

import sys

import numpy as np

import slimnet as sn
from slimnet import slim

DIFFUSIVITY = 0.1


def exact(points):
    x, t = points[:, :1], points[:, 1:]
    return np.sin(np.pi * x) * np.exp(-DIFFUSIVITY * np.pi**2 * t)


def network(points):
    x = slim.stack(points, slim.fully_connected, [32, 32], activation_fn=sn.tanh, scope="hidden")
    u = slim.fully_connected(x, 1, activation_fn=None, scope="temperature")
    u_x, u_t = sn.split(sn.gradients(u, points)[0], 2, axis=1)
    u_xx = sn.gradients(u_x, points)[0][:, :1]
    return {"u": u, "residual": u_t - DIFFUSIVITY * u_xx}


def main(path="heat.onnx", n_points=1000, epochs=1000):
    rng = np.random.default_rng(0)
    points, on_edge = rng.random((n_points, 2)), np.arange(n_points) % 4 == 0
    points[0::8, 1] = 0
    points[4::8, 0] = points[4::8, 0].round()
    # A target with a weight of 0 is not read.
    targets = {"u": np.where(on_edge[:, None], exact(points), np.nan), "residual": 0 * on_edge}
    options = {"epochs": epochs, "optimizer": "lbfgs", "sample_weight": {"u": 4.0 * on_edge}}

    model = sn.Model(network, (2,), loss="mse", seed=0)
    model.fit(points, targets, **options)
    small = model.shrink(points, targets, sn.Budget(flops=0.1), **options)

    unseen, errors = rng.random((2000, 2)), []
    for each in (model, small):
        errors.append(np.abs(each.predict(unseen)["u"] - exact(unseen)).max())
        print(f"{each.widths}: the largest error is {errors[-1]:.1e}")
    # The file that ships needs no derivatives, so it is a model of the temperature alone.
    field = sn.Model(lambda x: small(x, "u"), (2,), loss="mse")
    field.export(path)
    print(f"{path} takes {field.cost.flops} FLOPs for a point")
    return errors


if __name__ == "__main__":
    main(*sys.argv[1:2])
