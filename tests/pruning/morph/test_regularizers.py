"""Costs, regularization terms and exported structures."""

import io
import json

import numpy as np
import pytest

import slimnet as sn
from slimnet import morph, slim
from tests.pruning.morph.kit import image, normalized, op, session_with

GAMMAS = {
    "conv1": [0.8] * 7 + [0.2] * 6,
    "conv2": [-0.7] * 11 + [0.1] * 12,
    "conv3": [0.6] * 10 + [-0.3] * 19,
    "conv4": [-0.5] * 17 + [-0.4] * 14,
}


@pytest.fixture
def branches():
    """The network on which MorphNet's own figures were taken: two layers, joined, then two."""
    x = sn.placeholder(sn.float32, [None, 17, 19, 3])
    joined = sn.concat([normalized(x, 13, "conv1", [7, 5]), normalized(x, 23, "conv2", 1)], 3)
    return [normalized(joined, 29, "conv3", stride=2).op, normalized(joined, 31, "conv4", 1).op]


def costs(session, regularizer):
    return session.run([regularizer.get_cost([op(f"{name}/Conv2D")]) for name in GAMMAS])


def test_flops_count_the_channels_that_are_alive(branches):
    flops, session = morph.GammaFlopsRegularizer(branches, 0.45), session_with(**GAMMAS)
    wanted = [2 * 323 * 35 * 3 * 7, 2 * 323 * 3 * 11, 2 * 90 * 9 * 18 * 10, 2 * 323 * 18 * 17]
    assert costs(session, flops) == wanted
    assert session.run([flops.get_cost(), flops.get_cost([])]) == [sum(wanted)] * 2
    assert session.run(flops.get_regularization_term()) == pytest.approx(1410376.375)


def test_model_size_and_activations(branches):
    session = session_with(**GAMMAS)
    size = morph.GammaModelSizeRegularizer(branches, 0.45)
    assert costs(session, size) == [35 * 3 * 7, 3 * 11, 9 * 18 * 10, 18 * 17]
    term = session.run(size.get_regularization_term([op("conv3/Conv2D")]))
    assert term == pytest.approx(9 * (18 * 11.7 + 10 * 15.7))
    activations = morph.GammaActivationRegularizer(branches, 0.45)
    assert costs(session, activations) == [7, 11, 10, 17]
    assert session.run(activations.get_regularization_term()) == pytest.approx(41.5)


def test_latency_is_the_slower_of_arithmetic_and_memory(branches):
    latency, session = morph.GammaLatencyRegularizer(branches, 0.45, "P100"), session_with(**GAMMAS)
    assert costs(session, latency) == pytest.approx([51.05484, 24.89071, 45.540985, 63.448086])
    computing = 2 * 323 * 35 * 3 * 6.8 / 9300
    layers = 33 / 11 * 8.9 + 323 * 8.9
    layers += 323 * 15.7 + 9 * (18 * 11.7 + 10 * 15.7) + 90 * 11.7
    layers += 323 * 15.7 + 18 * 14.1 + 17 * 15.7 + 323 * 14.1
    others = 2 * 323 * 15.7 + 4 * (323 * (6.8 + 8.9 + 14.1) + 90 * 11.7)
    wanted = computing + (layers + others) * 4 / 732
    assert session.run(latency.get_regularization_term()) == pytest.approx(wanted)


def test_latency_grows_with_the_batch(branches):
    session = session_with(**GAMMAS)
    latency = morph.GammaLatencyRegularizer(branches, 0.45, "FLOP_LATENCY", batch_size=4)
    flops = morph.GammaFlopsRegularizer(branches, 0.45)
    assert session.run(latency.get_cost()) == pytest.approx(4 * session.run(flops.get_cost()))
    with pytest.raises(ValueError, match="'abacus' must be one of K80"):
        morph.GammaLatencyRegularizer(branches, 0.45, "abacus")


def test_a_decorator_gets_its_parameters(branches):
    class Scaled(morph.OpRegularizerDecorator):
        def __init__(self, regularizer_object, scale):
            super().__init__(regularizer_object)
            self.regularization_vector = scale * regularizer_object.regularization_vector

    flops = morph.GammaFlopsRegularizer(branches, 0.45, Scaled, {"scale": 0.5})
    session = session_with(**GAMMAS)
    assert session.run(flops.get_regularization_term()) == pytest.approx(1410376.375 / 2)
    assert costs(session, flops)[1] == 2 * 323 * 3 * 11


