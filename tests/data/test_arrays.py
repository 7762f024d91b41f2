import tracemalloc

import numpy as np
import pytest

import slimnet as sn
from tests.model.networks import assert_same_weights, blobs, mlp


def spoiled(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


X, Y = blobs()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (spoiled(X, (59, 2), np.nan), Y, r"x\[59, 2\] is NaN"),
        (spoiled(X, (3, 0), -np.inf), Y, r"x\[3, 0\] is an infinity"),
        (spoiled(X, (3, 0), 1e300), Y, "infinite in float32"),
        (X, spoiled(Y, 4, np.nan), r"y\[4\] is NaN"),
        (X, spoiled(Y, 4, 3), "label 3, but the network has 3 classes"),
        (X, spoiled(Y, 4, -1), "label -1"),
        (X, spoiled(Y, 4, 0.5), "label 0.5, which is not a whole number"),
        (X, spoiled(np.eye(3)[Y], 7, 0), r"y\[7\] is not one-hot"),
        (X, np.eye(4)[Y], r"y has shape \(60, 4\)"),
        (X, Y[:-1], "60 examples, but y has length 59"),
        (X, Y.astype(str), "y must be a dense array of real numbers"),
        (X, None, "y must be a dense array of real numbers, not NoneType"),
        (X[:0], Y[:0], "no examples"),
        (X[:, :3], Y, r"x has shape \(60, 3\), but the model takes examples of shape \(4,\)"),
        (X[0], Y[:1], r"pass x\[None\]"),
        (X * 1j, Y, "real numbers"),
        ([[1, 2, 3, 4], [1]], [0, 1], "x is not a regular array"),
        (np.ma.masked_greater(X, 3), Y, "masked"),
    ],
)
def test_bad_data_is_named_before_any_weight_moves(x, y, message):
    model = sn.Model(mlp(), (4,), seed=0)
    before = model.get_weights()
    with pytest.raises(ValueError, match=message):
        model.fit(x, y, epochs=1)
    np.testing.assert_equal(model.get_weights(), before)


class Frame:
    """Like a data frame, it gives NumPy its rows in order but is indexed in its own way."""

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array.astype(object)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        Frame,
        lambda array: array.astype(np.uint8),
        lambda array: array.astype(np.float16),
        lambda array: array.astype(">f8"),
        lambda array: array[::-1].copy()[::-1],
        lambda array: array[..., None],
    ],
)
def test_any_form_of_data_is_read_by_position_and_by_value(form):
    x = np.random.default_rng(0).integers(0, 256, (37, 4)).astype(np.float32)
    plain, other = (sn.Model(mlp(), (4,), seed=0, standardize=True) for _ in range(2))
    plain.fit(x, Y[:37], epochs=1, batch_size=16)
    other.fit(form(x), form(Y[:37]), epochs=1, batch_size=16)
    assert_same_weights(plain, other)
    for n in (1, 37):
        np.testing.assert_array_equal(other.predict(form(x[:n])), plain.predict(x[:n]))


def test_augment_may_write_to_its_batch():
    def augment(x, y, rng):
        x += rng.normal(size=x.shape)
        y[:] = 0
        return x, y

    model = sn.Model(mlp(), (4,), seed=0)
    model.fit(read_only(X), read_only(Y), epochs=30, learning_rate=0.1, augment=augment)
    assert not model.predict(X).argmax(1).any()


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_the_data_set_is_never_copied(dtype):
    x, y = np.ones((8000, 2000), dtype), np.zeros(8000, int)
    model = sn.Model(mlp((2,)), (2000,), standardize=True)
    tracemalloc.start()
    model.fit(x, y, epochs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.size / 2


def per_pixel(n_outputs):
    return lambda x: sn.slim.conv2d(x, n_outputs, 1, activation_fn=None)


@pytest.mark.parametrize(
    ("loss", "n_outputs", "dtype"),
    [
        ("cross_entropy", 2, np.uint8),
        ("cross_entropy", 2, np.float32),
        ("binary_cross_entropy", 1, np.bool_),
        ("mse", 1, np.uint8),
        (lambda labels, outputs: sn.abs(labels - outputs), 1, np.float64),
    ],
)
def test_memory_mapped_inputs_and_targets_stay_on_disk(tmp_path, loss, n_outputs, dtype):
    pixels = np.random.default_rng(0).integers(0, 256, (4200, 32, 32), np.uint8)
    np.save(tmp_path / "x.npy", pixels)
    np.save(tmp_path / "y.npy", (pixels > 127).astype(dtype))
    x, y = (np.load(tmp_path / name, mmap_mode="r") for name in ("x.npy", "y.npy"))
    model = sn.Model(per_pixel(n_outputs), (32, 32, 1), loss=loss, seed=0, standardize=True)
    before = model.evaluate(x[:8], y[:8])["loss"]
    tracemalloc.start()
    model.fit(x, y, epochs=1, batch_size=16)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.size
    assert model.evaluate(x[:8], y[:8])["loss"] < before / 2


def test_images_with_their_channels_first_are_recognized():
    with pytest.raises(ValueError, match="put the channels last"):
        sn.Model(per_pixel(2), (8, 8, 3)).predict(np.zeros((1, 3, 8, 8)))
