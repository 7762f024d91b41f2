"""Handlers: each says how the channels of a type of op are grouped with those of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from slimnet._graph.op_def import OpDef, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import joining
from slimnet._ops.families import Elementwise, Product
from slimnet._ops.shaping import Reshaping
from slimnet._pruning.flow import Ties
from slimnet._pruning.morph.regularizers import OpRegularizer, gamma_l1, group_lasso
from slimnet._pruning.morph.slices import (
    OpSlice,
    is_last_axis,
    op_size,
    splits_channels,
    start_of,
    width,
)

if TYPE_CHECKING:
    from slimnet._pruning.morph.manager import OpRegularizerManager


class OpHandler:
    """The interface through which an `OpRegularizerManager` learns about a type of op.

    Attributes
    ----------
    is_source_op : bool
        Whether `create_regularizer` gives the op a regularizer. The analysis starts at sources.
    is_passthrough : bool
        Whether the op's channels are those of its inputs. A built-in handler groups its own op
        with each such reader of the same size.

    Examples
    --------
    >>> class Sigmoids(sn.morph.GroupingOpHandler):
    ...     is_source_op = True
    ...     def create_regularizer(self, op_slice):
    ...         start, size = op_slice.slice
    ...         gates = sn.morph.OpRegularizer()
    ...         gates.regularization_vector = op_slice.op.outputs[0][start : start + size]
    ...         gates.alive_vector = gates.regularization_vector > 0.1
    ...         return gates
    >>> y = sn.ones([4, 2]) * sn.sigmoid([-9.0, 9.0])
    >>> manager = sn.morph.OpRegularizerManager([y.op], {"Sigmoid": Sigmoids()})
    >>> sn.Session().run(manager.get_regularizer(y.op).alive_vector)
    array([False,  True])
    """

    is_source_op: bool = False
    is_passthrough: bool = False

    def assign_grouping(self, op: Operation, op_reg_manager: OpRegularizerManager) -> None:
        """Slice and group the op through the manager, and queue the neighbours to look at next."""
        raise NotImplementedError(f"{type(self).__name__} must define assign_grouping")

    def create_regularizer(self, op_slice: OpSlice) -> OpRegularizer:
        """Return the regularizer of a slice of a source op."""
        raise NotImplementedError("Not a source op.")


def weights_of(op: Operation) -> Tensor | None:
    """Return the weights of a convolution or a dense layer."""
    return op.inputs[1] if isinstance(op.definition, Product) else None


def _channel_inputs(op: Operation, manager: OpRegularizerManager) -> dict[int, Tensor]:
    """Return by their indices the inputs that are no weights, constants, sizes or scalars."""
    weights = 1 if isinstance(op.definition, Product) else None
    return {
        index: x
        for index, x in enumerate(op.inputs)
        if x.op.type != "Const"
        and x.op in manager._reached
        and index != weights
        and not x.dtype.is_integer
        and start_of(x) is not None
    }


def _tie(manager: OpRegularizerManager, x: Tensor, op: Operation, offset: int = 0) -> None:
    manager._tie(x.op, start_of(x) or 0, op, offset, width(x))


def _cannot_handle(op: Operation, cause: str) -> RuntimeError:
    return RuntimeError(
        f"OpRegularizerManager could not handle ops: ['{op.name} ({op.type})']. {cause}, so a "
        "GroupingOpHandler cannot pair the channels. Leave this type of op to the default handler"
    )


class _BuiltInHandler(OpHandler):
    """Groups an op with its inputs at one visit, then queues the neighbours not yet seen.

    Slicing follows groups, so the result does not depend on the order of visits.
    """

    def _group_inputs(
        self, op: Operation, inputs: dict[int, Tensor], manager: OpRegularizerManager
    ) -> None:
        """By default the op's channels have nothing to do with its inputs'."""

    def assign_grouping(self, op: Operation, op_reg_manager: OpRegularizerManager) -> None:
        manager, inputs = op_reg_manager, _channel_inputs(op, op_reg_manager)
        self._group_inputs(op, inputs, manager)
        for op_slice in manager._slices_of(op):
            if op_slice not in manager._elements:
                manager._root(op_slice)
        neighbours = []
        for y in op.outputs:
            for reader in y.readers:
                if reader not in manager._reached:
                    continue
                neighbours.append(reader)
                handler = manager._handler(reader)
                is_left_to_us = not isinstance(handler, _BuiltInHandler) and handler.is_passthrough
                if is_left_to_us and start_of(y) is not None and width(y) == op_size(reader):
                    _tie(manager, y, reader)
        neighbours += [x.op for x in inputs.values()]
        manager.process_ops([other for other in neighbours if other not in manager._handled])


class OutputNonPassthroughOpHandler(_BuiltInHandler):
    """For an op that makes new channels, such as a convolution that a batch norm follows.

    Examples
    --------
    >>> sn.morph.OutputNonPassthroughOpHandler().is_passthrough
    False
    """


class LeafOpHandler(_BuiltInHandler):
    """For an op whose inputs are of no interest: its channels are grouped only with its readers'.

    Examples
    --------
    >>> sn.morph.LeafOpHandler().is_passthrough
    False
    """


class GroupingOpHandler(_BuiltInHandler):
    """Groups an op with its inputs, channel by channel. An input of one channel is broadcast.

    It goes by sizes alone, so it misses the order of a gather, and raises RuntimeError where the
    sizes differ.

    Parameters
    ----------
    grouping_indices : list of int, optional
        The inputs to group; by default all.

    Examples
    --------
    >>> sn.morph.GroupingOpHandler([0]).is_passthrough
    True
    """

    is_passthrough = True
    _grouping_indices: Iterable[int] | None = None

    def __init__(self, grouping_indices: Iterable[int] | None = None) -> None:
        self._grouping_indices = None if grouping_indices is None else frozenset(grouping_indices)

    def _group_inputs(
        self, op: Operation, inputs: dict[int, Tensor], manager: OpRegularizerManager
    ) -> None:
        size = op_size(op)
        for index, x in inputs.items():
            if self._grouping_indices and index not in self._grouping_indices:
                continue
            if width(x) == size:
                _tie(manager, x, op)
            elif size and width(x) > 1:
                raise _cannot_handle(op, f"It has {size} channels, and {x.name} has {width(x)}")
        if splits_channels(op):
            for reader in (reader for y in op.outputs for reader in y.readers):
                if reader in manager._reached and manager.is_passthrough(reader):
                    raise _cannot_handle(op, f"{reader.name} reads a part of its {size} channels")


class ConcatOpHandler(_BuiltInHandler):
    """Gives each input its range of the channels; along another axis, groups the inputs.

    Examples
    --------
    >>> x = sn.ones([1, 4])
    >>> y = sn.concat([sn.matmul(x, sn.ones([4, size])) for size in (2, 3)], 1)
    >>> handlers = {"MatMul": sn.morph.MatMulSourceOpHandler(0.1)}
    >>> handlers["ConcatV2"] = sn.morph.ConcatOpHandler()
    >>> sn.morph.OpRegularizerManager([y.op], handlers).get_op_slices(y.op)
    [concat (0, 2), concat (2, 3)]
    """

    is_passthrough = True

    def _group_inputs(
        self, op: Operation, inputs: dict[int, Tensor], manager: OpRegularizerManager
    ) -> None:
        size, offset = op_size(op), 0
        joins_channels = is_last_axis(op.inputs[-1], op.outputs[0])
        for index, x in enumerate(op.inputs[:-1] if size else ()):
            if index in inputs:
                _tie(manager, x, op, offset)
            if joins_channels:
                offset += width(x)


class DepthwiseConvolutionOpHandler(GroupingOpHandler):
    """Groups each input channel with all the output channels that it makes.

    Examples
    --------
    >>> sn.morph.DepthwiseConvolutionOpHandler().is_passthrough
    True
    """

    def _group_inputs(
        self, op: Operation, inputs: dict[int, Tensor], manager: OpRegularizerManager
    ) -> None:
        x, size = inputs.get(0), op_size(op)
        if x is None or size in (0, width(x)):
            return super()._group_inputs(op, inputs, manager)
        start, multiplier = start_of(x) or 0, size // width(x)
        for channel in range(size):
            manager._tie(x.op, start + channel // multiplier, op, channel, 1)
        return None


class ChannelRuleOpHandler(_BuiltInHandler):
    """Follows the op's own channel rule, as surgery does: exact through flatten, split, gather."""

    is_passthrough = True

    def _group_inputs(
        self, op: Operation, inputs: dict[int, Tensor], manager: OpRegularizerManager
    ) -> None:
        outputs = [y for y in op.outputs if start_of(y) is not None]
        if not inputs or not outputs:
            return
        if isinstance(op.definition, Reshaping) and 0 in inputs and width(inputs[0]) == op_size(op):
            _tie(manager, inputs[0], op)
            return
        ties = Ties()
        op.definition.channels(op, ties)
        ties.settle()
        tensors = [*inputs.values(), *outputs]
        runs = [ties.elements(tensor, -1) for tensor in tensors]
        roots = ties.sets.resolve()[0][np.concatenate(runs)]
        owners = np.repeat(np.arange(len(tensors)), list(map(len, runs)))
        channels = np.concatenate([(start_of(x) or 0) + np.arange(width(x)) for x in tensors])
        # Each channel is tied to the first of its set, in runs as long as both sides allow.
        _, firsts, sets = np.unique(roots, return_index=True, return_inverse=True)
        leaders = firsts[sets]
        breaks = (np.diff(leaders) != 1) | (np.diff(owners) != 0) | (np.diff(owners[leaders]) != 0)
        for start, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(roots)]):
            if (leader := leaders[start]) != start:
                first, second = tensors[owners[leader]].op, tensors[owners[start]].op
                manager._tie(
                    first, int(channels[leader]), second, int(channels[start]), stop - start
                )


