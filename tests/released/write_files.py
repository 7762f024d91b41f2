"""Writes the files of one release, and what that release computes from them, into an archive.

Run it from the root of that release's checkout: ``python -m tests.released.write_files OUT.zip``.
An archive is never written again. A change of format adds a new one beside it.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import slimnet as sn
from slimnet import slim
from tests.released import write_objects
from tests.released.write_objects import StoppedError

N_EPOCHS = 8
RUNS = ["fit", "fit_with_adam", "taylor", "morphnet"]


def noise(*shape):
    """Return numbers that depend on no random generator."""
    return ((np.arange(np.prod(shape)) ** 2 * 37 + 11) % 251 / 100 - 1.253).reshape(shape)


def examples():
    y = np.arange(48) % 3
    return noise(48, 4) + 3 * np.eye(4)[y], y


def figures(model, input_shape):
    """Return a model's outputs for one example, and its loss."""
    x = noise(1, *input_shape)
    y = model.predict(x)
    targets = np.zeros(y.shape)
    targets[..., 0] = 1
    return np.append(y, model.evaluate(x, targets)["loss"]).astype(np.float32)


def classifier(x):
    x = slim.fully_connected(x, 12, normalizer_fn=slim.batch_norm, scope="hidden")
    return slim.fully_connected(x, 3, activation_fn=None, scope="logits")


def run(kind, logdir, seed, stop_at=np.inf):
    """Train or shrink, going on from the folder; return the model and the history."""

    def rate(progress):
        if progress >= stop_at:
            raise StoppedError
        return 0.02 * (1 - progress)

    model = sn.Model(classifier, (4,), seed=seed, standardize=True)
    options = {"epochs": N_EPOCHS, "batch_size": 8, "logdir": logdir, "resume": bool(logdir)}
    if kind == "fit_with_adam":
        options |= {"optimizer": sn.train.AdamOptimizer(0.01)}
        options["epochs"] = int(N_EPOCHS * min(stop_at, 1))
    else:
        options["learning_rate"] = rate
    if kind.startswith("fit"):
        return model, model.fit(*examples(), **options)
    small = model.shrink(*examples(), sn.Budget(flops=0.5), method=kind, **options)
    return small, small.report.history


def slim_graph(n_parts):
    """Return the variables' initializer, a training step and the loss."""
    partitioner = sn.fixed_size_partitioner(n_parts) if n_parts > 1 else None
    weights = sn.get_variable("weights", [4, 3], partitioner=partitioner)
    x, y = examples()
    loss = sn.losses.sparse_softmax_cross_entropy(y, sn.matmul(x, weights))
    optimizer = sn.train.MomentumOptimizer(0.01, 0.9)
    step = optimizer.minimize(loss, sn.train.get_or_create_global_step())
    return sn.global_variables_initializer(), step, loss


def _models(folder):
    from tests.deploy.networks import NETWORKS, model_and_examples

    for name in NETWORKS:
        yield name, *model_and_examples(name)
    x, y = examples()
    model = sn.Model(classifier, (4,), seed=0, standardize=True)
    yield "shrunk", model.shrink(x, y, sn.Budget(flops=0.5), epochs=3, validation_data=(x, y)), x
    losses = {"mse": "mse", "binary": "binary_cross_entropy"}
    losses["custom"] = lambda labels, outputs: sn.reduce_sum(abs(labels - outputs), 1)
    for name, loss in losses.items():
        model = sn.Model(classifier, (4,), loss=loss, seed=0, dtype="float64", standardize=True)
        model.fit(x, np.eye(3)[y], epochs=1)
        yield name, model, x
    model, x = model_and_examples("lstm")
    yield "shrunk lstm", model.shrink(x, None, sn.Budget(flops=0.7), epochs=2), x
    for ending in (".tflite", ".onnx"):
        sn.Model(lambda x: sn.nn.softmax(classifier(x)), (4,), seed=0).export(folder + ending)
        yield f"from {ending[1:]}", sn.load(folder + ending), examples()[0]


def _write(folder):
    expected = {}
    (folder / "models").mkdir()
    for name, model, x in _models(str(folder.parent / "export")):
        model.save(folder / "models" / f"{name}.slimnet")
        expected[name] = {"input_shape": x.shape[1:], "widths": model.widths}
        np.save(folder / "models" / f"{name}.npy", figures(model, x.shape[1:]))
    for kind in RUNS:
        with contextlib.suppress(StoppedError):
            run(kind, folder / kind, seed=0, stop_at=0.3)
        if kind != "fit":
            next((folder / kind).glob("events.*")).unlink()
        expected[kind] = run(kind, None, seed=0)[1]["loss"]
    with sn.Graph().as_default(), sn.Session() as session:
        initializer, step, loss = slim_graph(n_parts=2)
        session.run(initializer)
        saver = sn.train.Saver()
        for number in (1, 2):
            session.run(step)
            saver.save(session, folder / "slim" / "model.ckpt", number)
        expected["slim"] = [float(session.run([loss, step])[0]) for _ in range(3)]
    expected |= write_objects.write(folder, *examples(), classifier)
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (files := Path(scratch, "files")).mkdir()
        _write(files)
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", files)
