"""Leaves out the few examples that would outweigh all the others."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Arrays, Columns, Examples, Indexed, Screen
from slimnet._data.stream import Stream
from slimnet._model.fitting.replicas import Replicas
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.layers import layers_of

# What is usual is this quantile of so many examples.
USUAL, N_ORDINARY = 0.9, 128

Finder = Callable[[State, Examples], Screen | None]
"""Returns a screen for one kind of outlier, unless there is no sign of any."""


class LayerSizes:
    """Tells how many times the usual size each layer's sums are."""

    def __init__(self, model: Predictor, examples: Examples) -> None:
        self._model, self._examples = model, examples

    def _sizes(self, examples: Examples) -> Array:
        sums, model = [layer.sums for layer in layers_of(self._model.network)], self._model
        found = (model.session.run(sums, model.feeds(columns)) for columns in examples.chunks(1))
        return np.sqrt([[np.square(x, dtype=float).mean() for x in each] for each in found])

    @cached_property
    def _usual(self) -> Array:
        usual = np.quantile(self._sizes(self._examples.sample(N_ORDINARY, 0)), USUAL, 0)
        return np.where(usual > 0, usual, np.inf)

    def confirmed(
        self, columns: Columns, are_suspect: Array, test: Callable[[Array], Any]
    ) -> Array:
        """Tell for each example whether it is suspect, and its row of sizes passes a test."""
        found = are_suspect.copy()
        if found.any():
            found[are_suspect] = test(
                self._sizes(Arrays(columns, np.flatnonzero(found))) / self._usual
            )
        return found


def _places(screen: Screen | None, examples: Examples) -> list[int]:
    flags = np.concatenate([*map(screen, examples.chunks())]) if screen else np.zeros(0)
    places: list[int] = np.flatnonzero(flags).tolist()
    return places


def without(
    find: Finder, reason: str, state: State, replicas: Replicas, examples: Examples, noun: str
) -> Examples:
    """Return the other examples, with a warning that says what those do."""
    if isinstance(examples, Stream):
        # The screen runs in the thread that reads ahead, which must keep off the GPU.
        screen, seen = find(replace(state, device="cpu"), examples), examples.kept
        if not (places := _places(screen, seen)) or screen is None:
            return examples
        others: Examples = examples.without(screen)
        which = f"{len(places)} of {len(seen)} sampled {noun}"
    else:
        assert isinstance(examples, Indexed)
        if not (places := replicas.once(lambda: _places(find(state, examples), examples))):
            return examples
        others = examples.only(np.delete(examples.rows, places))
        which = (
            f"{len(places)} of the {len(examples)} {noun}, such as row {examples.rows[places[0]]},"
        )
    message = f"{which} {reason}; they would outweigh all the others, and are left out"
    warnings.warn(message, stacklevel=5)
    return others