def outside_branches(tensor: Tensor) -> Tensor:
    """Return what a branch of a `cond` was given, so that a penalty needs no predicate."""
    while tensor.op.type in ("Switch", "Identity"):
        tensor = tensor.op.inputs[0]
    if tensor.op.type == "ConcatV2" and tensor.op.control_inputs:
        # A partitioned variable is joined where it is used.
        *parts, axis = tensor.op.inputs
        return joining.concat(list(map(outside_branches, parts)), constant_value(axis))
    return tensor


def _range_of(tensor: Tensor, axis: int, op_slice: OpSlice) -> Tensor:
    tensor, (start, size) = outside_branches(tensor), op_slice.slice
    if size == op_size(op_slice.op):
        return tensor
    return tensor[(*[slice(None)] * axis, slice(start, start + size))]


class BatchNormSourceOpHandler(GroupingOpHandler):
    """Makes a batch norm a source, whose penalty is the magnitude of each channel's gamma.

    Parameters
    ----------
    gamma_threshold : float
        A channel is alive while its gamma's magnitude is above this.

    Examples
    --------
    >>> y = sn.slim.batch_norm(sn.ones([4, 2]), scale=True)
    >>> handlers = {"FusedBatchNormV3": sn.morph.BatchNormSourceOpHandler(0.01)}
    >>> sn.morph.OpRegularizerManager([y.op], handlers).get_regularizer(y.op).alive_vector.shape
    TensorShape([2])
    """

    is_source_op = True

    def __init__(self, gamma_threshold: float) -> None:
        super().__init__()
        self._gamma_threshold = gamma_threshold

    def create_regularizer(self, op_slice: OpSlice) -> OpRegularizer:
        return gamma_l1(_range_of(op_slice.op.inputs[1], 0, op_slice), self._gamma_threshold)


