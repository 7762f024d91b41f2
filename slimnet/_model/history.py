"""The figures of each epoch of a run."""

from __future__ import annotations

from typing import Any

from slimnet._model.plots import plot_history


class History(dict[str, list[float]]):
    """What `Model.fit` returns: for ``"loss"`` and each other figure, one entry an epoch."""

    def plot(self) -> Any:
        """Return a matplotlib figure of the losses and the accuracy, by epoch.

        Examples
        --------
        >>> model.fit(x, y, epochs=10).plot().savefig("history.png")  # doctest: +SKIP
        """
        return plot_history(self)
