"""What can be cut does not depend on the layout in which a file spells it."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.pruning.surgery_check import IMAGE, checked_prune, conv, head, random_model


def shuffled(x):
    """PyTorch's pixel shuffle, in which each channel of the result has four neighbouring ones."""
    _, height, width, depth = x.shape
    blocks = sn.reshape(x, [-1, height, width, depth // 4, 2, 2])
    blocks = sn.transpose(blocks, [0, 1, 4, 2, 5, 3])
    return sn.reshape(blocks, [-1, 2 * height, 2 * width, depth // 4])


def upscaler(x, width=12, between=sn.identity):
    return head(conv(between(shuffled(conv(x, width, "a"))), 2, "b", 3))


def decoder(x, width=12, between=sn.identity):
    code = slim.fully_connected(slim.flatten(x), width, sn.tanh, scope="a")
    image = sn.transpose(sn.reshape(code, [-1, width // 4, 2, 2]), [0, 2, 3, 1])
    return head(conv(between(image), 2, "b", 3))


@pytest.mark.parametrize("network", [upscaler, decoder])
@pytest.mark.parametrize("ending", [".onnx", ".tflite", ".pb"])
def test_a_layer_that_is_reshaped_with_its_channels_first_is_cut(network, ending, tmp_path):
    model, x = random_model(network), np.random.default_rng(0).normal(size=(3, *IMAGE))
    small = checked_prune(model, {"a": [5]})
    assert small.report.kept["a"] == [0, 1, 2, 3, 8, 9, 10, 11]
    model.export(tmp_path / f"net{ending}")
    loaded = sn.load(tmp_path / f"net{ending}").prune({"a": [5]})
    assert loaded.cost == small.cost
    np.testing.assert_allclose(loaded.predict(x), small.predict(x), atol=1e-5)


@pytest.mark.parametrize("network", [upscaler, decoder])
def test_the_reason_names_the_op_that_pins_and_not_the_next_layer(network):
    with pytest.raises(ValueError, match=r"cannot cut a: .*\(Reshape\)"):
        random_model(lambda x: network(x, 4)).prune({"a": [0]})
    with pytest.raises(ValueError, match=r"cannot cut a: .*\(Softmax\)"):
        random_model(lambda x: network(x, 12, sn.nn.softmax)).prune({"a": [0]})
