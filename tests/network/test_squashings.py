"""A softmax or a sigmoid in ordinary ops becomes one op, in a model and in a plan."""

import numpy as np
import pytest

import slimnet as sn
from tests.network.spellings import WIDTH, joined, split, weights
from tests.network.test_raising import computed, model_of, ops_of

SINGLE = "Attention", "LogSoftmax", "Sigmoid", "Softmax"


def total(x, axis=-1):
    return sn.reduce_sum(x, axis, keepdims=True)


def of_jax(x, axis=-1):
    top = sn.expand_dims(sn.maximum(sn.cast(-np.inf, x.dtype), sn.reduce_max(x, axis)), axis)
    powers = sn.exp(x - sn.stop_gradient(top))
    return powers / sn.expand_dims(sn.reduce_sum(powers, axis), axis)


def shifted_log(x):
    x = x - sn.reduce_max(x, -1, keepdims=True)
    return x - sn.log(total(sn.exp(x)))


def attention(x):
    q, k, v = (split(x @ weights(x, WIDTH, WIDTH)) for _ in range(3))
    return joined(of_jax(sn.matmul(q, k, transpose_b=True) / 2) @ v)


def square(x):
    return sn.matmul(x, x, transpose_b=True) / 9


SPELLINGS = {
    "jax": (of_jax, "Softmax"),
    "over steps": (lambda x: of_jax(x, 1), "Softmax"),
    "plain": (lambda x: (e := sn.exp(x)) / total(e), "Softmax"),
    "inverse": (lambda x: 1 / total(e := sn.exp(x / 2)) * e, "Softmax"),
    "another shift": (lambda x: (e := sn.exp(x - weights(x, WIDTH))) / total(e), "Softmax"),
    "through its log": (lambda x: sn.exp(shifted_log(x)), "Softmax"),
    "log": (shifted_log, "LogSoftmax"),
    "logsumexp": (lambda x: x - sn.reduce_logsumexp(x, -1, keepdims=True), "LogSoftmax"),
    "attention": (attention, "Attention"),
    "sigmoid": (lambda x: 1 / (1 + sn.exp(-x)), "Sigmoid"),
    "odds": (lambda x: (e := sn.exp(x)) / (e + 1), "Sigmoid"),
    "steep": (lambda x: 1 / (1 + sn.exp(-(2 * x))), "Sigmoid"),
    # These compute something else, or more of them is needed.
    "epsilon": (lambda x: (e := sn.exp(x)) / (total(e) + 0.1), None),
    "sums of other rows": (lambda x: (e := sn.exp(square(x))) / total(e).mT, None),
    "unshifted log": (
        lambda x: x - sn.log(total(sn.exp(x - sn.reduce_max(x, -1, keepdims=True)))), None
    ),
    "sum used again": (lambda x: (e := sn.exp(x)) / (s := total(e)) + s, None),
    "two axes": (lambda x: (e := sn.exp(x)) / total(e, [1, 2]), None),
    "another asymptote": (lambda x: 1 / (1.001 + sn.exp(-x)), None),
}  # fmt: skip


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_becomes_one_op_with_the_same_outputs(name):
    network, wanted = SPELLINGS[name]
    for length in (5, None):
        model, written = (model_of(network, length, flag) for flag in (False, True))
        assert [op.type for op in ops_of(model, SINGLE)] == [wanted] * bool(wanted)
        x = np.random.default_rng(0).normal(size=(3, 5, WIDTH))
        np.testing.assert_allclose(model.predict(x), computed(written, x), atol=1e-11)


@pytest.mark.parametrize("name", [x for x in SPELLINGS if x != "attention"])
def test_a_plan_has_the_gradients_of_what_was_written(name):
    given = np.random.default_rng(0).normal(size=(2, 5, WIDTH))
    with sn.Graph().as_default(), sn.Session() as session:
        x = sn.placeholder("float64", given.shape)
        y = SPELLINGS[name][0](x)
        fetches = [y, *sn.gradients(sn.sin(3 * y), [x, *sn.global_variables()])]
        session.run(sn.global_variables_initializer())
        as_written = session.run(fetches, {x: given, sn.constant(0): 0})
        for found, wanted in zip(session.run(fetches, {x: given}), as_written, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-11)
