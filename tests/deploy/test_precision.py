"""A model keeps the digits of its float64 in a file, or is refused."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim


def dense(x):
    return slim.fully_connected(slim.fully_connected(x, 8, sn.tanh), 1, None)


def fitted(network, shape, inputs=(0, 1), targets=(0, 1), standardize=True, dtype="float64"):
    """Return a model of data with this centre and spread, and some of its inputs."""
    noise = np.random.default_rng(0).normal(size=(64, *shape))
    x, y = inputs[0] + inputs[1] * noise, targets[0] + targets[1] * noise.reshape(64, -1)[:, :1]
    model = sn.Model(network, shape, loss="mse", dtype=dtype, standardize=standardize, seed=0)
    model.fit(x, y, epochs=1 if dtype == "float64" else 10, verbose=0)
    return model, x


def assert_kept(model, x, path):
    model.export(path)
    expected = model.predict(x)
    np.testing.assert_allclose(sn.load(path).predict(x), expected, 0, 2e-3 * expected.std())


FAR = {
    "timestamps": lambda: fitted(dense, (2,), inputs=([0, 1.7e9], 17)),
    "small units": lambda: fitted(dense, (2,), inputs=(1e-3, 1e-10)),
    "targets": lambda: fitted(dense, (2,), targets=(1.7e9, 17)),
    "by hand": lambda: fitted(
        lambda x: dense((x - 1.7e9) * 0.06), (2,), (1.7e9, 17), (0, 1), False
    ),
    "no scale": lambda: fitted(lambda x: dense(x - 1.7e9), (2,), (1.7e9, 1), (0, 1), False),
    "images": lambda: fitted(
        lambda x: dense(slim.flatten(slim.conv2d(x, 2, 2))), (3, 3, 1), inputs=(1.7e9, 17)
    ),
}


@pytest.mark.parametrize("name", FAR)
def test_numbers_far_from_zero_are_kept_or_refused_with_the_reason(name, tmp_path):
    model, x = FAR[name]()
    for ending in (".onnx", ".pb"):
        assert_kept(model, x, tmp_path / f"net{ending}")
        for each in (model, sn.load(tmp_path / f"net{ending}")):
            with pytest.raises(ValueError, match=r"numbers near .* spread of .* float32"):
                each.export(tmp_path / "net.tflite")
    assert not (tmp_path / "net.tflite").exists()


def recurrent(x):
    return dense(sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(4), x, dtype=x.dtype)[0][:, -1])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("network", [(dense, (2,)), (recurrent, (3, 2))], ids=["dense", "lstm"])
@pytest.mark.parametrize("end", ["inputs", "targets"])
def test_the_origin_of_a_float32_model_is_kept_or_refused(network, standardize, end, tmp_path):
    how = {"standardize": standardize, "dtype": "float32"}
    model, x = fitted(*network, **how, **{end: (1.7e9, 17)})
    for ending in (".onnx", ".pb"):
        assert_kept(model, x, tmp_path / f"net{ending}")
        for each in (model, sn.load(tmp_path / f"net{ending}")):
            with pytest.raises(ValueError, match=r"numbers near 1.7e\+09 .* float32"):
                each.export(tmp_path / "net.tflite")
    # Years get an origin too, but float32 rounds them by too little to matter.
    assert_kept(*fitted(*network, **how, **{end: (2000, 2)}), tmp_path / "net.tflite")


@pytest.mark.parametrize("inputs", [(0, 1e-9), (3e9, 1e9), (2020, 5)])
@pytest.mark.parametrize("targets", [(0, 1e-9), (3e9, 1e9)])
def test_units_alone_are_no_reason_to_refuse(inputs, targets, tmp_path):
    assert_kept(*fitted(dense, (2,), inputs, targets), tmp_path / "net.tflite")


def test_onnx_is_refused_if_an_op_that_it_has_only_in_float32_comes_first(tmp_path):
    def network(x):
        return dense(slim.flatten((slim.avg_pool2d(x, 2) - 1.7e9) / 17))

    with pytest.raises(ValueError, match=r"numbers near 1.7e\+09 with a spread of 17"):
        sn.Model(network, (2, 2, 1), dtype="float64").export(tmp_path / "net.onnx")


@pytest.mark.parametrize("factor", [1e-60, 1e60])
def test_a_factor_beyond_the_range_of_float32_is_refused(factor, tmp_path):
    with pytest.raises(ValueError, match="out of float32's range"):
        sn.Model(lambda x: x * factor, (2,), dtype="float64").export(tmp_path / "net.tflite")
