"""Holds what users pass as inputs, targets and weights against a model's signature."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data import frames
from slimnet._data.arrays import (
    as_inputs,
    as_numbers,
    as_sample_weights,
    check_finite,
    check_large_integers,
    with_example_shape,
)
from slimnet._data.examples import Arrays, Column, Columns, Examples, with_role
from slimnet._data.sources import open_examples
from slimnet._graph.operation import Tensor
from slimnet._model.losses.named import Shape
from slimnet._model.signature import Output
from slimnet._model.state import State

Targets = Literal["needed", "optional", "ignored"]


class Checker:
    """Turns `x`, `y` and weights into columns, or raises ValueError with what is wrong.

    Parameters
    ----------
    targets : {"needed", "optional", "ignored"}
        Inputs whose targets are ignored are for `predict`, and so may hold NaN.
    prefix : str
        Goes before "x" and "y" in messages.
    scanned : function
        Given their number, says which of the inputs to search for NaN and infinity.

    Attributes
    ----------
    state : State
        With what the first examples have settled: open losses, open sizes and column names.
    """

    def __init__(
        self,
        state: State,
        targets: Targets = "needed",
        prefix: str = "",
        scanned: Callable[[int], slice] = slice,
    ) -> None:
        self.state, self._targets, self._prefix, self._scanned = state, targets, prefix, scanned
        self._outputs: dict[Any, Mapping[str, Tensor]] = {}
        self._largest: tuple[int, tuple[Any, ...]] = 0, ()
        self._given_shapes: dict[str, tuple[int, ...]] = {}

    def _fits(self, x: Any, n_more: int) -> bool:
        inputs = self.state.inputs
        name = next(iter(inputs))
        part: Any = x.get(name) if isinstance(x, Mapping) else x
        try:
            shape = tuple(part.shape if hasattr(part, "shape") else np.shape(part))
        except ValueError:
            return False
        view = np.broadcast_to(0, shape if n_more else (1, *shape))
        return with_example_shape(view, inputs[name].shape) is not None

    def is_example(self, x: Any) -> bool:
        return self._fits(x, 0)

    def is_batch(self, x: Any) -> bool:
        return self._fits(x, 1)

    def _by_name(self, value: Any, role: str, argument: str) -> dict[str, tuple[Any, str]]:
        """Return each part of an argument, and what to call it, by its input or its output."""
        names = list(self.state.inputs if role == "input" else self.state.outputs)
        argument, ends = self._prefix + argument, "inputs" if role == "input" else "outputs"
        if not isinstance(value, Mapping):
            if len(names) > 1:
                raise ValueError(f"the model has the {ends} {names}, so {argument} must be a dict")
            return {names[0]: (value, argument)}
        missing = [name for name in names if name not in value and role == "input"]
        if unknown := [name for name in value if name not in names] or missing:
            verb = "lacks" if unknown is missing else "has"
            raise ValueError(f"{argument} {verb} {unknown[0]!r}; the model's {ends} are {names}")
        given = (name for name in names if value.get(name) is not None or role == "input")
        return {name: (value[name], f"{argument}[{name!r}]") for name in given}

    def _in_order(self, frame: Any, key: Column, label: str) -> Any:
        """Return a data frame's columns in the order in which the model first met their names."""
        present = list(frame.columns) if hasattr(frame, "columns") else []
        if not present or not all(isinstance(name, str) for name in present):
            return frame
        schema, known = self.state.schema, self.state.columns.get("/".join(key))
        if not known and key.role == "input" and schema and schema.inputs:
            known = schema.input_names
            if not set(known).issubset(present):
                return frames.encoded(frame, schema, label)
        if not known and len(set(present)) == len(present):
            self.state = replace(self.state, columns={**self.state.columns, "/".join(key): present})
        if not known or present == known:
            return frame
        frames.check_columns(frame, known, label)
        return frame[known]

    def _output_shapes(self, inputs: Mapping[str, Array]) -> dict[str, Shape]:
        """Return the shapes that the outputs have for these inputs."""
        state = self.state
        sizes = {
            name: x.shape[1:] for name, x in inputs.items() if None in state.inputs[name].shape
        }
        if sizes and (key := tuple(sizes.values())) not in self._outputs:
            try:
                self._outputs[key] = state.network.at_batch_size(1, sizes).outputs
            except ValueError as error:
                raise ValueError(f"the network cannot take examples of {sizes}: {error}") from None
            # The largest does not depend on the order of the batches, and bounds their costs.
            self._largest = max(self._largest, (sum(map(math.prod, key)), key))
            if key == self._largest[1] and sizes != state.network.sizes:
                self.state = replace(state, network=replace(state.network, sizes=sizes))
        if sizes:
            return {name: (y.sizes or ())[1:] for name, y in self._outputs[key].items()}
        return {name: output.shape for name, output in state.outputs.items()}

    def __call__(self, x: Any, y: Any, weights: Any) -> Columns:
        columns: Columns = {}
        for name, (part, label) in self._by_name(x, "input", "x").items():
            key, tensor = Column("input", name), self.state.network.inputs[name]
            columns[key] = as_inputs(self._in_order(part, key, label), tensor, label)
            if name in self.state.index_inputs:
                check_large_integers(columns[key], tensor.dtype.numpy, label)
        inputs = with_role(columns, "input")
        counts = {name: len(array) for name, array in inputs.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"the inputs have different numbers of examples: {counts}")
        if self._targets == "ignored":
            return columns
        count = max(counts.values())
        given = {} if y is None and self._targets == "optional" else self._by_name(y, "target", "y")
        if not given and self._targets == "needed":
            raise ValueError(f"{self._prefix}y has no targets for any output")
        if not count:
            raise ValueError(f"there are no examples: {self._prefix}x is empty")
        shaped = self._output_shapes(inputs)
        factors = dict.fromkeys(self.state.outputs, weights)
        if isinstance(weights, Mapping):
            factors = {
                k: v for k, (v, _) in self._by_name(weights, "weight", "sample_weight").items()
            }
        for name, output in self.state.outputs.items():
            output = replace(output, shape=shaped[name])
            if name in given:
                columns |= self._scored(name, output, *given[name], factors.get(name), count)
            elif factors.get(name) is not None and self._targets == "optional" and output.is_float:
                columns[Column("weight", name)] = as_sample_weights(
                    factors[name], count, output.dtype, output.shape, is_all=False
                )
        for name, (_, label) in self._by_name(x, "input", "x").items():
            check_finite(inputs[name][self._scanned(count)], self.state.inputs[name].dtype, label)
        return columns

    def _scored(
        self, name: str, output: Output, given: Any, label: str, weights: Any, count: int
    ) -> Columns:
        """Return an output's targets, and their weights if there are any."""
        if not output.is_float:
            raise ValueError(
                f"{label} is for an output of {output.dtype}, which has no loss; if that is an "
                "argmax, end the model at its logits, as `load(path, outputs=...)` does"
            )
        key, columns = Column("target", name), {}
        y = as_numbers(self._in_order(given, key, label), label)
        if not y.ndim or len(y) != count:
            length = f"has length {len(y)}" if y.ndim else "is a single number"
            raise ValueError(f"there are {count} examples, but {label} {length}")
        self._given_shapes[name] = y.shape[1:]
        if weights is not None:
            shape = output.loss_shape(y.shape[1:])
            factors = as_sample_weights(weights, count, output.dtype, shape, is_all=False)
            columns[Column("weight", name)] = factors
            y = y if factors.all() else output.masked(y, factors)
        if output.loss is None:
            check_finite(y, output.dtype, label)
            output = output.decided(y)
            decided = replace(self.state.outputs[name], loss=output.loss)
            self.state = replace(self.state, outputs={**self.state.outputs, name: decided})
        return {key: output.checked_targets(y, label)} | columns

    def as_given(self, columns: Columns) -> tuple[Any, Any]:
        """Return checked columns as a user's `(x, y)`."""
        x, y = with_role(columns, "input"), with_role(columns, "target")
        for name, targets in y.items():
            view = with_example_shape(targets, self._given_shapes[name])
            y[name] = targets if view is None else view
        return self.state.plain(x, "inputs"), self.state.plain(y, "outputs") if y else None


def read_examples(check: Checker, x: Any, y: Any = None, weights: Any = None) -> Examples:
    """Return examples in any of the forms that `fit` takes. `check.state` then suits them."""
    examples = open_examples(x, y, weights, check)
    if isinstance(examples, Arrays):
        factors = with_role(examples.columns, "weight").values()
        if factors and not any(each.any() for each in factors):
            raise ValueError("sample_weight must not be all zeros")
    return examples


def feed_types(state: State, columns: Columns) -> dict[Column, np.dtype[Any]]:
    """Return the type in which a graph takes each of some checked columns."""

    def feed_type(key: Column) -> np.dtype[Any]:
        if key.role == "input":
            dtype: np.dtype[Any] = state.inputs[key.name].dtype
            return dtype
        if key.role in ("hint", "trust"):
            return state.dtype
        output = state.outputs[key.name]
        return output.label_type(columns[key]) if key.role == "target" else output.dtype

    return {key: feed_type(key) for key in columns}
