"""Adds to a release's archive what it pickles, a table's model, and the runs of a loaded file."""

import contextlib
import pickle
import subprocess
import sys

import numpy as np

import slimnet as sn
from slimnet import slim

TUNINGS = ["fit of a file", "shrink of a file", "shrink of a file without labels"]


class StoppedError(Exception):
    pass


def images():
    (x, y), _ = sn.datasets.digits()
    return x[:96], y[:96]


def _convolutional(x):
    x = slim.conv2d(x, 8, 3, 2, normalizer_fn=slim.batch_norm, scope="conv1")
    x = slim.conv2d(x, 8, 3, 2, normalizer_fn=slim.batch_norm, scope="conv2")
    return slim.fully_connected(slim.flatten(x), 10, None, scope="logits")


def tune(kind, folder, logdir, stop_at=np.inf):
    """Train or shrink the archive's ONNX file, going on from `logdir`."""

    def rate(progress):
        if progress >= stop_at:
            raise StoppedError
        return 0.002 * (1 - progress)

    model, (x, y) = sn.load(folder / "trained.onnx"), images()
    options = {"epochs": 8, "batch_size": 16, "learning_rate": rate}
    options |= {"logdir": logdir, "resume": bool(logdir)}
    if kind == "fit of a file":
        return model, model.fit(x, y, **options)
    labels = None if "without" in kind else y
    small = model.shrink(x, labels, sn.Budget(flops=0.6), **options)
    return small, small.report.history


def _pickles(x, y, classifier):
    model = sn.Model(classifier, (4,), seed=0, standardize=True)
    history = model.fit(x, y, epochs=3, validation_data=(x, y))
    budget = sn.Budget(flops=0.5, params=100)
    small = model.shrink(x, y, budget, epochs=3, validation_data=(x, y))
    small.note = "set by its user"
    kinds = np.array(["ash", "elm", "oak"])[y]
    return {
        "model": small,
        "budget": budget,
        "report": small.report,
        "history": history,
        "cost": small.cost,
        "classifier": sn.sklearn.SlimClassifier(8, budget=budget, random_state=0).fit(x, kinds),
        "labeller": sn.sklearn.SlimClassifier(8, random_state=0).fit(x, np.eye(3, dtype=int)[y]),
        "regressor": sn.sklearn.SlimRegressor(8, random_state=0).fit(x, 100 * x[:, 0] + y),
    }


def write(folder, x, y, classifier):
    """Write the files, and return what the release computes from them."""
    expected = {}
    (folder / "pickles").mkdir()
    for name, value in _pickles(x, y, classifier).items():
        (folder / "pickles" / f"{name}.pickle").write_bytes(pickle.dumps(value))
        facts = value.predict(x).tolist() if hasattr(value, "predict") else value
        expected[f"pickled {name}"] = facts if isinstance(facts, dict | list) else vars_of(facts)

    rows = [
        f"{a},{b},{'red' if c > 0 else 'tan'},{k}" for (a, b, c, _), k in zip(x, y, strict=True)
    ]
    (folder / "table.csv").write_text("\n".join(["mass,sugar,skin,kind", *rows, ""]))
    for command in (
        "train table.csv --target kind --task classify --widths 8 --output table.slimnet",
        "predict table.slimnet table.csv --output predicted.csv",
    ):
        subprocess.run([sys.executable, "-m", "slimnet", *command.split()], cwd=folder, check=True)
    expected["schema"] = sn.load(folder / "table.slimnet").schema

    trained = sn.Model(_convolutional, (8, 8, 1), seed=0)
    trained.fit(*images(), epochs=30)
    trained.export(folder / "trained.onnx")
    for kind in TUNINGS:
        with contextlib.suppress(StoppedError):
            tune(kind, folder, folder / kind, stop_at=0.3)
        next((folder / kind).glob("events.*")).unlink()
        model, history = tune(kind, folder, None)
        expected[kind] = {
            "loss": history["loss"],
            "accuracy": model.evaluate(*images())["accuracy"],
        }
    return expected


def vars_of(value):
    """Return the fields of a named tuple or a data class."""
    return value._asdict() if isinstance(value, tuple) else vars(value)
