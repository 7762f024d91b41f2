"""A model's inputs and outputs: their shapes and types, and what each output means."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._data.arrays import check_finite, chunks, with_example_shape
from slimnet._data.moments import as_columns
from slimnet._graph.operation import Tensor
from slimnet._model.arguments import non_negative
from slimnet._model.losses.custom import as_loss
from slimnet._model.losses.named import (
    BinaryCrossEntropy,
    CrossEntropy,
    Loss,
    MeanSquaredError,
    Shape,
    first_not_one_hot,
)
from slimnet._model.losses.probabilities import before_squashing, probabilities_of, squashing_of
from slimnet._network.channel_axes import channel_axis
from slimnet._network.network import Network
from slimnet._ops import arithmetic, shaping, sources, unary

# A prime that is hardly a layer's width, so that no other axis passes for the batch.
TELLTALE = 997


def as_shape(input_shape: Any) -> Shape:
    """Return the shape of one example, with None for each size that is open."""
    try:
        given = np.atleast_1d(input_shape) if input_shape is not None else [0]
        sizes = tuple(None if size is None else operator.index(size) for size in given)
    except (TypeError, ValueError):
        sizes = (0,)
    if any(size is not None and size < 1 for size in sizes):
        raise ValueError(
            "`input_shape` is the shape of one example, in positive integers or None and with no "
            f"batch axis, such as (28, 28, 1); got {input_shape!r:.80}"
        )
    return sizes


@dataclass(frozen=True)
class Input:
    """One example of one of a model's inputs.

    Parameters
    ----------
    shape : tuple
        With no batch axis. None is a size that stays open, such as the length of a sequence.
    dtype : data-type, optional
        Floats of the model's type, unless this is given.

    Examples
    --------
    >>> sn.Input((None,), "int32")
    Input(shape=(None,), dtype=dtype('int32'))
    """

    shape: Shape
    dtype: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", as_shape(self.shape))
        if self.dtype is not None:
            dtype = dtypes.as_dtype(self.dtype).numpy
            if dtype.kind not in "fiub":
                raise ValueError(f"a model's input holds numbers or booleans, not {self.dtype!r}")
            object.__setattr__(self, "dtype", dtype)


@dataclass(frozen=True)
class Output:
    """What a model gives for one example under one name, and how that is scored.

    Attributes
    ----------
    loss : Loss or None
        None leaves it to the first targets.
    weight : float
        The factor of its loss among those of the other outputs.
    class_axis : int
        Where a softmax runs, or else where a file has the channels, counted from the end.
    squashing : {"Softmax", "Sigmoid", None}
        The op that has made probabilities of it.
    channel_axis : int or None
        Where the last layers' channels have gone. None if dense layers make each of its numbers
        with weights of its own, so that each is a channel, however they are laid out.
    """

    shape: Shape
    dtype: np.dtype[Any]
    loss: Loss | None = None
    weight: float = 1.0
    class_axis: int = -1
    squashing: str | None = None
    channel_axis: int | None = -1

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def classifies(self) -> bool:
        """Whether it is known to be a classifier's."""
        return bool(self.loss.squashing if self.loss else self.squashing)

    @property
    def loss_name(self) -> str | None:
        """What `Model` calls its loss, ``"custom"`` for a function, or None if targets decide."""
        return self.presumed_loss.name if self.loss or self.squashing else None

    @property
    def presumed_loss(self) -> Loss:
        """Its loss, or else the one that it has if it is a classifier's."""
        has_classes = (_last(self.shape, self.class_axis)[-1:] or (1,))[0] != 1
        is_softmax = has_classes and self.squashing != "Sigmoid"
        return self.loss or (CrossEntropy() if is_softmax else BinaryCrossEntropy())

    @property
    def _moves_classes(self) -> bool:
        return self.class_axis != -1 and self.presumed_loss.squashing == "Softmax"

    @property
    def _channels(self) -> int | None:
        return self.class_axis if self.classifies else self.channel_axis

    @property
    def has_open_channels(self) -> bool:
        """Whether their axis has no fixed size. Its places then count as one channel."""
        return self._channels is not None and _last(self.shape, self._channels)[-1:] == (None,)

    @property
    def has_open_classes(self) -> bool:
        """Whether a classifier's softmax chooses among the places of such an axis."""
        return self.has_open_channels and self.presumed_loss.squashing == "Softmax"

    def channels_last(self, batch: Array) -> Array:
        """Return a batch of it, or of targets like it, with the channels on the last axis."""
        if self.has_open_channels:
            return batch[..., None]
        axis = self._channels
        return batch.reshape(len(batch), -1) if axis is None else np.moveaxis(batch, axis, -1)

    def rows(self, batches: Iterable[Array]) -> Array:
        """Return such batches as one matrix, with a column for each channel."""
        return np.concatenate([as_columns(self.channels_last(x)) for x in batches])

    def class_rows(self, batch: Array) -> Array:
        """Return a batch with a row for each softmax, however many classes it has."""
        return as_columns(np.moveaxis(batch, self.class_axis, -1))

    def along_channels(self, vector: Array) -> Array:
        """Shape a number for each channel so that it broadcasts against a batch."""
        shape: Any = self.shape if self._channels is None else (-1, *[1] * (-1 - self._channels))
        return vector.reshape(shape)

    def _as_loss_sees(self, array: Array) -> Array:
        is_full = array.ndim > len(self.shape)
        return np.moveaxis(array, self.class_axis, -1) if self._moves_classes and is_full else array

    def decided(self, y: Array) -> Output:
        """Return it with a loss: its own, or else the one that these finite targets call for."""
        if self.loss or self.squashing:
            return replace(self, loss=self.presumed_loss)
        has_classes = isinstance(self.presumed_loss, CrossEntropy)
        alike = with_example_shape(y, self.shape)
        if alike is None:
            return replace(self, loss=CrossEntropy() if has_classes else MeanSquaredError())
        if has_classes and first_not_one_hot(self._as_loss_sees(alike)) is None:
            return replace(self, loss=CrossEntropy())
        is_binary = all(((chunk == 0) | (chunk == 1)).all() for _, chunk in chunks(alike))
        return replace(self, loss=BinaryCrossEntropy() if is_binary else MeanSquaredError())

    def loss_shape(self, given: Shape) -> Shape:
        """Return the shape of one example's losses, for targets of that shape."""
        is_alike = with_example_shape(np.broadcast_to(0, (1, *given)), self.shape) is not None
        if isinstance(self.loss, CrossEntropy) or self.squashing == "Softmax":
            return _last(self.shape, self.class_axis)[:-1]
        return self.shape if is_alike else given

    def masked(self, y: Array, weights: Array) -> Array:
        """Return targets in which copies of others replace those with no weight."""
        has_classes = self._moves_classes and weights.ndim < y.ndim > len(self.shape)
        moved = np.moveaxis(y, self.class_axis, -1) if has_classes else y
        shape = (*weights.shape, *[1] * y.ndim)[: y.ndim]
        counts = np.broadcast_to(weights.reshape(shape) > 0, moved.shape)
        width = moved.shape[-1] if y.ndim > 1 else 1
        rows, is_counted = moved.reshape(-1, width), counts.reshape(-1, width)
        # A column with no weight at all gets what is a class, an amount and one-hot at once.
        stand_ins = rows[is_counted.argmax(0), np.arange(width)]
        stand_ins = np.where(is_counted.any(0), stand_ins, np.eye(1, width, dtype=y.dtype)[0])
        moved = np.where(counts, moved, stand_ins)
        return np.moveaxis(moved, -1, self.class_axis) if has_classes else moved

    def checked_targets(self, y: Array, name: str) -> Array:
        """Return a view of targets as `losses` takes them, or raise ValueError."""
        assert self.loss is not None
        check_finite(y, self.dtype, name)
        if not self._moves_classes:
            return self.loss.targets(y, self.shape, self.dtype, name)
        if y.ndim > len(self.shape) and y.shape[self.class_axis] == 1:
            y = y.squeeze(self.class_axis)
        moved = _last(self.shape, self.class_axis)
        labels = self.loss.targets(self._as_loss_sees(y), moved, self.dtype, name)
        return y if y.ndim > len(self.shape) else labels

    def label_type(self, targets: Array) -> np.dtype[Any]:
        """Return the type in which `losses` takes checked targets."""
        is_integer = self.presumed_loss.takes_integers(targets, self.shape)
        return np.dtype(np.int64) if is_integer else self.dtype

    def scored(self, y: Tensor) -> Tensor:
        """Build, from the network's tensor, what a loss reads: a classifier's logits."""
        wanted = self.presumed_loss.squashing
        if wanted and self.squashing:
            op, tiny = squashing_of(y), np.finfo(self.dtype).tiny
            is_whole = op and op.outputs[0].shape[-1:] == y.shape[self.class_axis :][:1]
            if op and wanted == self.squashing and (wanted == "Sigmoid" or is_whole):
                y = before_squashing(y)
            else:
                logs = [unary.log(arithmetic.maximum(p, tiny)) for p in (y, 1 - y)]
                y = logs[0] if wanted == "Softmax" else logs[0] - logs[1]
        y = sources.identity(y)
        y.set_shape((None, *self.shape))
        return y

    def classes_last(self, x: Tensor) -> Tensor:
        """Return logits, or labels of their rank, as the loss takes them."""
        rank = len(x.sizes or ())
        if not self._moves_classes or rank <= len(self.shape):
            return x
        return shaping.transpose(x, list(_last(tuple(range(rank)), self.class_axis)))

    def losses(self, labels: Tensor, scored: Tensor) -> Tensor:
        """Build a loss for each example, or for each of its pixels or targets."""
        return self.presumed_loss.build(self.classes_last(labels), self.classes_last(scored))

    def hits(self, targets: Array, scored: Array) -> Array | None:
        """Return whether each prediction is right, or None unless it is a classifier's."""
        return self.presumed_loss.hits(self._as_loss_sees(targets), self._as_loss_sees(scored))

    def probabilities(self, outputs: Array) -> Array:
        """Return the probabilities that a classifier's outputs stand for."""
        loss = self.presumed_loss
        if self.squashing and loss.squashing:
            return outputs
        found = loss.probabilities(self._as_loss_sees(outputs))
        return np.moveaxis(found, -1, self.class_axis) if self._moves_classes else found


