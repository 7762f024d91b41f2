"""`Model` on the GPU, against the same model on the CPU."""

import copy
import gc

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._ops.fake_quant import fake_quant
from slimnet._ops.int8.grid import Grid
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


def tagged_model(device, twist=lambda x: x):
    """Return a linear model that fails on an example whose first feature is 9 or more."""

    def network(x):
        tag = sn.gather(sn.ones([9]), sn.cast(sn.abs(x[:, :1]), sn.int32))
        return slim.fully_connected(twist(x * tag), 1, None)

    return sn.Model(network, (2,), loss="mse", seed=0, device=device)


def fit_changing_a_batch(model, step, change, **options):
    """Take two epochs of four steps, whose batches all lie in one array."""
    x, seen, buffer = np.cos(np.arange(32.0)).reshape(16, 2), [], np.empty((4, 2), np.float32)

    def augment(x, y, rng):
        seen.append(None)
        buffer[...] = change(x) if len(seen) == step + 1 else x
        return buffer, y

    optimizer = sn.train.GradientDescentOptimizer(0.1)
    options = {"epochs": 2, "batch_size": 4, "optimizer": optimizer, "verbose": 0} | options
    return model.fit(x, x[:, 1:], augment=augment, **options)


@pytest.mark.parametrize(
    "twist",
    [
        lambda x: x,
        lambda x: x * sn.reduce_prod(x, 1, True),
        lambda x: x * sn.cast(sn.size(sn.where(x > 0)), x.dtype) / 9,
    ],
    ids=["one graph", "a fallback", "a shape from values"],
)
def test_losses_that_arrive_late_make_the_history_of_the_cpu(twist):
    models = [tagged_model(device, twist) for device in ("cuda", "cpu")]
    histories = [fit_changing_a_batch(model, 2, np.negative)["loss"] for model in models]
    np.testing.assert_allclose(*histories, 1e-5)
    assert_same_weights(*models, 1e-5)


@pytest.mark.parametrize("step", [0, 2, 3, 7])
@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ([13, 0], sn.errors.InvalidArgumentError, r"13 is not in \[0, 9\)"),
        ([0, 1e30], FloatingPointError, "diverged: .* the loss is inf"),
    ],
)
def test_a_step_that_fails_or_diverges_raises_and_leaves_the_model_as_it_was(
    step, bad, error, message
):
    model = tagged_model("cuda")
    with pytest.raises(error, match=message):
        fit_changing_a_batch(model, step, lambda x: bad)
    assert_same_weights(model, tagged_model("cuda"), 0)


def test_ctrl_c_keeps_the_step_that_is_under_way():
    def interrupt(x):
        raise KeyboardInterrupt

    models = [tagged_model(device) for device in ("cuda", "cpu")]
    for model in models:
        with pytest.raises(KeyboardInterrupt):
            fit_changing_a_batch(model, 6, interrupt)
    assert_same_weights(*models, 1e-6)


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


def test_an_int8_model_is_refused(tmp_path):
    sn.Model(lambda x: fake_quant(x, Grid(0.1, 0)), (2,)).save(tmp_path / "int8.slimnet")
    assert sn.load(tmp_path / "int8.slimnet").is_quantized
    with pytest.raises(ValueError, match=r"int8\.slimnet is an int8 model.* only on the CPU"):
        sn.load(tmp_path / "int8.slimnet", device="cuda")


def test_training_with_the_rounding_in_place_reaches_the_numbers_of_the_cpu():
    (x, y), start = images(), new_model("cpu")
    start.fit(x, y, epochs=4, batch_size=8, verbose=0)
    losses = []
    for model in new_model("cuda"), new_model("cpu"):
        model.set_weights(start.get_weights())
        tiny, optimizer = model.quantize(x), sn.train.MomentumOptimizer(0.01, 0.9)
        losses.append(
            tiny.fit(x, y, epochs=2, batch_size=8, optimizer=optimizer, verbose=0)["loss"]
        )
        assert tiny.is_quantized and losses[-1][1] < losses[-1][0]
    # A last bit can move a value by a whole step.
    np.testing.assert_allclose(*losses, 0.02)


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
