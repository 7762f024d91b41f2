"""`multi_head_attention` and `embedding`, alone and in a model."""

import copy

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.ops.cases_transformer import attention_oracle
from tests.pruning.surgery_check import checked_prune, random_model

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(2, 5), (1, 3, 5), (2, 2, 3, 5)])
@pytest.mark.parametrize("kind", [bool, np.int32])
def test_attention_across_sequences_of_open_length_matches_numpy(shape, kind):
    x, memory, mask = (
        RNG.normal(size=(2, 3, 4)),
        RNG.normal(size=(2, 5, 7)),
        RNG.random(shape) < 0.5,
    )
    fed = [sn.placeholder(sn.float64, [None, None, width]) for width in (4, 7)]
    with sn.variable_scope("a", initializer=sn.random_normal_initializer()):
        y = slim.multi_head_attention(
            fed[0], 2, 3, memory=fed[1], mask=mask.astype(kind), causal=True, scope="b"
        )
    with sn.Session() as session:
        w = {v.op.name[4:]: RNG.normal(size=v.shape.as_list()) for v in sn.global_variables()}
        for variable, value in zip(sn.global_variables(), w.values(), strict=True):
            variable.load(value)
        found = session.run(y, dict(zip(fed, (x, memory), strict=True)))
    pairs = ("query", x), ("key", memory), ("value", memory)
    operands = [source @ w[f"{role}_weights"] + w[f"{role}_biases"] for role, source in pairs]
    mask = mask.reshape(len(mask), *[1] * (4 - mask.ndim), *shape[1:])
    with np.errstate(invalid="ignore"):
        heads = attention_oracle(
            *operands, mask, scale=3**-0.5, num_heads=2, causal=True, empty_is_zero=True
        )
    np.testing.assert_allclose(found, heads @ w["output/weights"] + w["output/biases"], atol=1e-12)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"num_heads": 3}, ValueError, "3 heads cannot share a width of 8; give `head_size`"),
        ({"num_heads": 0}, ValueError, "num_heads must be a positive integer"),
        ({"mask": np.ones((2, 5), "f")}, TypeError, "give booleans"),
        ({"mask": np.ones(5, bool)}, ValueError, r"must be \[batch, keys\]"),
        ({"mask": np.ones((2, 4), bool)}, ValueError, "must broadcast to"),
        ({"memory": np.ones((2, 8), "f")}, ValueError, "memory must be"),
    ],
)
def test_attention_names_what_is_wrong(options, error, message):
    with pytest.raises(error, match=message):
        slim.multi_head_attention(sn.ones([2, 5, 8]), **{"num_heads": 2} | options)


def encoder(x):
    x = slim.linear(x, 8, scope="first")
    mask = np.arange(4)[:, None, None] <= np.arange(5) + np.zeros((1, 1, 5, 1))
    x += slim.multi_head_attention(
        slim.layer_norm(x, begin_norm_axis=2), 4, 3, mask=mask, scope="a"
    )
    return slim.linear(sn.reduce_mean(x, 1), 3, scope="logits")


def test_widths_count_heads_and_prune_takes_their_indices_with_their_masks():
    model = random_model(encoder, (5, 2))
    assert model.widths == {"first": 8, "a": 4, "a/output": 8, "logits": 3}
    small = checked_prune(model, {"a": [0, 2]}, (5, 2))
    assert small.report.kept["a"] == [1, 3]
    np.testing.assert_array_equal(
        small.get_weights()["a/key_biases"],
        model.get_weights()["a/key_biases"][[3, 4, 5, 9, 10, 11]],
    )
    one_head = 2 * 5 * 3 * (4 * 8 + 2 * 5)
    assert model.cost.flops - small.cost.flops == 2 * one_head
    last = checked_prune(copy.deepcopy(small), {"a": [1]}, (5, 2))
    with pytest.raises(ValueError, match="cannot cut a: it has only one head"):
        last.prune({"a": [0]})
    with pytest.raises(ValueError, match=r"cannot cut first: the op \S+ \(LayerNorm\)"):
        model.prune({"first": [0]})


def test_widening_adds_heads_and_shrinking_takes_them_at_their_true_cost():
    model, x = random_model(encoder, (5, 2)), RNG.normal(size=(32, 5, 2))
    wide = model.widen(1.5)
    assert wide.widths["a"] == 6
    np.testing.assert_allclose(wide.predict(x), model.predict(x), atol=1e-12)
    small = wide.shrink(x, None, sn.Budget(flops=model.cost.flops), epochs=1)
    assert small.widths["a"] == 4 and small.cost == model.cost


def test_a_model_of_tokens_learns_at_one_length_runs_at_another_and_cuts_its_table():
    def network(tokens):
        x = slim.embedding(tokens, 9, 8, scope="table")
        x += slim.multi_head_attention(x, 2, mask=tokens > 0, scope="a")
        return slim.linear(x[:, 0], 2, scope="logits")

    tokens = RNG.integers(2, 9, (256, 6))
    labels = np.arange(256) % 2
    tokens[labels == 1, RNG.integers(1, 6, 128)] = 1
    model = sn.Model(network, {"tokens": sn.Input((None,), "int32")}, seed=0)
    model.fit(tokens, labels, epochs=15, verbose=0)
    assert model.evaluate(tokens, labels)["accuracy"] > 0.97
    padded = np.pad(tokens, [(0, 0), (0, 5)])
    np.testing.assert_allclose(model.predict(padded), model.predict(tokens), atol=1e-5)
    assert model.prune({"table": [3]}).widths == {"table": 7, "a": 2, "a/output": 7, "logits": 2}


def test_an_embedding_takes_its_scopes_type_and_refuses_floats():
    with sn.variable_scope("wide", dtype=sn.float64):
        assert slim.embedding([1, 2], 5, 3).dtype == sn.float64
    with pytest.raises(TypeError, match="ids must be integers"):
        slim.embedding([1.0], 5, 3)
