"""`Model.quantize` with no training."""

import pickle

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._formats import tflite
from tests.model.networks import assert_same_weights, blobs, mlp
from tests.quantization.networks import NETWORKS, decibels, quantized


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_all_integers_and_stays_near_its_floats(name, tmp_path):
    model, tiny, x = quantized(name)
    assert tiny.is_quantized and not model.is_quantized
    assert 22 < decibels(tiny.predict(x), model.predict(x)) < 60
    assert tiny.widths == model.widths or name in ("gru", "encoder")

    tiny.export(tmp_path / "net.tflite")
    operators = tflite.read(tmp_path / "net.tflite").subgraphs[0].operators
    assert "DEQUANTIZE" not in [operator.type for operator in operators]
    np.testing.assert_array_equal(sn.load(tmp_path / "net.tflite").predict(x), tiny.predict(x))


@pytest.mark.parametrize("name", ["mobile", "lstm", "words"])
def test_a_saved_or_pickled_model_gives_the_same_bits(name, tmp_path):
    _, tiny, x = quantized(name)
    tiny.save(tmp_path / "net.slimnet")
    for copy in sn.load(tmp_path / "net.slimnet"), pickle.loads(pickle.dumps(tiny)):
        assert copy.is_quantized and str(copy.report) == str(tiny.report)
        np.testing.assert_array_equal(copy.predict(x), tiny.predict(x))
        assert_same_weights(copy, tiny)


def test_ops_with_no_integer_form_are_named_before_the_examples_are_read():
    def network(x):
        x = sn.cumsum(slim.fully_connected(x, 4), 1, name="running")
        return slim.fully_connected(sn.reduce_prod(x, 1, True), 2)

    with pytest.raises(ValueError, match=r"no integer form: Cumsum \(at running\), Prod"):
        sn.Model(network, (3,)).quantize("not examples")


@pytest.mark.parametrize("argument", [{"learning_rate": 0.1}, {"optimizer": "lbfgs"}])
def test_an_argument_for_training_needs_epochs(argument):
    with pytest.raises(ValueError, match=f"only with `epochs`, so `{next(iter(argument))}`"):
        sn.Model(mlp(), (4,)).quantize(blobs()[0], **argument)
