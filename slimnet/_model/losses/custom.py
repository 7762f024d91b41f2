"""A loss that the user wrote. It is traced to a graph, so a saved model needs no source code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import Array
from slimnet._data.arrays import first_fraction, with_example_shape
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._model.losses.named import NAMED_LOSSES, Loss, Shape
from slimnet._network.copying import GraphCopy
from slimnet._ops import sources

# A number of examples that no other axis is likely to have, to see where they end up.
_TELLTALE = 7919

LossFunction = Callable[[Tensor, Tensor], Tensor]
Losses = str | LossFunction | Mapping[str, str | LossFunction]


class _Outputs(NamedTuple):
    shape: Shape
    dtype: Any


class Trace(NamedTuple):
    """A loss as a graph of its own, from two placeholders to one loss for each example."""

    labels: Tensor
    outputs: Tensor
    losses: Tensor

    @property
    def operations(self) -> list[Operation]:
        return ancestors(tensor.op for tensor in self)

    def __call__(self, labels: Tensor, outputs: Tensor) -> Tensor:
        if labels.dtype is not self.labels.dtype or not shapes.compatible(
            labels.sizes, self.labels.sizes
        ):
            raise ValueError(
                f"it was saved for {self.labels.dtype.name} labels of shape {self.labels.shape}"
            )
        copy = GraphCopy(labels.graph, {self.labels: labels, self.outputs: outputs})
        copy.add(self.operations, prefix=labels.graph.unique_name("saved_loss") + "/")
        return copy.tensors[self.losses]


class CustomLoss(Loss):
    """Wraps a function ``(labels, outputs)``, or the trace that a file holds, or None."""

    name = "custom"

    def __init__(self, function: LossFunction | Trace | None) -> None:
        self.function: Any = function
        self._forms: dict[tuple[Any, ...], tuple[tuple[int, ...], Any]] = {}
        self._last_form: tuple[tuple[int, ...], Any] | None = None

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        assert self.function is not None
        losses = self.function(labels, outputs)
        if not isinstance(losses, Tensor) or losses.dtype is not outputs.dtype:
            raise TypeError(f"it must return a {outputs.dtype.name} tensor, not {losses!r:.80}")
        if not losses.sizes or losses.sizes[0] not in (None, (outputs.sizes or (None,))[0]):
            raise ValueError(f"it must give one loss for each example, not shape {losses.shape}")
        return losses

    def _trace(self, shape: Shape, dtype: Any, outputs: _Outputs, n: int | None) -> Trace:
        with Graph().as_default():
            labels = sources.placeholder(dtypes.as_dtype(dtype), (n, *shape), "labels")
            given = sources.placeholder(dtypes.as_dtype(outputs.dtype), (n, *outputs.shape), "y")
            trace = Trace(labels, given, self.build(labels, given))
        for op in trace.operations:
            if op.type == "VariableV2":
                raise ValueError(f"it must not make variables, but makes {op.name}")
        return trace

    def _form(self, y: Array, outputs: _Outputs) -> tuple[Shape, Any]:
        """Find the shape and the type in which the function takes these targets.

        They are floats like the outputs, unless it needs integers. ``(n,)`` and ``(n, 1)`` mean
        the same, so it gets the one that does not broadcast to a loss for each pair of examples.
        """
        own = y.shape[1:]
        wanted = [outputs.shape, outputs.shape[:-1], own]
        if isinstance(self.function, Trace):
            wanted.insert(0, (self.function.labels.sizes or ())[1:])
        views = (with_example_shape(y, shape) for shape in wanted)
        fitting = [view.shape[1:] for view in views if view is not None]
        types = [outputs.dtype, *[np.dtype(np.int64)] * _is_whole(y)]
        forms, errors = [], []
        for form in dict.fromkeys((shape, dtype) for shape in fitting for dtype in types):
            try:
                trace = self._trace(*form, outputs, _TELLTALE)
            except (TypeError, ValueError) as error:
                errors.append(error)
                continue
            sizes = [tensor.sizes or () for op in trace.operations for tensor in op.outputs]
            if all(shape.count(_TELLTALE) < 2 for shape in sizes):
                return form
            forms.append(form)
        if not forms:
            raise ValueError(
                f"the loss function fails on targets of shape {y.shape} and outputs of shape "
                f"{(len(y), *outputs.shape)}: {errors[0]}"
            ) from errors[0]
        return forms[0]

    def targets(self, y: Array, shape: Shape, dtype: Any, name: str) -> Array:
        if self.function is None:
            raise ValueError(
                "this model was saved before its loss function had seen any targets; "
                "pass that function to `load` as `loss`"
            )
        key = y.shape[1:], shape, _is_whole(y)
        if key not in self._forms:
            self._forms[key] = self._form(y, _Outputs(shape, dtype))
        shape, dtype = self._last_form = self._forms[key]
        return y.reshape(len(y), *shape)

    def takes_integers(self, targets: Array, shape: Shape) -> bool:
        # Floats are tried first, so only a function that needs integers ever gets them.
        return self._last_form is not None and self._last_form[1].kind == "i"

    def to_save(self, shape: Shape, dtype: Any) -> Trace | None:
        """Trace it for the targets that it saw last, or else for the usual ones if it can."""
        if self.function is None or isinstance(self.function, Trace):
            return self.function
        form, known = self._last_form, _Outputs(tuple(size or 2 for size in shape), dtype)
        for usual in (known.shape, known.shape[:-1]):
            with suppress(ValueError):
                form = form or self._form(np.zeros((1, *usual)), known)
        if form is None:
            return None
        return self._trace(opened_like(form[0], shape), form[1], _Outputs(shape, dtype), None)


def opened_like(sizes: Shape, outputs: Shape) -> Shape:
    """Return the shape of targets, with None for each size that may follow an open one."""
    if None not in outputs:
        return sizes
    is_like = len(sizes) == len(outputs) and shapes.compatible(sizes, outputs)
    return outputs if is_like else (None,) * len(sizes)


def _is_whole(y: Array) -> bool:
    if y.dtype.kind != "f" or not y.size:
        return True
    return first_fraction(y) is None and max(-float(y.min()), float(y.max())) < 2**63


def as_loss(loss: Any) -> Loss:
    """Return the loss that a name or a function stands for."""
    if callable(loss):
        return CustomLoss(loss)
    if not isinstance(loss, str) or loss not in NAMED_LOSSES:
        names = ", ".join(map(repr, NAMED_LOSSES))
        raise ValueError(f"`loss` is {names} or a function (labels, outputs), not {loss!r:.80}")
    return NAMED_LOSSES[loss]()
