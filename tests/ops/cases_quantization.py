"""The rows for rounding. Their gradient is not their slope, so that is tested elsewhere."""

import numpy as np

import slimnet as sn
from slimnet._ops.fake_quant import FakeQuantWeights, fake_quant
from slimnet._ops.int8.grid import Grid
from tests.ops.table import Case

CASES = [
    Case(
        "FakeQuant",
        lambda x: fake_quant(x, Grid(1 / 64, 20)),
        lambda x: np.clip(np.round(x * 64), -148, 107) / 64,
        lambda d, n, c: [2 * d.normal(n, c)],
        order=0,
    ),
    Case(
        "FakeQuantWeights",
        lambda x: FakeQuantWeights.apply(x, sn.constant(1 / 64, x.dtype)),
        lambda x: np.round(x * 64) / 64,
        lambda d, n, c: [d.normal(n, c)],
        order=0,
    ),
]
