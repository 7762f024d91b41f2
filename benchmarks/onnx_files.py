"""Loading and running a ResNet-18 for 224×224 images from an ONNX file, beside ONNX Runtime.

``python -m benchmarks.onnx_files`` prints the same figures without asv.
"""

from __future__ import annotations

import tempfile
import timeit
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import slimnet as sn
from slimnet import slim
from slimnet._cpu import threads
from slimnet._ops.padded_pool import padded_max_pool


def _conv(x: Any, width: int, size: int, stride: int) -> Any:
    filters = sn.get_variable(
        sn.get_default_graph().unique_name("weights"), [size, size, x.shape[3], width]
    )
    pads = [(0, 0), *[(size // 2, size // 2)] * 2, (0, 0)]
    return sn.nn.conv2d(x, filters, stride, pads) + np.full(width, 0.01, np.float32)


def resnet18(x: Any) -> Any:
    """The network as PyTorch exports it: channels first, padded evenly, and without batch norm."""
    x = sn.nn.relu(_conv(sn.transpose(x, [0, 2, 3, 1]), 64, 7, 2))
    x = padded_max_pool(x, 3, 2, [(1, 1), (1, 1)])
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // x.shape[3]
        y = _conv(sn.nn.relu(_conv(x, width, 3, stride)), width, 3, 1)
        x = sn.nn.relu(y + (x if stride == 1 else _conv(x, width, 1, stride)))
    return slim.fully_connected(sn.reduce_mean(x, [1, 2]), 1000, activation_fn=None)


class ResNet18:
    """One image, on the number of threads that slimnet uses by default."""

    params = ["slimnet", "onnxruntime"]
    param_names = ("runtime",)

    def setup(self, runtime: str) -> None:
        self.folder = tempfile.TemporaryDirectory()
        path = Path(self.folder.name) / "resnet18.onnx"
        sn.Model(resnet18, (3, 224, 224), seed=0).export(path)
        x = np.random.default_rng(0).random((1, 3, 224, 224), np.float32)
        self.load: Any = partial(sn.load, path)
        if runtime == "slimnet":
            self.predict = partial(self.load().predict, x)
        else:
            try:
                peer = import_module(runtime)
            except ImportError:
                raise NotImplementedError from None  # This is how asv is told to skip.
            options = peer.SessionOptions()
            options.intra_op_num_threads = threads.thread_count()
            self.load = partial(peer.InferenceSession, path, options)
            self.predict = partial(self.load().run, None, {"input": x})
        self.predict()

    def teardown(self, runtime: str) -> None:
        self.folder.cleanup()

    def time_load(self, runtime: str) -> None:
        self.load()

    def time_predict(self, runtime: str) -> None:
        self.predict()


if __name__ == "__main__":
    for name in ResNet18.params:
        benchmark = ResNet18()
        benchmark.setup(name)
        load = min(timeit.repeat(benchmark.load, number=1, repeat=2))
        predict = min(timeit.repeat(benchmark.predict, number=1, repeat=30))
        print(f"{name}: load {load:.2f} s, predict {predict * 1e3:.1f} ms")
        benchmark.teardown(name)