def _last(items: Shape, index: int) -> Shape:
    """Move one of some items to their end."""
    at = index % max(len(items), 1)
    return *items[:at], *items[at + 1 :], *items[at : at + 1]


def _is_flat(y: Tensor, counted: Network) -> bool:
    """Tell whether the last layers on the ways to an output work once for each example."""
    needed, made = {y.op}, set()
    for op in reversed(list(counted.per_example)):
        if op in needed and op.definition.layer_forms(op):
            made.add((op.outputs[0].sizes or ())[:-1])
        elif op in needed:
            needed.update(x.op for x in op.inputs)
    return made == {(TELLTALE,)}


def outputs_of(network: Network, follows_channels: bool = False) -> dict[str, Output]:
    """Check that a network maps each example to its outputs, and say what those are like.

    The classes are on the last axis, or where a final softmax has them. With `follows_channels`
    they are wherever the last layer's channels have gone, as in another runtime's file.
    """
    for end in (*network.inputs.values(), *network.outputs.values()):
        if end.dtype.numpy.hasobject:
            raise ValueError(f"a model works on numbers, but {end.name} holds strings")
    fed = {x.op for x in network.inputs.values()}
    for op in network.operations:
        if op.type == "Placeholder" and op not in fed:
            raise ValueError(
                f"the network reads the placeholder {op.name!r}, which is none of its inputs; "
                "a model switches batch norm and dropout to inference mode by itself"
            )
    is_open = any(None in (x.sizes or ())[1:] for x in network.inputs.values())
    counted, outputs = network.at_batch_size(TELLTALE, {}), {}
    for name, y in network.outputs.items():
        if y.op not in network.per_example:
            raise ValueError(f"the network's output {y.name} does not depend on its input")
        sizes: Any = counted.outputs[name].sizes
        if (
            not sizes
            or sizes[0] not in (TELLTALE, *[None] * is_open)
            or (None in sizes and not is_open)
        ):
            raise ValueError(
                "the network's output must have the examples on its first axis, and known sizes on "
                f"the others, but {y.name} has shape {y.shape}"
            )
        squashing = probabilities_of(y)
        axis = channel_axis(counted.outputs[name])
        axis = -1 if axis is None or -axis >= len(sizes) else axis
        is_flat = len(sizes) > 2 and None not in sizes and _is_flat(counted.outputs[name], counted)
        outputs[name] = Output(
            sizes[1:], y.dtype.numpy, class_axis=axis if follows_channels or squashing else -1,
            squashing=squashing, channel_axis=None if is_flat else axis,
        )  # fmt: skip
    return outputs


def with_losses(
    outputs: Mapping[str, Output], losses: Any, weights: Mapping[str, Any] | None = None
) -> dict[str, Output]:
    """Give outputs the `loss` and the `loss_weights` that a user asks for."""
    floats = [name for name, output in outputs.items() if output.is_float]
    if not isinstance(losses, Mapping):
        losses = {} if losses is None else dict.fromkeys(floats, losses)
    if not isinstance(weights, Mapping | None):
        raise TypeError(f"`loss_weights` is a dict of numbers by output, not {weights!r:.80}")
    changed = dict(outputs)
    for argument, given in (("loss", losses), ("loss_weights", weights or {})):
        if unknown := [name for name in given if name not in floats]:
            raise ValueError(
                f"`{argument}` names {unknown[0]!r}, but the outputs that hold floats are {floats}"
            )
    for name, loss in losses.items():
        changed[name] = replace(changed[name], loss=as_loss(loss))
    for name, weight in (weights or {}).items():
        changed[name] = replace(
            changed[name], weight=non_negative(weight, f"the weight of {name!r}")
        )
    return changed
