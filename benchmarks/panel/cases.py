"""The panel's networks and regimes, and their cases as a full cache holds them.

    path, x, y, x_test, y_test, scorer, epochs = case(cache, "resnet8", "few")
    small = load(cache, "resnet8").shrink(x, y, sn.Budget(flops=0.5), epochs=epochs)
    scorer(y_test, small.predict(x_test))

This folder has no `__init__.py`, or asv would import its modules, and the frameworks with them.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import slimnet as sn

Scorer = Callable[[np.ndarray, np.ndarray], float]


def accuracy(labels: np.ndarray, outputs: np.ndarray) -> float:
    return float(np.mean(outputs.argmax(-1) == labels))


def r_squared(targets: np.ndarray, outputs: np.ndarray) -> float:
    """Return the mean of the targets' R², so that a small target counts as much as a large one."""
    errors = np.square(outputs.reshape(targets.shape) - targets, dtype=np.float64).mean(0)
    return float(1 - np.mean(errors / targets.var(0, dtype=np.float64)))


class Network(NamedTuple):
    """A trained network, and how many examples it is shrunk with.

    Attributes
    ----------
    half : {"tuning", "report"}
        Defaults are chosen on the first half only, so that the second can judge them.
    epochs : int
        For the many examples. The few are the first of those.
    outputs : str, optional
        The one to keep, where the file has several.
    """

    half: str
    suffix: str
    scorer: Scorer
    n_many: int
    epochs: int
    n_few: int
    outputs: str | None = None


NETWORKS = {
    "resnet8": Network("tuning", ".tflite", accuracy, 20_000, 1, 1000),
    "mobilenet": Network("tuning", ".onnx", accuracy, 20_000, 1, 1000),
    "watch": Network("tuning", ".tflite", accuracy, 9000, 2, 500),
    "lstm": Network("tuning", ".onnx", accuracy, 2000, 2, 300),
    "borehole": Network("tuning", ".tflite", r_squared, 20_000, 2, 1000),
    "unet": Network("tuning", ".onnx", r_squared, 10_000, 1, 500),
    "norm_first": Network("tuning", ".onnx", accuracy, 1438, 10, 300),
    "norm_last": Network("report", ".onnx", accuracy, 1438, 10, 300),
    "vit": Network("report", ".onnx", accuracy, 60_000, 1, 1000),
    "normed": Network("report", ".onnx", accuracy, 20_000, 1, 1000),
    "vgg": Network("report", ".onnx", accuracy, 20_000, 1, 1000),
    "letters": Network("report", ".onnx", accuracy, 16_000, 2, 1000),
    "diamonds": Network("report", ".onnx", r_squared, 20_000, 2, 1000),
    "resnet18": Network("report", ".onnx", accuracy, 6000, 1, 300),
    "iris": Network("report", ".tflite", r_squared, 6000, 1, 300, "output_eyes_contours_and_brows"),
}


class Regime(NamedTuple):
    """The share of the FLOPs to keep, and the examples that there are to do it with."""

    share: float
    has_many: bool
    has_labels: bool
    cuts_params: bool = False

    @property
    def budget(self) -> sn.Budget:
        return sn.Budget(self.share, self.share if self.cuts_params else None)


REGIMES = {
    "many": Regime(0.5, has_many=True, has_labels=True),
    "quarter": Regime(0.25, has_many=True, has_labels=True),
    "fifth": Regime(0.2, has_many=True, has_labels=True, cuts_params=True),
    "few": Regime(0.5, has_many=False, has_labels=True),
    "none": Regime(0.5, has_many=False, has_labels=False),
}
_ONLY_FOR = {"quarter": ("resnet8", "vit"), "fifth": ("norm_first", "norm_last")}
_EPOCHS_OF_FEW = 10


def regimes_of(name: str) -> list[str]:
    return [regime for regime in REGIMES if name in _ONLY_FOR.get(regime, NETWORKS)]


class Case(NamedTuple):
    """A file, and examples laid out for it. `scorer(y_test, outputs)` is 1 at best."""

    path: Path
    x: np.ndarray
    y: np.ndarray | None
    x_test: np.ndarray
    y_test: np.ndarray
    scorer: Scorer
    epochs: int


def path_of(cache: Path | str, name: str) -> Path:
    return Path(cache, name + NETWORKS[name].suffix)


def load(cache: Path | str, name: str) -> sn.Model:
    return sn.load(path_of(cache, name), outputs=NETWORKS[name].outputs)


def case(cache: Path | str, name: str, regime: str, seed: int = 0) -> Case:
    """Return a network's case. A seed orders the training examples, and does not choose them."""
    network, (_, has_many, has_labels, _) = NETWORKS[name], REGIMES[regime]
    rows = np.random.default_rng(seed).permutation(network.n_many if has_many else network.n_few)
    path = path_of(cache, name)
    with np.load(path.with_suffix(".npz")) as arrays:
        x, y = arrays["x"][rows], arrays["y"][rows] if has_labels else None
        epochs = network.epochs if has_many else _EPOCHS_OF_FEW
        return Case(path, x, y, arrays["x_test"], arrays["y_test"], network.scorer, epochs)
