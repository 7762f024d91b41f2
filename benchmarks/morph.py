"""MorphNet's analysis, whose time should be proportional to the size of the graph."""

from __future__ import annotations

from typing import Any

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
