"""Rows for variables, the optimizers' updates and the random ops."""

import numpy as np

import slimnet as sn
from slimnet._ops.updates import ApplyAdam, ApplyGradientDescent, ApplyMomentum
from tests.ops import oracles
from tests.ops.table import Case


def two(d, n, c):
    return [d.normal(n, 4), d.normal(n, 4)]


def write(ops, build, oracle, inputs=two, variables=1):
    return Case(ops, build, oracle, inputs, variables=variables, order=0)


def momentum(label, nesterov):
    def oracle(value, velocity, rate, grad, decay):
        velocity = velocity * decay + grad
        return [value - rate * (velocity * decay + grad if nesterov else velocity), velocity]

    return write(
        f"ApplyMomentum/{label}",
        lambda *inputs: ApplyMomentum.write(*inputs, use_nesterov=nesterov).op,
        oracle,
        lambda d, n, c: [*d.normal(2, n, c), d.fraction(), d.normal(n, c), d.fraction()],
        variables=2,
    )


def adam(value, mean, square, power1, power2, rate, beta1, beta2, epsilon, grad):
    mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
    step = rate * (1 - power2) ** 0.5 / (1 - power1) * mean / (square**0.5 + epsilon)
    return [value - step, mean, square]


def like(d, n, c):
    return [d.normal(n, c)]


CASES = [
    write("VariableV2", lambda v, x: v + x, lambda v, x: [v + x, v]),
    write(
        "IsVariableInitialized", lambda v, x: sn.is_variable_initialized(v), lambda v, x: [True, v]
    ),
    write("Assign", sn.assign, lambda v, x: [x, x]),
    write("AssignAdd", sn.assign_add, lambda v, x: [v + x, v + x]),
    write("AssignSub", lambda v, x: sn.assign_sub(v, x).op, lambda v, x: v - x),
    write(
        "AssignAdd/integers",
        lambda v, x: sn.assign_add(v, x).op,
        np.add,
        lambda d, n, c: d.integers(0, 2**40, 2, dtype=np.int64),
    ),
    write(
        "_Snapshot", lambda v, w: sn.group(v.assign(w), w.assign(v)), lambda v, w: [w, v], two, 2
    ),
    write(
        "ApplyGradientDescent",
        lambda *inputs: ApplyGradientDescent.write(*inputs).op,
        lambda v, rate, grad: v - rate * grad,
        lambda d, n, c: [d.normal(n, c), d.fraction(), d.normal(n, c)],
    ),
    write(
        "ApplyGradientDescent/scaled and read",
        lambda v, rate, grad, scale: ApplyGradientDescent.write(v, rate, grad * scale),
        lambda v, rate, grad, scale: [v - rate * grad * scale] * 2,
        lambda d, n, c: [d.normal(n, 19), d.fraction(), d.normal(n, 19), d.normal()],
    ),
    momentum("plain", False),
    momentum("Nesterov", True),
    write(
        "ApplyAdam",
        lambda *inputs: ApplyAdam.write(*inputs).op,
        adam,
        lambda d, n, c: [*d.normal(2, n, c), d.positive(n, c), *d.fraction(6), d.normal(n, c)],
        variables=3,
    ),
    Case(
        "RandomUniform",
        lambda x: sn.random_uniform(sn.shape(x), -1, 3, x.dtype, seed=5),
        lambda x, dtype: 4 * oracles.uniform(5, x.shape, dtype) - 1,
        like,
        typed_oracle=True,
        order=0,
    ),
    Case(
        "RandomUniform/integers",
        lambda x: sn.random_uniform(sn.shape(x), -3, 9, sn.int32, seed=5),
        lambda x: (12 * oracles.uniform(5, x.shape, "float64")).astype(int) - 3,
        lambda d, n, c: [d.normal(n, 9)],
    ),
    Case(
        "RandomStandardNormal",
        lambda x, spread: sn.random_normal(sn.shape(x), x, spread, x.dtype, seed=6),
        lambda x, spread: x + spread * oracles.normal(6, x.shape),
        lambda d, n, c: [d.normal(n, 9), d.positive()],
    ),
    Case(
        "TruncatedNormal",
        lambda x: sn.truncated_normal(sn.shape(x), dtype=x.dtype, seed=7),
        lambda x: oracles.normal(7, x.shape, bound=2),
        lambda d, n, c: [d.normal(n, 41)],
        order=0,
    ),
    Case(
        "DropoutMask",
        lambda x: sn.nn.dropout(x, rate=0.25, seed=8),
        lambda x, dtype: x * (oracles.uniform(8, x.shape, dtype) < 0.75) / 0.75,
        like,
        typed_oracle=True,
    ),
    Case(
        "DropoutMask/whole channels",
        lambda x, keep: sn.nn.dropout(x, keep, noise_shape=[None, 1, None], seed=8),
        lambda x, keep, dtype: x * (oracles.uniform(8, (len(x), 1, 7), dtype) < keep) / keep,
        lambda d, n, c: [d.normal(n, 2, 7), d.fraction()],
        typed_oracle=True,
    ),
]
