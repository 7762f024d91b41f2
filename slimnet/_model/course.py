"""The cost and the loss over a run of `shrink`, and a picture of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from slimnet._pruning.costs import Cost

if TYPE_CHECKING:
    from slimnet._model.report import Report

_N_POINTS = 100


class Course:
    """Keeps a hundred points of a run, however long it is.

    Attributes
    ----------
    table : array
        For each stretch of steps: its last step, the cost then, its summed loss and its examples.
    """

    def __init__(self, n_steps: int) -> None:
        self._n_steps = n_steps
        self.table = np.zeros((min(n_steps, _N_POINTS), 5))

    def add(self, index: int, cost: Cost, loss: float, n_examples: int) -> None:
        """Take in one step: the cost after it, and the sum of its examples' losses."""
        row = self.table[index * len(self.table) // self._n_steps]
        row[:] = index + 1, *cost, row[3] + loss, row[4] + n_examples

    def series(self) -> dict[str, list[float]]:
        """Return the points as `Report.course` has them."""
        counts = self.table[:, :3].T.astype(np.int64).tolist()
        losses = (self.table[:, 3] / self.table[:, 4]).tolist()
        return dict(zip(("step", "flops", "params", "loss"), [*counts, losses], strict=True))


def plot(report: Report) -> Any:
    """Draw a report's widths and, if it comes from a run, its cost and its loss."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Report.plot needs matplotlib, which the `plot` extra installs"
        ) from error
    names, course = list(report.widths_before), report.course
    layout = [["widths", "cost"], ["widths", "loss"]] if course else [["widths"]]
    size = 11 if course else 6, max(4.5, 0.2 * len(names))
    figure, axes = pyplot.subplot_mosaic(layout, figsize=size, layout="constrained")  # type: ignore[arg-type,unused-ignore]

    rows, widths = range(len(names)), axes["widths"]
    widths.barh(rows, list(report.widths_before.values()), color="0.8", label="before")
    widths.barh(rows, [report.widths_after[name] for name in names], label="after")
    # A layer's name is text, even if it has dollar signs.
    widths.set_yticks(rows, names, parse_math=False)
    widths.invert_yaxis()
    widths.set_xlabel("channels")
    widths.legend()
    if course:
        keys = ("flops", "params")
        for key, label, first in zip(
            keys, ("FLOPs", "parameters"), report.cost_before, strict=True
        ):
            shares = [100 * count / max(first, 1) for count in (first, *course[key])]
            axes["cost"].step([0, *course["step"]], shares, where="post", label=label)
        axes["cost"].set(ylabel="cost (% of the original)", ylim=(0, 105))
        axes["cost"].legend()
        axes["loss"].plot(course["step"], course["loss"])
        axes["loss"].set(xlabel="step", ylabel="training loss")
        axes["loss"].sharex(axes["cost"])
    return figure