def output_axis(op: Operation) -> int:
    """Return the axis of a layer's weights that runs over the channels that it makes."""
    if op.type == "MatMul":
        return 0 if op.attrs["transpose_b"] else 1
    if op.type not in ("Conv2D", "Conv2DBackpropInput"):
        raise ValueError(f"Unsupported op type {op.type}: group lasso cannot regularize {op.name}")
    return 3 if op.type == "Conv2D" else 2


class _GroupLassoHandler(_BuiltInHandler):
    is_source_op = True

    def __init__(self, threshold: float, l1_fraction: float = 0.0) -> None:
        if not 0 <= l1_fraction <= 1:
            raise ValueError(f"l1_fraction should be in [0.0, 1.0], not {l1_fraction}")
        self._threshold, self._l1_fraction = threshold, l1_fraction

    def create_regularizer(self, op_slice: OpSlice) -> OpRegularizer:
        axis = output_axis(op_slice.op)
        weights = _range_of(op_slice.op.inputs[1], axis, op_slice)
        return group_lasso(weights, axis, self._threshold, self._l1_fraction)


class ConvSourceOpHandler(_GroupLassoHandler):
    """Makes a convolution, plain or transposed, a source with a group lasso on each filter.

    Parameters
    ----------
    threshold : float
        A channel is alive while its penalty is above this.
    l1_fraction : float
        The penalty is this share of the weights' mean magnitude, and the rest of their root mean
        square.

    Examples
    --------
    >>> y = sn.nn.conv2d(sn.ones([1, 1, 1, 2]), [[[[1.0], [7.0]]]], 1, "SAME")
    >>> handlers = {"Conv2D": sn.morph.ConvSourceOpHandler(0.01)}
    >>> manager = sn.morph.OpRegularizerManager([y.op], handlers)
    >>> sn.Session().run(manager.get_regularizer(y.op).regularization_vector)
    array([5.], dtype=float32)
    """


