"""The figures of each epoch of a run, and the best epoch so far."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._model.plots import plot_history
from slimnet._model.state import State


class History(dict[str, list[float]]):
    """What `Model.fit` returns: for ``"loss"`` and each other figure, one entry an epoch."""

    def plot(self) -> Any:
        """Return a matplotlib figure of the losses and the accuracy, by epoch.

        Examples
        --------
        >>> model.fit(x, y, epochs=10).plot().savefig("history.png")  # doctest: +SKIP
        """
        return plot_history(self)


class BestEpoch:
    """Keeps the state with the least validation loss, for early stopping.

    Attributes
    ----------
    state : State or None
    n_worse : int
        The epochs that have ended since then.
    """

    def __init__(self) -> None:
        self.state: State | None = None
        self.n_worse, self._loss = 0, math.inf

    def offer(self, state: State, loss: float) -> None:
        """Take in the end of an epoch."""
        if loss < self._loss:
            self.state, self._loss, self.n_worse = state, loss, 0
        else:
            self.n_worse += 1

    def arrays(self) -> dict[str, Array]:
        """Return what a resumed run needs."""
        if self.state is None:
            return {}
        values = {f"best/{name}": value for name, value in self.state.values.items()}
        return values | {"best": np.array([self._loss, self.n_worse, self.state.n_steps])}

    def restore(self, arrays: Mapping[str, Array], like: State) -> None:
        """Go back to where `arrays` was called, in a run whose network is now that of `like`."""
        if "best" in arrays:
            loss, n_worse, n_steps = arrays["best"].tolist()
            values = {name: arrays[f"best/{name}"] for name in like.values}
            self.state = replace(like, values=values, n_steps=int(n_steps), is_trained=True)
            self._loss, self.n_worse = loss, int(n_worse)
