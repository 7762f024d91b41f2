"""Pictures of a run, drawn with matplotlib."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slimnet._model.report import Report


def _mosaic(layout: Any, size: tuple[float, float]) -> tuple[Any, Any]:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("`plot` needs matplotlib, which the `plot` extra installs") from error
    return pyplot.subplot_mosaic(layout, figsize=size, layout="constrained")


def plot_history(history: Mapping[str, Sequence[float]]) -> Any:
    """Draw the losses and, beside them, any accuracy."""
    panels = ["loss", "accuracy"] if "val_accuracy" in history else ["loss"]
    figure, axes = _mosaic([panels], (1 + 5 * len(panels), 4))
    for panel in panels:
        for key, label, colour in ((panel, "training", "C0"), (f"val_{panel}", "validation", "C1")):
            if values := history.get(key):
                epochs = range(1, len(values) + 1)
                axes[panel].plot(epochs, values, ".-", color=colour, label=label)
                axes[panel].legend()
        axes[panel].set(xlabel="epoch", ylabel=panel)
        axes[panel].locator_params("x", integer=True, min_n_ticks=1)
    return figure


def plot_report(report: Report) -> Any:
    """Draw a report's widths and, if it comes from a run, its cost and its loss."""
    names, course = list(report.widths_before), report.course
    layout = [["widths", "cost"], ["widths", "loss"]] if course else [["widths"]]
    size = 11 if course else 6, max(4.5, 0.2 * len(names))
    figure, axes = _mosaic(layout, size)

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
