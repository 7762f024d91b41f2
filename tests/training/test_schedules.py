import math

import numpy as np
import pytest

import slimnet as sn
from slimnet import train


def half_cosine(fraction):
    return (1 + math.cos(math.pi * fraction)) / 2


def restarts(step, length, growth):
    height = 1
    while step >= length:
        step, length, height = step - length, length * growth, height / 2
    return 2 * (0.9 * height * half_cosine(step / length) + 0.1)


CASES = [
    ("exponential_decay", (10, 0.5), lambda t: 2 * 0.5 ** (t / 10)),
    ("exponential_decay", (10, 0.5, True), lambda t: 2 * 0.5 ** (t // 10)),
    ("natural_exp_decay", (10, 0.5), lambda t: 2 * math.exp(-t / 20)),
    ("inverse_time_decay", (10, 0.5, True), lambda t: 2 / (1 + t // 10 / 2)),
    ("polynomial_decay", (10, 0.5, 2), lambda t: 0.5 + 1.5 * max(1 - t / 10, 0) ** 2),
    ("polynomial_decay", (10, 0, 1, True), lambda t: 2 - 2 * t / max(t + -t % 10, 10)),
    ("cosine_decay", (10, 0.1), lambda t: 2 * (0.9 * half_cosine(min(t / 10, 1)) + 0.1)),
    ("cosine_decay_restarts", (7, 1, 0.5, 0.1), lambda t: restarts(t, 7, 1)),
    ("cosine_decay_restarts", (7, 2, 0.5, 0.1), lambda t: restarts(t, 7, 2)),
    ("cosine_decay_restarts", (1, 3, 0.5, 0.1), lambda t: restarts(t, 1, 3)),
    (
        "linear_cosine_decay",
        (200, 2, 0.1, 0.01),
        lambda t: 2 * ((1.1 - t / 200) * half_cosine(t / 50) + 0.01),
    ),
]


@pytest.mark.parametrize(("name", "arguments", "formula"), CASES)
def test_a_schedule_follows_its_formula_at_every_step(name, arguments, formula):
    step = sn.placeholder(sn.int64, [])
    rate, session = getattr(train, name)(2.0, step, *arguments), sn.Session()
    assert rate.dtype is sn.float32
    rates = [session.run(rate, {step: t}) for t in range(130)]
    np.testing.assert_allclose(rates, [formula(t) for t in range(130)], 1e-6, 1e-12)


def test_steps_beyond_the_integers_of_float32_are_told_apart():
    step, edge = sn.placeholder(sn.int64, []), 2**30
    rates = [
        train.piecewise_constant(step, [5, edge - 1], [3.0, 2.0, 1.0]),
        train.exponential_decay(np.float64(2), step, edge, 0.5, staircase=True),
    ]
    assert rates[1].dtype is sn.float64
    values = [sn.Session().run(rates, {step: t}) for t in (5, 6, edge - 1, edge)]
    assert values == [[3, 2], [2, 2], [2, 2], [1, 1]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: train.exponential_decay(1.0, None, 10, 0.5), "global_step is required"),
        (lambda: train.cosine_decay(1.0, 5, 0), "must be positive"),
        (lambda: train.piecewise_constant(1, [1, 2], [1.0, 2.0]), "1 less"),
        (lambda: train.piecewise_constant(1, [2, 1], [1.0, 2.0, 3.0]), "must increase"),
    ],
)
def test_a_schedule_that_means_nothing_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
