"""`shrink` narrows the heads of an attention, after turning each to its best basis."""

import copy

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._model.shrinking import shrink
from slimnet._ops.attention import Attention
from slimnet._pruning.channels import FIXED, Channels
from slimnet._pruning.pricing import Pricing
from slimnet._pruning.surgery import Surgery
from tests.network.spellings import ATTENTIONS, HEADS, SIZE, WIDTH
from tests.pruning.surgery_check import random_model

X = np.random.default_rng(0).normal(size=(64, 5, WIDTH))


def attention_of(model):
    (op,) = (op for op in model._state.network.operations if op.type == "Attention")
    return op


def layout(model):
    """The number of heads, the size of their keys and that of their values."""
    op = attention_of(model)
    return (n := op.attrs["num_heads"]), op.inputs[1].shape[-1] // n, op.inputs[2].shape[-1] // n


def native(x):
    return slim.multi_head_attention(x, HEADS, scope="a")


@pytest.mark.parametrize("name", ATTENTIONS)
def test_a_cut_of_a_head_and_of_places_equals_zeros_there_in_every_layout(name):
    model = random_model(ATTENTIONS[name], X.shape[1:])
    channels, op = Channels(model._state.network, is_exact=False), attention_of(model)
    of_keys, of_values = (channels.places(x, -1) for x in op.inputs[1:3])
    gone = [channels.groups(op.inputs[0], -1)[0], of_keys[1], of_values[2], of_values[3]]
    alive = ~np.isin(np.arange(channels.n_groups), gone)
    small = copy.deepcopy(sn.Model._of(model._state.after(Surgery(channels, alive)), None))
    assert layout(small) == (HEADS - 1, SIZE - 1, SIZE - 2)
    assert small.cost == (pricing := Pricing(channels)).cost(pricing.counts(alive))
    weights, left = model.get_weights(), small.get_weights()
    model.set_weights({key: x * np.isin(x, left[key]) for key, x in weights.items()})
    np.testing.assert_allclose(small.predict(X), model.predict(X), atol=1e-12)


@pytest.mark.parametrize("n_heads", [1, 4])
def test_an_irregular_choice_of_the_columns_of_heads_costs_its_price(n_heads):
    def network(x):
        y = Attention.apply(*(slim.linear(x, 16) for _ in "qkv"), 0.5, num_heads=n_heads)
        return slim.linear(sn.gather(y, [0, 5, 5, 10, 11], axis=2), 2) + slim.linear(y[..., 3:5], 2)

    model, rng = random_model(network, X.shape[1:]), np.random.default_rng(0)
    pricing = Pricing(channels := Channels(model._state.network, is_exact=False))
    for share in np.linspace(0, 0.8, 8):
        alive = pricing.fewest | (rng.random(channels.n_groups) < share)
        small = sn.Model._of(model._state.after(Surgery(channels, alive)), None)
        assert small.cost == pricing.cost(pricing.counts(alive)) < model.cost
        assert np.isfinite(small.predict(X)).all()


def test_an_attention_with_no_projections_costs_nothing_without_its_block():
    def network(x):
        x = slim.linear(x, 8)
        return slim.linear(x + slim.linear(Attention.apply(x, x, x, 0.5, num_heads=2), 8), 2)

    model = random_model(network, X.shape[1:])
    pricing = Pricing(channels := Channels(model._state.network, is_exact=False))
    small = sn.Model._of(model._state.after(Surgery(channels, pricing.fewest)), None)
    assert small.cost == pricing.cost(pricing.least) and len(small.widths) == 2


def turned_by_shrink(model, monkeypatch, **options):
    found, best_bases = {}, shrink.best_bases
    monkeypatch.setattr(shrink, "best_bases", lambda *x: found.update(best_bases(*x)) or found)
    return found, model.shrink(X, None, sn.Budget(flops=0.8), epochs=1, **options)


def shared_keys(x):
    queries, keys, values = (slim.linear(x, WIDTH, scope=name) for name in "qkv")
    y = Attention.apply(queries, keys, values, 0.5, num_heads=HEADS)
    return slim.linear(y, 2, scope="output") + slim.linear(keys, 2, scope="aside")


def biased(shape, order=(0, 1, 2, 3)):
    """The parts of one layer each get a bias by head, as in Keras."""

    def network(x):
        parts = (sn.reshape(y, [-1, 5, HEADS, SIZE]) for y in sn.split(slim.linear(x, 36), 3, 2))
        parts = (
            sn.transpose(y + sn.get_variable(f"bias{at}", shape, x.dtype), order)
            for at, y in enumerate(parts)
        )
        operands = (sn.reshape(y, [-1, 5, WIDTH]) for y in parts)
        return slim.linear(Attention.apply(*operands, 0.5, num_heads=HEADS), 2)

    return network