def test_boundaries_and_the_blacklist_reach_the_manager(branches):
    flops = morph.GammaFlopsRegularizer(
        branches, 0.45, input_boundary=[op("concat")], regularizer_blacklist=["conv3"]
    )
    wanted = 2 * 90 * 9 * 36 * 29 + 2 * 323 * 36 * 17
    assert session_with(**GAMMAS).run(flops.get_cost()) == wanted


@pytest.mark.parametrize("l1_fraction", [0, 0.3, 1])
def test_group_lasso_matches_numpy(l1_fraction):
    x = slim.conv2d(sn.placeholder(sn.float64, [None, 4, 4, 3]), 6, 3, scope="conv")
    x = slim.conv2d_transpose(x, 5, 2, stride=2, scope="up")
    y = slim.fully_connected(slim.flatten(x), 4, scope="fc")
    rng, weights, norms = np.random.default_rng(0), {}, []
    for name, shape, axis in (
        ("conv", (3, 3, 3, 6), 3),
        ("up", (2, 2, 5, 6), 2),
        ("fc", (320, 4), 1),
    ):
        w = weights[f"{name}/weights"] = rng.normal(size=shape)
        np.moveaxis(w, axis, 0)[1] *= 0.01
        rows = np.moveaxis(w, axis, 0).reshape(shape[axis], -1)
        l1, l2 = abs(rows).mean(1), np.sqrt(np.square(rows).mean(1))
        norms.append((l1_fraction * l1 + (1 - l1_fraction) * l2).sum())
    session, (conv, up, fc) = session_with(weights), norms
    for kind, factors in (("Flops", (288, 128, 128)), ("ModelSize", (9, 4, 64))):
        lasso = getattr(morph, f"GroupLasso{kind}Regularizer")([y.op], 0.1, l1_fraction)
        assert session.run(lasso.get_cost()) == np.dot(factors, [3 * 5, 5 * 4, 4 * 3])
        wanted = np.dot(factors, [3 * conv, 5 * up + 4 * conv, 4 * fc + 3 * up])
        assert session.run(lasso.get_regularization_term()) == pytest.approx(wanted, rel=1e-12)


def test_a_channel_of_zeros_has_a_zero_gradient_and_no_nan():
    weights = sn.Variable([[3.0, 0.0], [3.0, 0.0]])
    lasso = morph.GroupLassoActivationRegularizer([sn.matmul(sn.ones([1, 2]), weights).op], 0.1)
    (slope,) = session_with().run(sn.gradients(lasso.get_regularization_term(), weights))
    np.testing.assert_allclose(slope, [[0.5, 0], [0.5, 0]])


def test_a_depthwise_layer_costs_by_its_outputs():
    y = slim.separable_conv2d(normalized(image(), 3, "a"), None, 3, depth_multiplier=2, scope="b")
    flops, session = morph.GammaFlopsRegularizer([y.op], 0.5), session_with(a=[1, 0.25, 2])
    assert session.run(flops.get_cost([op("b/depthwise")])) == 288 * 4
    assert session.run(flops.get_regularization_term([op("b/depthwise")])) == 288 * 3 * 3.25


def test_a_layer_that_reads_part_of_a_split_pays_for_that_part():
    y = slim.conv2d(sn.split(normalized(image(), 5, "a"), [2, 3], 3)[1], 1, 1, scope="b")
    flops = morph.GammaFlopsRegularizer([y.op], 0.5)
    assert session_with(a=[1, 1, 0, 1, 0]).run(flops.get_cost([op("b/Conv2D")])) == 32


def test_an_image_of_unknown_size_is_measured_when_it_is_fed():
    x = sn.placeholder(sn.float32, [None, None, None, 3])
    flops = morph.GammaFlopsRegularizer([normalized(x, 2, "a").op], 0.5)
    assert session_with().run(flops.get_cost(), {x: np.ones((2, 5, 7, 3))}) == 2 * 35 * 9 * 3 * 2


def test_a_term_needs_no_value_for_is_training():
    settings = {"scale": True, "is_training": sn.placeholder(sn.bool, [])}
    y = normalized(image(), 2, "a", normalizer_params=settings)
    term = morph.GammaActivationRegularizer([y.op], 0.5).get_regularization_term()
    session = session_with(a=[-3, 2])
    assert session.run(term) == 5
    gamma = sn.trainable_variables("a/BatchNorm/gamma")
    assert session.run(sn.gradients(term, gamma))[0].tolist() == [-1, 1]


