"""Every layer of TF-Slim's own ResNet-50 and Inception v3 can be cut, but for the logits."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import morph, slim
from tests.oracles.test_slim_nets import images, ported


@pytest.mark.parametrize(
    ("name", "function", "scope", "size", "n_layers"),
    [
        ("resnet_v1", "resnet_v1_50", "resnet_arg_scope", 32, 53),
        ("inception_v3", "inception_v3", "inception_v3_arg_scope", 107, 94),
    ],
)
def test_every_layer_but_the_logits_can_be_cut(name, function, scope, size, n_layers):
    def network(x):
        with slim.arg_scope(getattr(ported(name), scope)()):
            return getattr(ported(name), function)(x, 10)[0]

    model = sn.Model(network, (size, size, 3), seed=0)
    *layers, logits = model.widths
    assert len(layers) == n_layers
    small = model.prune({layer: [1] for layer in layers})
    assert small.widths == {layer: model.widths[layer] - 1 for layer in layers} | {logits: 10}
    assert list(small.report.uncut) == [logits]

    # The same function comes of zeros in the weights that read those channels. Random weights
    # repeat in float32, so a row is known by its first and its last.
    weights, left, x = model.get_weights(), small.get_weights(), images(size)
    for key in (key for key in weights if key.endswith("/weights")):
        rows, kept = weights[key].swapaxes(0, 2), left[key].swapaxes(0, 2)
        marks = [each[:, 0, 0, 0] + 1j * each[:, -1, -1, -1] for each in (rows, kept)]
        rows[~np.isin(*marks)] = 0
    model.set_weights(weights)
    wanted = model.predict(x)
    np.testing.assert_allclose(small.predict(x), wanted, atol=1e-4 * abs(wanted).max())


def test_inception_v2_costs_what_morphnet_says():
    norm = {"normalizer_fn": slim.batch_norm, "normalizer_params": {"scale": True}}
    with slim.arg_scope([slim.conv2d, slim.separable_conv2d], activation_fn=sn.nn.relu6, **norm):
        net, _ = ported("inception_v2").inception_v2_base(sn.zeros([1, 224, 224, 3]))
    outputs = [slim.fully_connected(net, 1001, activation_fn=None).op]
    regularizers = [
        morph.GammaFlopsRegularizer(outputs, 0.5),
        morph.GammaModelSizeRegularizer(outputs, 0.5),
        *(morph.GammaLatencyRegularizer(outputs, 0.5, device) for device in ("P100", "V100")),
    ]
    with sn.Session() as session:
        session.run([gamma.initializer for gamma in slim.get_variables_by_name("gamma")])
        costs = session.run([regularizer.get_cost() for regularizer in regularizers])
    assert costs == pytest.approx([3.86972e9, 1.11684e7, 517536.0, 173330.45], rel=1e-5)