@pytest.mark.parametrize(
    ("network", "n_turned"),
    [
        (native, 7), (ATTENTIONS["packed"], 3), (ATTENTIONS["across"], 7), (shared_keys, 3),
        (ATTENTIONS["time first"], 3), (biased((HEADS, SIZE)), 6), (biased((SIZE,)), 0),
        (biased((5, HEADS, SIZE)), 0), (biased((HEADS, SIZE), (0, 2, 1, 3)), 0),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_turning_the_heads_changes_no_output(network, n_turned, monkeypatch):
    model = random_model(network, X.shape[1:])
    turned, _ = turned_by_shrink(model, monkeypatch)
    before, weights = model.predict(3 * X), model.get_weights()
    assert sum(not np.allclose(x, weights[name]) for name, x in turned.items()) == n_turned
    model.set_weights(turned)
    np.testing.assert_allclose(model.predict(3 * X), before, atol=1e-9)


def of_low_rank(scales=1.0):
    """Each head's keys and values have rank 2 of 8, in directions of their own."""
    model = random_model(lambda x: slim.multi_head_attention(x, HEADS, 8, scope="a"), X.shape[1:])
    weights, rng = model.get_weights(), np.random.default_rng(1)
    for role in ("key", "value"):
        heads = [rng.normal(size=(WIDTH, 2)) @ rng.normal(size=(2, 8)) / 5 for _ in range(HEADS)]
        weights[f"a/{role}_weights"] = np.hstack(heads)
    for part in ("weights", "biases"):
        weights[f"a/query_{part}"] = weights[f"a/query_{part}"] * scales
        weights[f"a/key_{part}"] = weights[f"a/key_{part}"] / scales
    model.set_weights(weights)
    return model


@pytest.mark.parametrize("scales", [1.0, np.logspace(-6, 6, 8 * HEADS)], ids=["plain", "rescaled"])
def test_heads_of_low_rank_are_narrowed_at_no_loss(scales):
    model = of_low_rank(scales)
    small = model.shrink(X, None, sn.Budget(flops=0.25), epochs=1)
    assert layout(small) == (HEADS, 2, 2) and small.report.kept["a"] == [0, 1, 2]
    assert np.square(small.predict(X) - model.predict(X)).mean() < 1e-3 * model.predict(X).var()


def test_a_head_with_a_dead_column_is_left_as_it_is(monkeypatch):
    model = random_model(native, X.shape[1:])
    keys = model.get_weights()["a/key_weights"] * (np.arange(WIDTH) > 0)
    model.set_weights({"a/key_weights": keys, "a/key_biases": np.zeros(WIDTH)})
    turned, _ = turned_by_shrink(model, monkeypatch)
    assert (turned["a/key_weights"] == keys).all(0).tolist() == [True] * SIZE + [False] * 2 * SIZE


def test_frozen_weights_are_not_turned(monkeypatch):
    model = random_model(native, X.shape[1:])
    turned, small = turned_by_shrink(model, monkeypatch, freeze=["a/output"])
    assert {name.partition("_")[0] for name in turned} == {"a/query", "a/key"}
    before, after = (x.get_weights()["a/output/weights"] for x in (model, small))
    assert np.isin(after, before).all()


def test_keep_spares_the_size_of_heads_and_prune_never_cuts_it():
    model = random_model(lambda x: native(slim.linear(x, WIDTH, scope="first")), X.shape[1:])
    small = model.shrink(X, None, sn.Budget(flops=0.6), epochs=1, keep=["a"])
    assert layout(small) == (HEADS, SIZE, SIZE)
    assert np.all(model._channels.places(attention_of(model).inputs[0], -1) == FIXED)


@pytest.mark.parametrize(("round_to", "sizes"), [(None, {1, 2, 3, 4, 8, 12, 16}), (5, {5, 10, 15})])
def test_a_single_head_is_narrowed_to_sizes_that_are_quick(round_to, sizes):
    model = random_model(lambda x: slim.multi_head_attention(x, 1, 19, scope="a"), X.shape[1:])
    small = model.shrink(X, None, sn.Budget(flops=0.55), epochs=1, round_to=round_to)
    assert set(layout(small)[1:]) <= sizes and "a" not in small.report.uncut


@pytest.mark.slow
def test_a_run_that_narrows_heads_resumes_to_the_same_end(tmp_path):
    def run(**options):
        return of_low_rank().shrink(X, None, sn.Budget(flops=0.15), epochs=3, **options)

    def stop(epoch, *_):
        if epoch == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(logdir=tmp_path, callback=stop)
    np.testing.assert_array_equal(run(logdir=tmp_path, resume=True).predict(X), run().predict(X))


@pytest.mark.parametrize("limit", ["params", "flash", "ram"])
def test_a_network_from_scratch_meets_other_budgets_by_narrowing_its_head(limit):
    model = sn.Model(lambda x: slim.multi_head_attention(x, 1, 32), X.shape[1:], loss="mse", seed=0)
    small = model.shrink(X, X, sn.Budget(**{limit: 0.6}), epochs=4)
    assert sum(layout(small)[1:]) < 40
