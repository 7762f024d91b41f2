"""A model has single ops for what its network spells out, and computes what was written."""

import copy
from unittest import mock

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._model import building
from tests.network.spellings import ATTENTIONS, HEADS, SINGLE, SIZE, SPELLINGS, WIDTH, separate


def model_of(network, length, as_written=False):
    shape = {"x": sn.Input((length, WIDTH))}
    with mock.patch.object(building, "raised", (lambda x: x) if as_written else building.raised):
        return sn.Model(network, shape, loss="mse", dtype="float64", seed=0)


def ops_of(model, types=SINGLE):
    return [op for op in model._state.network.operations if op.type in types]


def computed(model, x):
    """Feeding a tensor that is no placeholder keeps a plan from raising anything itself."""
    state = model._state
    network = state.network.copied()
    with network.graph.as_default(), sn.Session() as session:
        session._write_values(state.values)
        return session.run(*network.outputs.values(), {network.inputs["x"]: x, sn.constant(0): 0})


@pytest.mark.parametrize("length", [5, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_becomes_its_single_ops_with_the_same_variables_and_outputs(name, length):
    network, wanted = SPELLINGS[name]
    model, written = (model_of(network, length, flag) for flag in (False, True))
    assert sorted(op.type for op in ops_of(model)) == wanted and not ops_of(written)
    np.testing.assert_equal(model.get_weights(), written.get_weights())
    assert length is None or model.cost == written.cost
    for shape in [(2, 5), (3, length or 3), (1, length or 12)]:
        x = np.random.default_rng(0).normal(size=(*shape, WIDTH))
        np.testing.assert_allclose(model.predict(x), computed(written, x), atol=1e-11)


@pytest.mark.parametrize("length", [5, None])
@pytest.mark.parametrize("name", ATTENTIONS)
@pytest.mark.slow
def test_a_whole_head_is_one_group_in_every_layout(name, length):
    model = model_of(ATTENTIONS[name], length)
    x = np.random.default_rng(0).normal(size=(2, 5, WIDTH))
    model.fit(x, x[..., :5], epochs=1, verbose=False)
    assert name == "time first" or not ops_of(model, ["Transpose"])
    column = 3 * SIZE if name == "interleaved" else SIZE
    small, weights = model.prune({"fully_connected": [column + 1]}), model.get_weights()
    assert ops_of(small)[0].attrs["num_heads"] == HEADS - 1
    assert sum(model.widths.values()) - sum(small.widths.values()) == 3 * SIZE
    weights["output/weights"][SIZE : 2 * SIZE] = 0
    model.set_weights(weights)
    for each in (small, copy.deepcopy(small), small.widen(2)):
        np.testing.assert_allclose(each.predict(x), model.predict(x), atol=1e-12)


@pytest.mark.parametrize("name", ["block", "stacked gru", "scanned gru"])
def test_a_stored_spelling_is_raised_as_far_as_its_widths_stay(name, tmp_path):
    network, wanted = SPELLINGS[name]
    written, x = model_of(network, 5, as_written=True), np.ones((2, 5, WIDTH)).cumsum(2) / 9
    written.save(tmp_path / "old.slimnet")
    loaded = sn.load(tmp_path / "old.slimnet")
    assert sorted(op.type for op in ops_of(loaded)) == [x for x in wanted if x != "SequenceGRU"]
    assert (loaded.widths, loaded.cost) == (written.widths, written.cost)
    np.testing.assert_allclose(loaded.predict(x), computed(written, x), atol=1e-12)


@pytest.mark.parametrize(("fill", "is_causal"), [(-np.inf, True), (-1e38, True), (-50.0, False)])
def test_a_constant_triangle_makes_attention_causal_unless_scores_could_outweigh_it(
    fill, is_causal
):
    triangle = np.where(np.tri(5), 0, fill)
    (op,) = ops_of(model_of(lambda x: separate(x, masked=lambda s: s + triangle), 5))
    assert (op.attrs["causal"], len(op.inputs)) == (is_causal, 5 - is_causal)


def attended(queries, keys, mask=0.0):
    def by_head(x):
        x = slim.linear(x, 8)
        return sn.transpose(sn.reshape(x, [-1, sn.shape(x)[1], 2, 4]), [0, 2, 1, 3])

    scores = by_head(queries) @ by_head(keys).mT + mask
    return sn.transpose(sn.nn.softmax(scores) @ by_head(keys), [0, 2, 1, 3]), scores


def test_attention_is_raised_though_later_sizes_are_those_of_its_scores():
    def network(x):
        keys = x[:, ::2]
        y, scores = attended(x, keys, keys[:, None, None, :, 0])
        sizes = sn.shape(scores)
        return sn.reshape(y, [sizes[0], sizes[2], 8]) * sn.cast(sizes[3], x.dtype)

    model, written = (model_of(network, None, flag) for flag in (False, True))
    assert [op.type for op in ops_of(model)] == ["Attention"]
    x = np.random.default_rng(0).normal(size=(3, 9, WIDTH))
    np.testing.assert_allclose(model.predict(x), computed(written, x), atol=1e-11)


def test_attention_is_raised_behind_the_long_windows_of_raw_audio():
    def network(x):
        frames = slim.conv1d(x, 8, 400, stride=320, padding="VALID")
        return sn.reduce_mean(attended(frames, frames)[0], 1)

    model, written = (model_of(network, None, flag) for flag in (False, True))
    assert [op.type for op in ops_of(model)] == ["Attention"]
    x = np.random.default_rng(0).normal(size=(2, 1500, WIDTH))
    np.testing.assert_allclose(model.predict(x), computed(written, x), atol=1e-11)
