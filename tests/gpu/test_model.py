"""`Model` on the GPU, against the same model on the CPU."""

import copy
import gc

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet.distribute import MirroredStrategy
from tests.gpu.sessions import room_for

pytestmark = pytest.mark.usefixtures("cupy")


def small_cnn(x):
    with slim.arg_scope([slim.conv2d, slim.separable_conv2d], normalizer_fn=slim.batch_norm):
        x = slim.conv2d(x, 6, 3, scope="stem")
        x = x + slim.conv2d(x, 6, 3, scope="inner")
        x = slim.separable_conv2d(slim.conv2d(x, 9, 3, 2, scope="down"), 11, 3, 1, scope="mix")
    x = slim.flatten(slim.max_pool2d(x, 2))
    return slim.fully_connected(slim.dropout(x, 0.9), 3, None, scope="logits")


def images(n_examples=40):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, n_examples)
    x = rng.normal(size=(n_examples, 8, 8, 3)) + np.eye(3)[y][:, None, None]
    return x, y


def new_model(device, dtype="float32"):
    return sn.Model(small_cnn, (8, 8, 3), seed=0, dtype=dtype, device=device)


def is_on_gpu(model):
    return "GPU" in model._predictor.session._store.device


def assert_same_weights(ours, theirs, tolerance):
    expected = theirs.get_weights()
    for name, value in ours.get_weights().items():
        np.testing.assert_allclose(value, expected[name], 0, tolerance, err_msg=name)


def test_fit_reaches_the_numbers_of_the_cpu():
    (x, y), models = images(), [new_model("cuda"), new_model("cpu")]
    histories = [
        model.fit(
            x, y, epochs=2, batch_size=16, optimizer=sn.train.MomentumOptimizer(0.05, 0.9),
            clip_norm=1, sample_weight=np.linspace(1, 2, len(x)), verbose=0,
        )
        for model in models
    ]  # fmt: skip
    assert histories[0]["loss"][1] < histories[0]["loss"][0]
    np.testing.assert_allclose(*(history["loss"] for history in histories), 1e-4)
    assert_same_weights(*models, 1e-4)
    np.testing.assert_allclose(*(model.predict(x) for model in models), 0, 1e-3)


def test_replicas_take_turns_on_the_gpu():
    (x, y), models = images(12), [new_model("cuda"), new_model("cpu")]
    for model, devices in zip(models, [["GPU:0", "GPU:0"], ["CPU:0", "CPU:1"]], strict=True):
        optimizer, strategy = sn.train.GradientDescentOptimizer(0.1), MirroredStrategy(devices)
        model.fit(x, y, epochs=1, batch_size=7, optimizer=optimizer, strategy=strategy, verbose=0)
    assert_same_weights(*models, 1e-4)


def test_shrink_cuts_the_channels_that_the_cpu_cuts():
    x, y = images(24)
    ours, theirs = (
        new_model(device, "float64").shrink(
            x, y, sn.Budget(flops=0.5), epochs=3, batch_size=8, verbose=0
        )
        for device in ("cuda", "cpu")
    )
    assert is_on_gpu(ours)
    assert ours.widths == theirs.widths and ours.cost.flops <= new_model("cpu").cost.flops / 2
    assert_same_weights(ours, theirs, 1e-7)


def test_a_model_saved_on_one_device_opens_on_the_other(tmp_path):
    x, pruned = images(5)[0], new_model("cuda").prune({"down": [0, 4]})
    pruned.save(tmp_path / "first.slimnet")
    on_cpu = sn.load(tmp_path / "first.slimnet")
    on_cpu.save(tmp_path / "second.slimnet")
    back = sn.load(tmp_path / "second.slimnet", device="cuda")
    assert list(map(is_on_gpu, [pruned, on_cpu, back, copy.copy(back)])) == [1, 0, 1, 1]
    np.testing.assert_allclose(on_cpu.predict(x), pruned.predict(x), 0, 1e-5)
    np.testing.assert_array_equal(back.predict(x), pruned.predict(x))


def test_running_out_of_memory_leaves_the_model_as_it_was(cupy):
    model, (x, y) = new_model("cuda"), images(3000)
    before = model.predict(x[:2])
    with room_for(cupy, 2**22):
        with pytest.raises(sn.errors.ResourceExhaustedError, match="out of memory"):
            model.fit(x, y, epochs=1, batch_size=3000, verbose=0)
        np.testing.assert_array_equal(model.predict(x[:2]), before)
        model.fit(x[:8], y[:8], epochs=1, verbose=0)


def test_fit_gives_back_its_memory_without_waiting_for_the_collector(cupy):
    model, pool = new_model("cuda"), cupy.get_default_memory_pool()
    gc.collect()
    gc.disable()
    try:
        before = pool.used_bytes()
        model.fit(*images(8), epochs=1, verbose=0)
        assert pool.used_bytes() == before
    finally:
        gc.enable()
