"""Rows for the adaptive update rules, and for skipping a zero gradient."""

from slimnet._ops.updates import ApplyAdagrad, ApplyCenteredRMSProp, ApplyMomentum, ApplyRMSProp
from tests.ops.table import Case


def row(label, kind, oracle, inputs, **attrs):
    def build(*tensors):
        return kind.write(*tensors, **attrs).op

    return Case(kind.type + label, build, oracle, inputs, variables=kind.writes, order=0)


def adagrad(value, squares, rate, grad):
    return [value - rate * grad * (squares + grad**2) ** -0.5, squares + grad**2]


def centered_rmsprop(value, mean, square, step, rate, decay, momentum, epsilon, grad):
    mean, square = decay * mean + (1 - decay) * grad, decay * square + (1 - decay) * grad**2
    step = momentum * step + rate * grad * (square - mean**2 + epsilon) ** -0.5
    return [value - step, mean, square, step]


def rmsprop(value, square, step, rate, decay, momentum, epsilon, grad):
    square = decay * square + (1 - decay) * grad**2
    step = momentum * step + rate * grad * (square + epsilon) ** -0.5
    return [value - step, square, step]


def rmsprop_inputs(d, n, c, centered):
    value, mean, step, grad = d.normal(4, n, c)
    scalars = [d.fraction() for _ in range(4)]
    return [value, *[mean] * centered, 1 + mean**2, step, *scalars, grad]


CASES = [
    row(
        "",
        ApplyAdagrad,
        adagrad,
        lambda d, n, c: [d.normal(n, c), 1 + d.normal(n, c) ** 2, d.fraction(), d.normal(n, c)],
    ),
    row("", ApplyRMSProp, rmsprop, lambda d, n, c: rmsprop_inputs(d, n, c, False)),
    row("", ApplyCenteredRMSProp, centered_rmsprop, lambda d, n, c: rmsprop_inputs(d, n, c, True)),
    row(
        "/zero gradient",
        ApplyMomentum,
        lambda value, velocity, *_: [value, velocity],
        lambda d, n, c: [*d.normal(2, n, c), d.fraction(), 0 * d.normal(n, c), d.fraction()],
        skip_zero_gradient=True,
    ),
]
