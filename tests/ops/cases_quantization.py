"""The row for rounding to a grid. Its gradient is not its slope, so that is tested elsewhere."""

import numpy as np

from slimnet._ops.fake_quant import fake_quant
from slimnet._ops.int8.grid import Grid
from tests.ops.table import Case

CASES = [
    Case(
        "FakeQuant",
        lambda x: fake_quant(x, Grid(1 / 64, 20)),
        lambda x: np.clip(np.round(x * 64), -148, 107) / 64,
        lambda d, n, c: [2 * d.normal(n, c)],
        order=0,
    )
]
