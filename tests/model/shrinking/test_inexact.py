"""The cuts that only `shrink` makes: normalized widths, and whole residual blocks."""

import pickle

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._data.examples import Arrays, Column
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.pending_cut import PendingCut
from slimnet._model.shrinking.renormalizing import renormalized
from slimnet._pruning.blocks import residual_blocks
from slimnet._pruning.channels import Channels
from slimnet._pruning.surgery import Surgery

X = np.random.default_rng(0).normal(size=(256, 6)).astype(np.float32)


def dense(x, width, scope, activation=None, **options):
    return slim.fully_connected(x, width, activation, scope=scope, **options)


def branch(x, scope, **options):
    return dense(dense(x, 16, f"{scope}/in", sn.tanh, **options), x.shape[-1], f"{scope}/out")


def three_blocks(x):
    x = dense(x, 8, "first")
    for scope in "abc":
        x += branch(x, scope, weights_regularizer=slim.l2_regularizer(1e-6))
    return dense(x, 8, "last")


def explained(small, model, x=X):
    return (
        1 - np.mean(np.square(small.predict(x) - model.predict(x))) / model.predict(x).var(0).mean()
    )


def with_idle_block():
    """The block `b` adds only a constant."""
    model = sn.Model(three_blocks, (6,), seed=0, loss="mse")
    model.set_weights({"b/out/weights": np.zeros((16, 8)), "b/out/biases": np.arange(8.0)})
    return model


def test_a_block_that_adds_a_constant_goes_whole_and_a_bias_stands_in(tmp_path):
    model = with_idle_block()
    small = model.shrink(X, None, sn.Budget(flops=0.75), epochs=1, round_to=16)
    assert small.report.removed == ["b"] and "removed: b" in str(small.report)
    assert small.report.widths_after["b/in"] == 0 and "b/in" not in small.widths
    assert not any(name.startswith("b/") for name in small.get_weights())
    assert explained(small, model) > 0.9999
    small.save(tmp_path / "small.slimnet")
    for other in (sn.load(tmp_path / "small.slimnet"), pickle.loads(pickle.dumps(small))):
        np.testing.assert_array_equal(other.predict(X), small.predict(X))
        other.fit(X, model.predict(X), epochs=1)


@pytest.mark.parametrize("options", [{"quantize": True}, {"optimizer": "lbfgs"}])
def test_a_block_goes_however_the_rest_is_trained(options):
    model = with_idle_block()
    small = model.shrink(X, None, sn.Budget(flops=0.75), epochs=2, round_to=16, **options)
    assert small.report.removed == ["b"] and explained(small, model) > 0.99


@pytest.mark.parametrize("limit", ["flash", "params"])
def test_a_block_saves_its_weights(limit):
    small = with_idle_block().shrink(X, None, sn.Budget(**{limit: 0.8}), epochs=1, round_to=16)
    assert small.report.removed == ["b"]


def test_keep_spares_a_block():
    small = with_idle_block().shrink(X, None, sn.Budget(flops=0.75), epochs=1, keep=["b/in"])
    assert small.widths["b/in"] == 16


def test_a_run_from_scratch_loses_blocks_and_resumes_without_them(tmp_path):
    def run(**options):
        model = sn.Model(three_blocks, (6,), seed=0, loss="mse")
        y = np.tile(X[:, :2], 4)
        return model.shrink(X, y, sn.Budget(flops=36), epochs=4, **options)

    def stop(epoch, *_):
        if epoch == 2:
            raise KeyboardInterrupt

    whole = run()
    assert whole.report.removed
    with pytest.raises(KeyboardInterrupt):
        run(logdir=tmp_path, callback=stop)
    resumed = run(logdir=tmp_path, resume=True)
    assert resumed.report.removed == whole.report.removed
    np.testing.assert_array_equal(resumed.predict(X), whole.predict(X))


def shared(x):
    x += dense(x, 8, "twice")
    return x + dense(x, 8, "twice", reuse=True)


def tapped(x):
    y = branch(x, "a")
    return sn.concat([x + y, y], 1)


@pytest.mark.parametrize(
    ("middle", "names"),
    [
        (lambda x: branch(x, "a") + x, ["a/in/MatMul"]),
        (lambda x: x + dense(x + branch(x, "a"), 8, "outer"), ["a/in/MatMul"]),
        (lambda x: dense(x, 8, "shortcut") + branch(x, "a"), []),
        (lambda x: x + sn.tanh(x), []),
        (shared, []),
        (tapped, []),
    ],
)
def test_only_an_innermost_branch_that_serves_nothing_else_is_a_block(middle, names):
    model = sn.Model(lambda x: dense(middle(dense(x, 8, "first")), 2, "last"), (6,))
    assert [x.layers[0].op.name for x in residual_blocks(model._state.network)] == names


def test_a_network_that_is_one_block_keeps_it():
    assert not residual_blocks(sn.Model(lambda x: x + branch(x, "a"), (6,))._state.network)


