"""How MorphNet's analysis scales with the graph, and how closely a latency budget is met."""

from __future__ import annotations

import timeit
from typing import Any

import numpy as np

import slimnet as sn
from slimnet import morph, slim


def _layer(x: Any, width: int) -> Any:
    return slim.conv2d(
        x, width, 1, normalizer_fn=slim.batch_norm, normalizer_params={"scale": True}
    )


BLOCKS = {
    "plain": lambda x: _layer(x, 16),
    # One group that grows with the graph, and has a source in every block.
    "residual": lambda x: x + _layer(x, 16),
    # The same, and sliced.
    "concatenations": lambda x: x + sn.concat([_layer(x, 6), _layer(x, 10)], 3),
    # Every op is analysed, whereas a layer brings initializers that are not.
    "elementwise": lambda x: x + sn.tanh(x),
}


class Analysis:
    """Builds a regularizer on a graph in which the output depends on so many ops."""

    params = (list(BLOCKS), [2_000, 20_000])
    param_names = ("blocks", "n_ops")
    # A regularizer adds to the graph, so each timing gets a new one.
    number, repeat, warmup_time = 1, 3, 0

    def setup(self, blocks: str, n_ops: int) -> None:
        with sn.Graph().as_default():
            first = _layer(sn.placeholder(sn.float32, [None, 4, 4, 3]), 16)
            y = BLOCKS[blocks](first)
            per_block = len(sn.morph.OpRegularizerManager([y.op], input_boundary=[first.op]).ops)
            for _ in range(n_ops // per_block):
                y = BLOCKS[blocks](y)
        self.outputs = [y.op]

    def time_regularizer(self, blocks: str, n_ops: int) -> None:
        morph.GammaFlopsRegularizer(self.outputs, gamma_threshold=0.01)


def _cnn(x: Any) -> Any:
    with slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm):
        x = slim.conv2d(slim.conv2d(x, 32, 3), 64, 3, stride=2)
        x = slim.conv2d(x + slim.conv2d(x, 64, 3), 128, 3, stride=2)
    return slim.fully_connected(sn.reduce_mean(x, [1, 2]), 10, activation_fn=None)


def _mlp(x: Any) -> Any:
    x = slim.stack(slim.flatten(x), slim.fully_connected, [512] * 3)
    return slim.fully_connected(x, 10, activation_fn=None)


class LatencyBudget:
    """Shrinks to a share of the latency, and times `predict` afresh."""

    params = (["cnn", "mlp"], [0.25, 0.5, 0.75])
    param_names = ("network", "target")
    unit = "share of the original's latency"

    def track_latency(self, network: str, target: float) -> float:
        rng = np.random.default_rng(0)
        x, y = rng.random((256, 28, 28, 1), np.float32), rng.integers(10, size=256)
        model = sn.Model({"cnn": _cnn, "mlp": _mlp}[network], (28, 28, 1), seed=0)
        small = model.shrink(x, y, sn.Budget(latency=target), epochs=3, batch_size=8, verbose=0)

        def seconds(timed: Any) -> Any:
            return np.median(timeit.repeat(lambda: timed.predict(x[:1]), number=1, repeat=20))

        return float(np.median([seconds(small) / seconds(model) for _ in range(25)]))
