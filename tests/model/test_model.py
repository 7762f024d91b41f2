import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._data.examples import Arrays, Column
from tests.model.networks import blobs, cnn, linear, mlp, normed_mlp


@pytest.mark.parametrize("n", [0, 1, 9, 512, 1100])
def test_predict_matches_numpy_in_inference_mode(n):
    model = sn.Model(normed_mlp, (4,), seed=0)
    model.fit(*blobs(), epochs=1)
    w, x = model.get_weights(), blobs(n)[0]
    beta, mean, variance = (
        w[f"fc1/BatchNorm/{k}"] for k in ("beta", "moving_mean", "moving_variance")
    )
    hidden = (x @ w["fc1/weights"] - mean) / np.sqrt(variance + 1e-3) + beta
    expected = np.maximum(hidden, 0) @ w["out/weights"] + w["out/biases"]
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-5, strict=True)


def test_cost_counts_multiply_adds_and_trainable_numbers():
    def network(x):
        x = slim.conv2d(x, 6, 3, stride=2, normalizer_fn=slim.batch_norm, scope="conv")
        x = slim.separable_conv2d(x, 5, 3, depth_multiplier=2, scope="separable")
        x = slim.conv2d_transpose(x, 2, 2, stride=2, scope="up")
        return linear(10)(slim.flatten(x))

    model = sn.Model(network, (8, 8, 3))
    weights = [9 * 3 * 6, 9 * 12 + 12 * 5, 4 * 5 * 2, 128 * 10]
    assert model.cost == (2 * (16 * sum(weights[:3]) + weights[3]), sum(weights) + 6 + 5 + 2 + 10)
    assert model.widths == {"conv": 6, "separable": 5, "up": 2, "out": 10}
    rows = [line.split() for line in model.summary().splitlines()]
    assert ["separable", "[4,", "4,", "5]", "173", "5,376"] in rows


def test_weights_go_in_and_out_as_copies_and_all_or_nothing():
    model, x = sn.Model(cnn, (8, 8, 1), seed=0), np.ones((1, 8, 8, 1))
    assert {name for name in model.get_weights() if name.startswith("conv1")} == {
        "conv1/weights",
        *(f"conv1/BatchNorm/{k}" for k in ("beta", "moving_mean", "moving_variance")),
    }
    biases, before = np.ones(10, np.float32), model.predict(x)
    model.set_weights({"out/biases": biases})
    biases += 1
    model.get_weights()["out/biases"][:] = 9
    for bad, message in (
        ({"out/bias": biases}, "no variable 'out/bias'"),
        ({"conv1/BatchNorm/beta": [1]}, r"beta has shape \(12,\), and cannot take \(1,\)"),
        ({"conv1/BatchNorm/beta": [np.nan] * 12}, "NaN"),
    ):
        with pytest.raises(ValueError, match=message):
            model.set_weights({"out/biases": biases} | bad)
    np.testing.assert_allclose(model.predict(x), before + 1, atol=1e-6)


def test_a_model_leaves_the_default_graph_alone():
    sn.Model(normed_mlp, (4,)).shrink(*blobs(), sn.Budget(flops=0.5), epochs=1).predict(blobs()[0])
    assert not sn.get_default_graph().get_operations()


@pytest.mark.parametrize(
    ("network", "options", "error", "message"),
    [
        (mlp(), {"device": "tpu"}, ValueError, "the device is 'cpu' or 'cuda'"),
        (mlp(), {"dtype": "int32"}, ValueError, "dtype"),
        (mlp(), {"seed": 0.5}, TypeError, "seed"),
        (mlp(), {"input_shape": (0, 4)}, ValueError, "no batch axis"),
        (lambda x: (x, {}), {}, TypeError, "one tensor"),
        (lambda x: sn.reduce_sum(x, 0), {}, ValueError, "examples on its first axis"),
        (lambda x: sn.ones([3, 2]), {}, ValueError, "does not depend on its input"),
        (lambda x: x * sn.placeholder(sn.float32, [], "k"), {}, ValueError, "placeholder 'k'"),
        (
            lambda x: sn.nn.fused_batch_norm(x, np.ones(4, "f"), np.ones(4, "f"))[0],
            {},
            ValueError,
            "one variable for its mean",
        ),
    ],
)
def test_what_cannot_be_a_model_is_explained(network, options, error, message):
    with pytest.raises(error, match=message):
        sn.Model(network, **{"input_shape": (4,)} | options)


def test_results_belong_to_the_caller_whatever_other_threads_do():
    model, x = sn.Model(mlp(), (4,), seed=0), blobs(64)[0]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: model.predict(x[n:]), range(64)))
    whole = model.predict(x)
    x[:] = 0
    model.predict(x)
    for n, result in enumerate(results):
        np.testing.assert_allclose(result, whole[n:], atol=1e-5)


@pytest.mark.slow
def test_memory_stays_flat_at_ever_new_batch_sizes():
    model, (x, y) = sn.Model(mlp(), (4,), seed=0), blobs(600)
    optimizer = sn.train.MomentumOptimizer(0.01, 0.9)

    def held_after(sizes):
        for n in sizes[::40]:
            model.fit(x[:n], y[:n], epochs=1, batch_size=n, optimizer=optimizer)
        for n in sizes:
            model.predict(x[:n])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    first, second = held_after(range(1, 600, 2)), held_after(range(3, 600, 2))
    tracemalloc.stop()
    assert second - first < 100_000


def test_a_sample_of_arrays_is_predicted_without_the_other_examples():
    model = sn.Model(lambda x: 2 * x, (1,))
    sample = Arrays({Column("input", "input"): np.arange(100.0)[:, None]}).sample(5, 0)
    np.testing.assert_array_equal(model._predictor.predict(sample)["output"][:, 0], 2 * sample.rows)
