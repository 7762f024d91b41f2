"""The cost and the loss over a run of `shrink`."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._pruning.costs import Cost

_N_POINTS = 100


class CostCurve:
    """Keeps a hundred points of a run, however long it is.

    Attributes
    ----------
    table : array
        For each stretch of steps: its last step, the cost then, its summed loss and its examples.
    """

    def __init__(self, n_steps: int, table: Array | None = None) -> None:
        self._n_steps = n_steps
        self.table = np.zeros((min(n_steps, _N_POINTS), 5)) if table is None else table.copy()

    def add(self, index: int, cost: Cost, loss: float, n_examples: int) -> None:
        """Take in one step: the cost after it, and the sum of its examples' losses."""
        row = self.table[index * len(self.table) // self._n_steps]
        row[:] = index + 1, *cost, row[3] + loss, row[4] + n_examples

    def series(self) -> dict[str, list[float]]:
        """Return the points as `Report.course` has them."""
        # A run that stops early leaves the last rows empty.
        table = self.table[self.table[:, 4] > 0]
        counts = table[:, :3].T.astype(np.int64).tolist()
        losses = (table[:, 3] / table[:, 4]).tolist()
        return dict(zip(("step", "flops", "params", "loss"), [*counts, losses], strict=True))
