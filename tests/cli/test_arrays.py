"""Images, sequences and other arrays."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from tests.cli.fruit import read, write
from tests.model.networks import blobs, digits, mlp

X, Y = blobs()
QUICK = "--epochs 1 --widths 2 --output net.slimnet"


def test_images_get_a_cnn_and_are_measured_on_their_test_part(run):
    (x, y), (x_test, y_test) = digits()
    pixels, test_pixels = ((255 * each[..., 0]).astype(np.uint8) for each in (x, x_test))
    np.savez("d.npz", X_train=pixels, y_train=y + 10, X_test=test_pixels, y_test=y_test + 10)
    result = run.json("train d.npz --epochs 3 --widths 8,16 --output net.slimnet")
    assert [layer["name"] for layer in result["layers"]] == ["conv1", "conv2", "outputs"]
    run("predict net.slimnet d.npz --output out.npy")
    assert "test part" in run.notes
    accuracy = np.mean(np.load("out.npy") == y_test + 10)
    assert accuracy == pytest.approx(result["validation"]["accuracy"]) and accuracy > 0.9
    assert run.json("predict net.slimnet d.npz --part train --output out.csv")["rows"] == len(x)
    np.save("scaled.npy", x_test)
    run("predict net.slimnet scaled.npy")
    assert "times the spread" in run.notes


def test_a_constant_channel_brings_no_warning_about_the_scale(run):
    (x, y), _ = digits()
    np.savez("d.npz", x=np.concatenate([x, np.ones_like(x)], -1)[:50], y=y[:50] % 2)
    run(f"train d.npz {QUICK}")
    run("predict net.slimnet d.npz")
    assert "times the spread" not in run.notes


def test_a_folder_in_the_format_of_mnist_is_read(run):
    (x, y), _ = digits()
    Path("idx").mkdir()
    for part, n in (("train", 50), ("t10k", 20)):
        pixels, labels = (255 * x[:n]).astype(np.uint8), y[:n].astype(np.uint8)
        images = struct.pack(">4I", 0x803, n, 8, 8) + pixels.tobytes()
        write(f"idx/{part}-images-idx3-ubyte", images)
        write(f"idx/{part}-labels-idx1-ubyte", struct.pack(">2I", 0x801, n) + labels.tobytes())
    result = run.json(f"train idx {QUICK}")
    assert (result["examples"], result["held_out"], result["input_shape"]) == (50, 20, [8, 8, 1])


def test_series_whose_answer_is_a_pattern_anywhere_are_learned_from_a_few(run):
    rng = np.random.default_rng(0)
    y = np.arange(230) % 2
    waves = np.sin(np.arange(40) * (0.5 + 0.4 * y[:, None]) + rng.uniform(0, 7, (230, 1)))
    x = np.stack([1e-6 * waves, 1e6 * rng.normal(size=waves.shape)], 2)
    np.savez("d.npz", x=x[:30], y=y[:30], x_test=x[30:], y_test=y[30:])
    result = run.json("train d.npz --widths 8,8 --validation 0 --output net.slimnet")
    assert result["network"] == "cnn1d" and result["epochs"] == 250
    assert np.mean(run.json("predict net.slimnet d.npz")["predictions"]["y"] == y[30:]) > 0.95


def test_series_whose_answer_is_in_certain_steps_get_another_network(run):
    steps = np.random.default_rng(0).normal(size=(300, 20, 1))
    labels = np.where(steps[:, 9, 0] > steps[:, -1, 0], "falls", "rises")
    np.save("x.npy", steps)
    np.save("y.npy", labels.astype("S"))
    result = run.json("train x.npy --target y.npy --widths 8 --epochs 10 --output net.slimnet")
    assert result["network"] != "cnn1d"
    assert np.mean(run.json("predict net.slimnet x.npy")["predictions"]["y"] == labels) > 0.9


@pytest.mark.parametrize("network", ["cnn1d", "lstm"])
def test_a_network_for_series_shrinks(run, network):
    steps = np.random.default_rng(0).normal(size=(200, 6, 2))
    np.savez("d.npz", x=steps, y=steps[:, :, 0].sum(1) > 0)
    run(f"train d.npz --network {network} --widths 16 --epochs 10 --output net.slimnet")
    small = run.json("shrink net.slimnet d.npz --flops 0.5 --epochs 10 --output small.slimnet")
    assert small["validation"]["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("y", "targets"),
    [
        (np.eye(3)[Y], {"y": [0, 1, 2]}),
        (Y > 0, {"y": [False, True]}),
        (np.arange(60) % 30, {"y": list(range(30))}),
        (np.arange(60) + 7, {"y": None}),
        (X[:, :2], {"y0": None, "y1": None}),
        (np.column_stack([Y, -Y]), {"y0": [0, 1, 2], "y1": [-2, -1, 0]}),
    ],
)
def test_the_targets_decide_the_task(run, y, targets):
    np.savez("d.npz", X, y)
    assert run.json(f"train d.npz {QUICK}")["schema"] == {"inputs": {}, "targets": targets}
    assert list(run.json("predict net.slimnet d.npz")["predictions"]) == list(targets)


def test_targets_are_found_again_for_shrinking_and_for_validation(run):
    np.savez("d.npz", x=X, sizes=X[:, :2])
    np.savez("v.npz", x=X[:7], sizes=X[:7, :2])
    assert run.json(f"train d.npz --target sizes --validation v.npz {QUICK}")["held_out"] == 7
    shrink = "shrink net.slimnet d.npz --target sizes --flops 0.5 --epochs 1 --output s.slimnet"
    assert run.json(shrink)["schema"]["targets"] == {"y0": None, "y1": None}


def test_a_label_for_each_pixel_needs_a_network_of_ones_own(run):
    x = np.random.default_rng(0).normal(size=(40, 4, 4, 1))
    np.savez("d.npz", x=x, mask=x[..., 0] > 0)
    train = "train d.npz --target mask --learning-rate 0.2 --output net.slimnet"
    assert "--network" in run.error(train)
    write(
        "own.py",
        "from slimnet import slim\ndef net(x): return slim.conv2d(x, 2, 1, activation_fn=None)",
    )
    run(f"{train} --network own.py:net")
    run("predict net.slimnet d.npz --output out.npy")
    assert np.mean(np.load("out.npy") == (x[..., 0] > 0)) > 0.95


def test_a_model_from_python_reads_a_table_by_position_and_gives_indices(run):
    model = sn.Model(mlp(), (2, 2), seed=0)
    model.save("net.slimnet")
    write("t.csv", [[*"abcd", "y"], *([*row, label] for row, label in zip(X, Y, strict=True))])
    assert "4 inputs, and t.csv has 5 columns" in run.error("predict net.slimnet t.csv")
    run("predict net.slimnet t.csv --ignore y --probabilities --output out.csv")
    assert "from left to right" in run.notes
    header, *rows = read("out.csv")
    expected = model.predict_proba(X.reshape(-1, 2, 2))
    assert header == ["prediction", "probability_0", "probability_1", "probability_2"]
    np.testing.assert_array_equal(np.array(rows, "f4"), np.c_[expected.argmax(1), expected])
    run("shrink net.slimnet t.csv --target y --flops 0.5 --epochs 30 --output small.slimnet")
    assert sn.load("small.slimnet").evaluate(X.reshape(-1, 2, 2), Y)["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "has no targets"),
        ({"a": X, "b": Y}, "no array 'x', only 'a', 'b'"),
        ({"x": X, "y": Y[1:]}, r"60 examples, but .* shape \(59,\)"),
        ({"x": np.where(X[3, 1] == X, np.nan, X), "y": Y}, r"d.npz: .*x\[3, 1\] is NaN"),
        ({"x": X, "y": Y.astype(object)}, "Python objects are never loaded"),
        ({"x": X[:0], "y": Y[:0]}, "no examples"),
        ({"x": np.ones((60, 3, 8, 8)), "y": Y}, "channels first"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y + 1}, r"test part\): .*label 3"),
    ],
)
def test_bad_arrays_are_explained(run, arrays, message):
    np.savez("d.npz", **arrays)
    assert re.search(message, run.error(f"train d.npz {QUICK}"))


@pytest.mark.parametrize(("name", "save"), [("d.npy", np.save), ("d.npz", np.savez_compressed)])
def test_a_cut_file_is_named(run, name, save):
    save(name, X)
    whole = Path(name).read_bytes()
    for size in (0, 5, 40, 200, len(whole) - 30):
        write(name, whole[:size])
        assert f"cannot read {name}" in run.error(f"predict fruit.slimnet {name}")
