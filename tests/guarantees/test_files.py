"""What holds for every kind of file that a model is written to."""

import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.model.networks import assert_same_weights, blobs, mlp
from tests.pruning.surgery_check import IMAGE, conv, head

every_ending = pytest.mark.parametrize("ending", [".slimnet", ".tflite", ".onnx", ".pb"])


def write(model, path):
    (model.save if str(path).endswith(".slimnet") else model.export)(path)
    return path


@every_ending
def test_a_kill_in_mid_write_leaves_the_old_file(tmp_path, ending):
    path = write(sn.Model(mlp(), (4,), seed=0), tmp_path / f"net{ending}")
    old, new = path.read_bytes(), sn.Model(mlp(), (4,), seed=1)
    child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) // 2,) * 2)
            write(new, path)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
    assert path.read_bytes() == old


@every_ending
@pytest.mark.parametrize("kind", [str, Path])
def test_the_name_of_a_model_file_is_no_pattern(tmp_path, ending, kind):
    model, x = sn.Model(mlp(), (4,), seed=0), blobs()[0]
    write(sn.Model(mlp(), (4,), seed=1), tmp_path / f"net1{ending}")
    with pytest.raises(FileNotFoundError):
        sn.load(kind(tmp_path / f"net*{ending}"))
    path = write(model, kind(tmp_path / f"net[1]{ending}"))
    np.testing.assert_allclose(sn.load(path).predict(x), model.predict(x), atol=1e-5)


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("name", ["m[1]", "m*", "m?", "m.", 'm "é" \\'])
def test_the_prefix_of_a_checkpoint_is_no_pattern(tmp_path, kind, name):
    folder, variable = tmp_path / name, sn.Variable(1.0, name="v")
    with sn.Session() as session:
        session.run(variable.initializer)
        bystander = sn.train.Saver().save(session, folder / "m1", 1, write_state=False)
        session.run(variable.assign(2.0))
        saver = sn.train.Saver(max_to_keep=1)
        for step in (1, 2):
            saver.save(session, kind(folder / name), step)
    assert sn.train.load_variable(bystander, "v") == 1
    assert sn.train.load_variable(kind(folder), "v") == 2
    assert len(os.listdir(folder)) == 5


def test_a_logdir_is_no_pattern(tmp_path):
    unbroken, resumed = sn.Model(mlp(), (4,), seed=0), sn.Model(mlp(), (4,), seed=0)
    options = {"optimizer": sn.train.AdamOptimizer(0.01), "resume": True}
    unbroken.fit(*blobs(), epochs=4, logdir=tmp_path / "run1", **options)
    for epochs in (3, 4):
        resumed.fit(*blobs(), epochs=epochs, logdir=str(tmp_path / "run[1]"), **options)
    assert_same_weights(resumed, unbroken)
    assert len(list((tmp_path / "run[1]").glob("*.index"))) == 2


@every_ending
def test_a_loaded_lstm_starts_from_zero_at_each_call_and_any_batch_size(tmp_path, ending):
    def network(x):
        return sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(4), x, dtype=sn.float32)[0][:, -1]

    model, x = sn.Model(network, (3, 2), seed=0), np.random.default_rng(0).normal(size=(7, 3, 2))
    loaded, expected = sn.load(write(model, tmp_path / f"lstm{ending}")), model.predict(x)
    for n in (1, 1, 7, 2, 7):
        np.testing.assert_allclose(loaded.predict(x[:n]), expected[:n], atol=1e-6)


@every_ending
def test_same_padding_stays_on_the_far_side_in_a_file(tmp_path, ending):
    def network(x):
        parts = [
            sn.nn.conv2d(x, sn.ones([1, 3, 1, 1]), 2, "SAME"),
            sn.nn.depthwise_conv2d(x, sn.ones([1, 3, 1, 1]), 2, "SAME"),
            sn.nn.max_pool(-x, [1, 3], 2, "SAME"),
            sn.nn.avg_pool(x, [1, 3], 2, "SAME"),
        ]
        return sn.concat(parts, 1)

    loaded = sn.load(write(sn.Model(network, (1, 6, 1)), tmp_path / f"padded{ending}"))
    found = loaded.predict(np.arange(1, 7).reshape(1, 1, 6, 1))[0, ..., 0]
    np.testing.assert_allclose(found, [[6, 12, 11], [6, 12, 11], [-1, -3, -5], [2, 4, 5.5]], 1e-6)


@every_ending
def test_a_model_with_mended_sizes_trains_is_written_and_is_cut_again(tmp_path, ending):
    def network(x):
        left, right = sn.split(conv(x, 10, "a"), 2, 3)
        tripled = slim.separable_conv2d(left, None, 3, 3, scope="depthwise")
        joined = sn.concat([tripled, right], 3)
        return head(slim.fully_connected(sn.reshape(joined, [-1, 4 * 4 * 20]), 5, scope="b"))

    small = sn.Model(network, IMAGE, seed=0).prune({"a": [0]})
    x, y = np.random.default_rng(0).normal(size=(6, *IMAGE)), np.arange(6) % 3
    losses = small.fit(x, y, epochs=10)["loss"]
    assert losses[-1] < losses[0]
    loaded = sn.load(write(small, tmp_path / f"small{ending}"))
    np.testing.assert_allclose(loaded.predict(x), small.predict(x), atol=1e-5)
    assert list(loaded.widths.values()) == [9, 12, 5, 3]
    again = loaded.prune({next(iter(loaded.widths)): [1]})
    np.testing.assert_allclose(again.predict(x), small.prune({"a": [1]}).predict(x), atol=1e-5)
