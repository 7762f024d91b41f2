"""The data sets, networks and budgets on which `quality` compares ways to get a small network."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import slimnet as sn
from slimnet import slim

BATCH_SIZE = 64

Examples = tuple[np.ndarray, np.ndarray]


class Task(NamedTuple):
    """A network, and the share of its FLOPs to keep.

    Attributes
    ----------
    kind : {"resnet", "plain"}
        A ResNet has a stem and a block for each stride, and an outer and an inner width for each
        block. A plain network has a 3x3 convolution for each stride, and then dense layers.
    """

    data: str
    kind: str
    widths: tuple[int, ...]
    strides: tuple[int, ...]
    share: float
    epochs: int

    @property
    def blocks(self) -> list[tuple[int, int, int]]:
        """A ResNet's strides, each with its outer and its inner width."""
        return list(zip(self.strides, self.widths[::2], self.widths[1::2], strict=True))


TASKS = {
    "resnet8": Task("fashion", "resnet", (16, 16, 32, 32, 64, 64), (1, 2, 2), 0.1, 2),
    "cnn": Task("fashion", "plain", (32, 32, 32, 128), (1, 1, 1), 0.02, 2),
    "strided": Task("fashion", "plain", (32, 32, 32, 128), (1, 2, 2), 0.02, 2),
    "mlp": Task("fashion", "plain", (512, 512, 512), (), 0.02, 2),
    "letters": Task("letters", "plain", (256, 256, 256), (), 0.02, 10),
}


def _letters(path: Path) -> tuple[Examples, Examples]:
    """Read 16 statistics of each of 20,000 letters (Frey and Slate, 1991); the last fifth tests."""
    import rdata

    table = rdata.read_rda(path, default_encoding="ascii")["LetterRecognition"]
    y, x = table.pop("lettr").cat.codes.to_numpy(np.int64), table.to_numpy(np.float32)
    x = (x - x[:16_000].mean(0)) / x[:16_000].std(0)
    return (x[:16_000], y[:16_000]), (x[16_000:], y[16_000:])


def examples(data: str, path: Path, validates: bool) -> tuple[Examples, Examples]:
    """Return a training set, and the test set or else the sixth of the former that is held out."""
    (x, y), test = sn.datasets.read_idx(path) if data == "fashion" else _letters(path)
    end = len(x) * 5 // 6
    return ((x[:end], y[:end]), (x[end:], y[end:])) if validates else ((x, y), test)


def _resnet(task: Task, x: sn.Tensor) -> sn.Tensor:
    conv = partial(slim.conv2d, normalizer_fn=slim.batch_norm, normalizer_params={"scale": True})
    x = conv(x, task.widths[0], 3)
    for stride, outer, inner in task.blocks:
        y = conv(conv(x, inner, 3, stride), outer, 3, activation_fn=None)
        x = sn.nn.relu(y + (conv(x, outer, 1, stride, activation_fn=None) if stride > 1 else x))
    return sn.reduce_mean(x, [1, 2])


def _plain(task: Task, x: sn.Tensor) -> sn.Tensor:
    for width, stride in zip(task.widths, task.strides, strict=False):
        x = slim.conv2d(x, width, 3, stride)
    return slim.stack(slim.flatten(x), slim.fully_connected, task.widths[len(task.strides) :])


def model_of(task: Task, training: Examples, seed: int) -> sn.Model:
    """Return a task's network, untrained."""
    (x, y), body = training, _resnet if task.kind == "resnet" else _plain

    def network(inputs: sn.Tensor) -> sn.Tensor:
        return slim.fully_connected(body(task, inputs), int(y.max()) + 1, activation_fn=None)

    return sn.Model(network, x.shape[1:], seed=seed)


def narrowed(task: Task, training: Examples) -> Task:
    """Scale all widths by the largest factor that fits the budget, and spend what rounding leaves.

    The layer that would keep the least share of its channels is always the next to get one more.
    """

    def flops(widths: np.ndarray) -> int:
        return model_of(task._replace(widths=tuple(widths.tolist())), training, 0).cost.flops

    full = np.array(task.widths)
    limit = task.share * flops(full)
    # FLOPs fall at least as fast as the widths, so these fit.
    widths, growing = np.maximum(task.share * full, 1).astype(int), set(range(len(full)))
    while growing:
        layer = min(growing, key=lambda index: (widths[index] + 1) / full[index])
        widths[layer] += 1
        if flops(widths) > limit:
            widths[layer] -= 1
            growing.remove(layer)
    return task._replace(widths=tuple(widths.tolist()))
