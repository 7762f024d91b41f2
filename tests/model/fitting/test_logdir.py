import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from tests.model.networks import assert_same_weights, blobs, cnn, mlp, normed_mlp


def run(method, logdir, seed=0, kill_at=np.inf):
    def rate(progress):
        if progress >= kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return 0.02 * (1 - progress)

    model = sn.Model(normed_mlp, (4,), seed=seed, standardize=True)
    options = {
        "epochs": 10, "batch_size": 16, "learning_rate": rate, "validation_data": blobs(9, 1),
        "augment": lambda x, y, rng: (x + rng.normal(size=x.shape), y),
        "logdir": logdir, "resume": bool(logdir),
    }  # fmt: skip
    if method == "fit":
        return model, model.fit(*blobs(), **options)
    small = model.shrink(*blobs(), sn.Budget(flops=0.3), **options)
    return small, small.report.history


@pytest.mark.parametrize("method", ["fit", "shrink"])
@pytest.mark.slow
def test_a_killed_run_resumes_to_the_bits_of_an_unbroken_one(tmp_path, method):
    # The kill comes in mid-epoch, between two cuts.
    code = (
        f"from tests.model.fitting.test_logdir import *; run({method!r}, sys.argv[1], kill_at=0.37)"
    )
    killed = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "a"], cwd=Path(__file__).parents[3]
    )
    assert killed.returncode == -signal.SIGKILL
    (tmp_path / "a").rename(tmp_path / "moved")
    unbroken, history = run(method, None)
    # With no seed of its own, only the checkpoint can lead to the same bits. The second try finds
    # the run finished.
    for _ in range(2):
        resumed, resumed_history = run(method, tmp_path / "moved", seed=None)
        assert_same_weights(resumed, unbroken)
        assert resumed_history == history
    assert len(list((tmp_path / "moved").glob("*.index"))) == 2


def test_epochs_is_the_total_and_the_logdir_holds_a_usable_model(tmp_path):
    x, y = blobs()
    options = {"optimizer": sn.train.AdamOptimizer(0.01), "batch_size": 16}
    unbroken, resumed, restored = (sn.Model(normed_mlp, (4,), seed=n) for n in (0, 0, 1))
    unbroken.fit(x, y, epochs=4, **options)
    resumed.fit(x, y, epochs=2, logdir=tmp_path, **options)
    assert len(resumed.fit(x, y, epochs=4, logdir=tmp_path, resume=True, **options)["loss"]) == 4
    restored.restore(tmp_path)
    assert_same_weights(resumed, unbroken)
    assert_same_weights(restored, unbroken)
    assert any(b"loss" in path.read_bytes() for path in tmp_path.glob("events.out.tfevents.*"))


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (mlp(), {"resume": False}, "holds an earlier run"),
        (mlp(), {"batch_size": 8}, "batch_size was 60, and this one's is 8"),
        (mlp(), {"epochs": 1}, "2 epochs already"),
        (mlp(), {"optimizer": sn.train.MomentumOptimizer(0.1, 0.9)}, "`optimizer` or `freeze`"),
        (mlp((17,)), {}, r"no float32 fc1/weights of shape \(4, 17\)"),
    ],
)
def test_another_run_cannot_take_over_a_logdir(tmp_path, network, options, message):
    sn.Model(mlp(), (4,)).fit(*blobs(), epochs=2, logdir=tmp_path)
    files = set(tmp_path.iterdir())
    with pytest.raises(ValueError, match=message):
        sn.Model(network, (4,)).fit(
            *blobs(), logdir=tmp_path, **{"epochs": 3, "resume": True} | options
        )
    assert set(tmp_path.iterdir()) == files


def test_restore_reads_a_slim_checkpoint_whole_or_not_at_all(tmp_path):
    x = np.random.default_rng(0).random((2, 8, 8, 1), np.float32)
    with sn.slim.arg_scope([sn.slim.batch_norm], is_training=False):
        logits = cnn(sn.constant(x))
    sn.train.AdamOptimizer().minimize(sn.reduce_sum(logits))
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        prefix, expected = sn.train.Saver().save(session, tmp_path / "old"), session.run(logits)

    model = sn.Model(cnn, (8, 8, 1))
    model.restore(prefix)
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-5)
    for other, message in (
        (model.prune({"conv2": [0]}), "conv2/weights has shape"),
        (sn.Model(mlp(), (4,)), "it lacks fc1/biases, fc1/weights"),
    ):
        before = other.get_weights()
        with pytest.raises(ValueError, match=f"cannot restore from .*old: {message}"):
            other.restore(prefix)
        np.testing.assert_equal(other.get_weights(), before)