class MatMulSourceOpHandler(_GroupLassoHandler):
    """Makes a dense layer a source with a group lasso on each unit.

    Parameters
    ----------
    threshold, l1_fraction : float
        As for `ConvSourceOpHandler`.

    Examples
    --------
    >>> y = sn.matmul(sn.ones([1, 2]), [[1.0], [7.0]])
    >>> handlers = {"MatMul": sn.morph.MatMulSourceOpHandler(0.01, l1_fraction=0.5)}
    >>> manager = sn.morph.OpRegularizerManager([y.op], handlers)
    >>> sn.Session().run(manager.get_regularizer(y.op).regularization_vector)
    array([4.5], dtype=float32)
    """


class Decorated(_BuiltInHandler):
    """A source handler whose regularizers go through a decorator."""

    is_source_op = True

    def __init__(
        self,
        handler: OpHandler,
        decorator: Callable[..., OpRegularizer],
        parameters: Mapping[str, Any] | None,
    ) -> None:
        self._handler, self._decorator, self._parameters = handler, decorator, parameters or {}
        self.is_passthrough = handler.is_passthrough

    def assign_grouping(self, op: Operation, op_reg_manager: OpRegularizerManager) -> None:
        self._handler.assign_grouping(op, op_reg_manager)

    def create_regularizer(self, op_slice: OpSlice) -> OpRegularizer:
        return self._decorator(self._handler.create_regularizer(op_slice), **self._parameters)


def default_handler(kind: OpDef) -> OpHandler:
    """Return the handler of a type of op for which the user gave none. It is never a source."""
    if kind.type == "ConcatV2":
        return ConcatOpHandler()
    if kind.type == "DepthwiseConv2dNative":
        return DepthwiseConvolutionOpHandler()
    if isinstance(kind, Product):
        return OutputNonPassthroughOpHandler()
    if kind.type in ("FusedBatchNormV3", "Softmax", "LogSoftmax", "MaxPool", "AvgPool"):
        return GroupingOpHandler()
    # The old `Select` matches its condition with the first axis, not the last.
    if isinstance(kind, Elementwise) and kind.type != "Select":
        return GroupingOpHandler()
    return LeafOpHandler() if type(kind).channels is OpDef.channels else ChannelRuleOpHandler()