@pytest.mark.parametrize("scale", [1, 1e-20])
def test_a_norm_makes_up_for_constant_channels_that_leave_its_statistics(scale):
    def network(x):
        return dense(slim.layer_norm(dense(x, 8, "first"), scope="norm"), 2, "last")

    model = sn.Model(network, (6,), seed=0, dtype="float64")
    weights = model.get_weights()
    # The first channel holds nearly all of the variance, and the rest have one length.
    weights["first/weights"] = np.pad(np.c_[np.eye(3), -np.eye(3)], [(0, 3), (2, 0)])
    weights["first/biases"] = np.array([30.0, 0, 0, 0, 0, 0, 0, 0])
    weights["last/weights"][0], weights["norm/gamma"] = 0, np.full(8, scale)
    model.set_weights(weights)
    x = X / np.linalg.norm(X[:, :3].astype(float), axis=1, keepdims=True)
    state, channels = model._state, Channels(model._state.network, is_exact=False)
    whole, cut = (Surgery(channels, np.arange(8) >= n) for n in (0, 1))
    runner, examples = Predictor(state), Arrays({Column("input", *state.inputs): x})
    changed = renormalized(
        PendingCut(runner.network, runner.session, state, set(weights), whole, cut, examples)
    )
    small = sn.Model._of(state.with_values(changed).after(cut), None)
    np.testing.assert_allclose(small.predict(x), model.predict(x), atol=1e-4 * scale)


@pytest.mark.parametrize("reduce", [sn.reduce_sum, sn.reduce_mean, sn.reduce_max])
def test_of_the_channels_that_only_a_statistic_reads_those_go_that_it_hardly_notices(reduce):
    model = sn.Model(lambda x: reduce(dense(x, 6, "votes"), 1, True), (6,), seed=0)
    weights = np.diag([0.0, 1, 0, 0, 1, 1])
    if reduce is not sn.reduce_sum:
        weights[:, [0, 2, 3]] = weights.sum(1, keepdims=True) / 3
    model.set_weights({"votes/weights": weights})
    small = model.shrink(abs(X), None, sn.Budget(flops=0.5), epochs=1)
    assert small.report.kept["votes"] == [1, 4, 5]


def encoder(ids):
    x = slim.embedding(ids, 200, 16, scope="words")
    x = slim.layer_norm(x + slim.multi_head_attention(x, 2, scope="heads"), begin_norm_axis=-1)
    return sn.nn.l2_normalize(sn.reduce_mean(x, 1), 1)


@pytest.mark.slow
def test_a_width_that_the_outputs_hold_is_cut_only_where_the_budget_needs_it():
    ids = np.random.default_rng(0).integers(200, size=(256, 5))
    model = sn.Model(encoder, sn.Input((None,), "int64"), seed=0)
    rng = np.random.default_rng(0)
    model.set_weights({"words/weights": rng.normal(size=(200, 4)) @ rng.normal(size=(4, 16))})
    small = model.shrink(ids, None, sn.Budget(params=0.6), epochs=2)
    assert small.widths["words"] < 16 == small.widths["output_projection"]
    n_params = sum(value.size for value in model.get_weights().values())
    assert small.cost.params / 0.6 <= small.report.cost_before.params == n_params
    assert explained(small, model, ids) > 0.8
    np.testing.assert_allclose(np.linalg.norm(small.predict(ids[:, :3]), axis=1), 1, 1e-5)
    assert "output_projection" not in model.shrink(ids, None, sn.Budget(flops=0.6), epochs=1).widths


def test_a_budget_of_flash_frees_that_width_too_and_the_result_exports(tmp_path):
    ids = np.random.default_rng(0).integers(200, size=(16, 5))
    model = sn.Model(encoder, sn.Input((5,), "int64"), seed=0)
    small = model.shrink(ids, None, sn.Budget(flash=0.6), epochs=1)
    assert small.widths["words"] < 16 and small.memory.flash <= 0.6 * model.memory.flash
    small.export(path := tmp_path / "small.tflite")
    np.testing.assert_allclose(sn.load(path).predict(ids), small.predict(ids), atol=1e-5)


def test_an_output_channel_that_has_all_but_died_does_not_upset_training():
    def network(x):
        return slim.layer_norm(dense(dense(x, 32, "first", sn.tanh), 8, "last"), scope="norm")

    model = sn.Model(network, (6,), seed=0)
    model.set_weights({"norm/gamma": [5e-33, *[1] * 7]})
    small = model.shrink(X, None, sn.Budget(flops=0.5), epochs=4)
    assert small.report.history["loss"][-1] < 0.1 and abs(small.predict(X)[:, 0]).max() < 1e-30


def test_a_layer_that_only_some_blocks_share_goes_with_the_last_of_them():
    def network(x):
        x = dense(x, 8, "first")
        shared = dense(x, 16, "shared")
        for scope in "ab":
            x += dense(dense(x, 16, f"{scope}/in", sn.tanh) * shared, 8, f"{scope}/out")
        return dense(x, 8, "last")

    model = sn.Model(network, (6,), seed=0, loss="mse")
    model.set_weights({f"{scope}/out/weights": np.zeros((16, 8)) for scope in "ab"})
    small = model.shrink(X, None, sn.Budget(flops=0.18), epochs=1, verbose=0)
    assert small.widths.keys() == {"first", "last"} and small.report.kept["shared"] == []
    assert explained(small, model) > 0.9


def test_features_with_their_channels_first_can_teach():
    def network(x):
        x = sn.transpose(slim.conv1d(x[..., None], 16, 3), [0, 2, 1])
        return dense(sn.reduce_mean(sn.tanh(x), 2), 2, "last")

    model = sn.Model(network, (6,), seed=0, loss="mse")
    assert explained(model.shrink(X, None, sn.Budget(flops=0.5), epochs=2, verbose=0), model) > 0.9
