"""All that a model is, as one value that is replaced and never changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.arrays import as_inputs, as_numbers, check_finite
from slimnet._data.schema import Schema
from slimnet._model.losses.named import Loss, Outputs, checked_targets
from slimnet._network.network import Network
from slimnet._pruning.surgery import Surgery


@dataclass(frozen=True, eq=False)
class State:
    """A network in training mode, the value of each of its variables, and how it learns.

    Attributes
    ----------
    seed, n_steps : int
        They decide all that the next `fit` draws. `n_steps` counts the steps taken so far.
    is_trained : bool
        Whether the values come from training, here or elsewhere.
    names : (str, str)
        What an exported file calls the input and the output.
    device : {"cpu", "cuda"}
        Where its sessions run. A file does not record it.
    schema : Schema or None
        The names of the columns and the classes, if the command line trained it.
    """

    network: Network
    values: Mapping[str, Array]
    outputs: Outputs
    loss: Loss
    seed: int
    n_steps: int = 0
    is_trained: bool = False
    names: tuple[str, str] = ("input", "output")
    device: str = "cpu"
    schema: Schema | None = None

    @property
    def input_shape(self) -> tuple[Any, ...]:
        """The shape of one example."""
        return (self.network.input.sizes or ())[1:]

    def examples(
        self, x: Any, y: Any, prefix: str = "", scanned: Callable[[int], slice] = slice
    ) -> tuple[Array, Array]:
        """Return inputs and targets that fit the model, or raise ValueError with what is wrong.

        Given their number, `scanned` says which of the inputs to search for NaN and infinity.
        """
        inputs = as_inputs(x, self.network.input, f"{prefix}x")
        given = as_numbers(y, f"{prefix}y")
        targets = checked_targets(self.loss, given, len(inputs), self.outputs, f"{prefix}y")
        check_finite(inputs[scanned(len(inputs))], self.outputs.dtype, f"{prefix}x")
        return inputs, targets

    def with_weights(self, weights: Mapping[str, Any]) -> State:
        """Return the state with copies of these values, once all of them are seen to fit."""
        values = dict(self.values)
        for name, given in weights.items():
            if name not in values:
                names = ", ".join(values)
                raise ValueError(f"the model has no variable {name!r}; it has {names:.600}")
            array, old = as_numbers(given, name), values[name]
            if array.shape != old.shape:
                raise ValueError(f"{name} has shape {old.shape}, and cannot take {array.shape}")
            if old.dtype.kind == "f":
                check_finite(np.atleast_1d(array), old.dtype, name)
            values[name] = array.astype(old.dtype, order="C")
        is_trained = self.is_trained or self.network.trainable <= weights.keys()
        return replace(self, values=values, is_trained=is_trained)

    def after(self, surgery: Surgery) -> State:
        """Return the state of the smaller network."""
        network = surgery.network()
        values = {name: surgery.sliced(name, self.values[name]) for name in network.variables}
        return replace(self, network=network, values=values)