def test_partitioned_gammas_need_no_value_for_is_training():
    with sn.variable_scope("", partitioner=sn.fixed_size_partitioner(2)):
        y = slim.batch_norm(
            slim.conv2d(image(), 4, 1), scale=True, is_training=sn.placeholder(sn.bool, [])
        )
    term = morph.GammaActivationRegularizer([y.op], 0.5).get_regularization_term()
    assert session_with({"BatchNorm/gamma/part_1": [2, 3]}).run(term) == 7


def test_partitioned_weights_cost_no_time():
    def latency(partitioner):
        with sn.Graph().as_default(), sn.variable_scope("", partitioner=partitioner):
            y = slim.conv2d(image(), 4, 3)
            return session_with().run(
                morph.GroupLassoLatencyRegularizer([y.op], 0, "T4").get_cost()
            )

    assert latency(sn.fixed_size_partitioner(2)) == latency(None)


def test_a_regularizer_builds_in_the_graph_of_its_ops():
    with sn.Graph().as_default() as graph:
        y = sn.concat([image(), normalized(image(), 2, "a")], 3)
    assert morph.GammaLatencyRegularizer([y.op], 0.5, "T4").get_cost().graph is graph
    assert not sn.get_default_graph().get_operations()


def test_batch_norms_without_gammas_have_a_cost_but_no_term():
    y = slim.conv2d(image(), 4, 3, normalizer_fn=slim.batch_norm)
    with pytest.warns(UserWarning, match="needs batch norms with scale=True"):
        flops = morph.GammaFlopsRegularizer([y.op], 0.5)
    assert sn.Session().run(flops.get_cost()) > 0
    with pytest.raises(ValueError, match="needs batch norms with scale=True"):
        flops.get_regularization_term()


def test_ops_without_a_cost_have_no_activations():
    y = sn.tanh(image())
    assert morph.flop_coeff(y.op) == morph.num_weights_coeff(y.op) == 0
    with pytest.raises(ValueError, match="Tanh is not supported"):
        morph.get_input_activation(y.op)
    with pytest.raises(ValueError, match="expected an Operation"):
        morph.flop_coeff(y)


def test_the_exporter_writes_the_counts_as_json(branches, tmp_path):
    exporter = morph.StructureExporter(
        morph.GammaFlopsRegularizer(branches, 0.45).op_regularizer_manager
    )
    with pytest.raises(RuntimeError, match="not populated"):
        exporter.create_file_and_save_alive_counts(tmp_path, 1)
    with pytest.raises(ValueError, match="same keys"):
        exporter.populate_tensor_values({})
    exporter.populate_tensor_values(session_with(**GAMMAS).run(exporter.tensors))
    wanted = {"conv1/Conv2D": 7, "conv2/Conv2D": 11, "conv3/Conv2D": 10, "conv4/Conv2D": 17}
    exporter.create_file_and_save_alive_counts(tmp_path / "new", np.int64(19))
    files = (tmp_path / "new" / "learned_structure").iterdir()
    assert {f.name: json.loads(f.read_text()) for f in files} == {
        "alive": wanted,
        "alive_19": wanted,
    }
    for file in (io.StringIO(), io.BytesIO()):
        exporter.save_alive_counts(file)
        assert json.loads(file.getvalue()) == wanted


def test_the_exporter_can_drop_a_shared_scope():
    y = normalized(normalized(image(), 2, "net/a"), 2, "net/b")
    manager = morph.GammaFlopsRegularizer([y.op], 0.5).op_regularizer_manager
    assert list(morph.StructureExporter(manager, True).tensors) == ["a/Conv2D", "b/Conv2D"]
    assert morph.get_remove_common_prefix_fn(["ab", "ac"])("ab") == "ab"


def test_a_grouped_convolution_loses_channels_in_all_its_groups_or_none():
    y = sn.nn.grouped_conv2d(normalized(image(), 4, "a"), sn.ones([3, 3, 2, 6]), 2, 1, "SAME")
    cost = morph.GammaFlopsRegularizer([y.op], 0.5).get_cost([y.op])
    assert session_with(a=[0, 0, 1, 1]).run(cost) == 2 * 16 * 9 * 2 * 6
    assert session_with(a=[0, 1, 0, 1]).run(cost) == 2 * 16 * 9 * 1 * 6
