"""Softmax over the last axis, and the cross-entropies."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base import shapes
from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import Gradients, OpDef, Shapes, convert_to_tensor, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import activations, arithmetic, logic, reductions, shaping, sources, unary
from slimnet._ops.families import either_name, tie_other_axes


def _log_softmax(xp: ModuleType, logits: Any) -> Any:
    if not logits.size:
        return logits
    shifted = logits.astype("float64") - logits.max(-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True))


def _row_sums(x: Tensor) -> Tensor:
    return reductions.reduce_sum(x, -1, keepdims=True)


def _softmax_gradient(probabilities: Tensor, grad: Tensor) -> Tensor:
    return (grad - _row_sums(grad * probabilities)) * probabilities


class Softmax(OpDef):
    inputs = "logits:T"

    def infer(self, op: Operation) -> Shapes:
        if not ranked(op.inputs[0]):
            raise ValueError("the logits must have an axis of classes")
        return [op.inputs[0].sizes]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.exp(_log_softmax(xp, arrays[0]))

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [_softmax_gradient(op.outputs[0], grads[0])]

    def channels(self, op: Operation, flow: Flow) -> None:
        if op.inputs[0].sizes is None:
            return super().channels(op, flow)
        tie_other_axes(flow, op.inputs[0], op.outputs[0])
        return flow.pin(op.inputs[0], -1)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.softmax(outputs[0], inputs[0], log=self.type == "LogSoftmax")


class LogSoftmax(Softmax):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return _log_softmax(xp, arrays[0])

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [grads[0] - _row_sums(grads[0]) * unary.exp(op.outputs[0])]


def _moved_last(x: Tensor, axis: int | None) -> list[int] | None:
    """Return the order of axes that brings `axis` to the end, or None if it is there."""
    if axis is None or axis == -1:
        return None
    if x.sizes is None:
        raise ValueError(f"the rank of {x.name} must be known to use an axis other than -1")
    order = list(range(len(x.sizes)))
    order.append(order.pop(shapes.positive_axis(axis, len(order))))
    return None if order == sorted(order) else order


def _along(kind: type[Softmax], logits: Any, axis: int | None, name: str | None) -> Tensor:
    with name_scope(name, kind.type, [logits]) as scope:
        x = convert_to_tensor(logits, name="logits")
        order = _moved_last(x, axis)
        if order is None:
            return kind.apply(x, name=scope)
        back = shaping.InvertPermutation.apply(order)
        return shaping.transpose(kind.apply(shaping.transpose(x, order)), back, scope)


def softmax(
    logits: Any, axis: int | None = None, name: str | None = None, dim: int | None = None
) -> Tensor:
    """Turn scores into probabilities along an axis, by default the last.

    Parameters
    ----------
    logits : Tensor
    axis, dim : int, optional
        Under either name.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.softmax([1000.0, 1000.0]))
    array([0.5, 0.5], dtype=float32)
    """
    return _along(Softmax, logits, either_name("axis", axis, "dim", dim), name)


def log_softmax(
    logits: Any, axis: int | None = None, name: str | None = None, dim: int | None = None
) -> Tensor:
    """Return the logarithm of `softmax`, without its underflow.

    Parameters
    ----------
    logits : Tensor
    axis, dim : int, optional
        Under either name.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.log_softmax([500.0, -500.0]))
    array([    0., -1000.], dtype=float32)
    """
    return _along(LogSoftmax, logits, either_name("axis", axis, "dim", dim), name)


class SoftmaxCrossEntropyWithLogits(OpDef):
    """Gives each row's loss, and the derivative of that loss by the row's logits."""

    inputs = "features:T labels:T"

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * 2

    def infer(self, op: Operation) -> Shapes:
        sizes = shapes.merge(op.inputs[0].sizes, op.inputs[1].sizes)
        if sizes == ():
            raise ValueError("the logits must have an axis of classes")
        return [sizes and sizes[:-1], sizes]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        log_p, labels = _log_softmax(xp, arrays[0]), arrays[1]
        # A class that is masked by a logit of minus infinity costs nothing unless it is the label.
        terms = xp.where((labels == 0) & xp.isinf(log_p), 0, labels * log_p)
        return [-terms.sum(-1), xp.exp(log_p) * labels.sum(-1, keepdims=True) - labels]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        (logits, labels), dense = op.inputs, op.inputs[1].dtype.is_floating
        by_logits, by_labels = [], []
        if grads[0] is not None:
            weight = shaping.expand_dims(grads[0], -1)
            by_logits.append(weight * op.outputs[1])
            if dense:
                by_labels.append(-weight * log_softmax(logits))
        if grads[1] is not None:
            probabilities = softmax(logits)
            curvature = _softmax_gradient(probabilities, grads[1])
            by_logits.append(curvature * _row_sums(labels) if dense else curvature)
            by_labels.append(_row_sums(grads[1] * probabilities) - grads[1])
        return [arithmetic.add_n(by_logits), arithmetic.add_n(by_labels) if dense else None]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.cross_entropy(*outputs, *inputs)


class SparseSoftmaxCrossEntropyWithLogits(SoftmaxCrossEntropyWithLogits):
    inputs = "features:T labels:Tlabels"
    checks = True

    def infer(self, op: Operation) -> Shapes:
        logits, labels = ranked(op.inputs[0]), op.inputs[1].sizes
        if not logits or not shapes.compatible(logits[:-1], labels):
            raise ValueError("the labels must have the shape of the logits without its last axis")
        rows = shapes.merge(logits[:-1], labels) or ()
        return [rows, rows + logits[-1:]]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        logits, labels = arrays
        n_classes = logits.shape[-1]
        bad = labels[(labels < 0) | (labels >= n_classes)]
        if bad.size:
            raise ValueError(
                f"Received a label value of {bad.ravel()[0]} which is outside the valid range of "
                f"[0, {n_classes})"
            )
        hot = labels[..., None] == xp.arange(n_classes)
        return super().compute(xp, op, logits, hot.astype(logits.dtype))


def sparse_softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, name: str | None = None
) -> Tensor:
    """Return the loss of each row of `logits` against the index of its class.

    Parameters
    ----------
    labels : Tensor
        Integers, in the shape of `logits` without its last axis. One out of range fails the run.
    logits : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> loss = sn.nn.sparse_softmax_cross_entropy_with_logits(labels=[1], logits=[[50.0, -50.0]])
    >>> sn.Session().run(loss)
    array([100.], dtype=float32)
    """
    with name_scope(name, SparseSoftmaxCrossEntropyWithLogits.type, [logits, labels]):
        return SparseSoftmaxCrossEntropyWithLogits.apply(logits, labels, name=name)


def softmax_cross_entropy_with_logits_v2(
    labels: Any,
    logits: Any,
    axis: int | None = None,
    name: str | None = None,
    dim: int | None = None,
) -> Tensor:
    """Return the loss of each row of `logits` against a distribution, differentiable by both.

    Parameters
    ----------
    labels, logits : Tensor
        Of one shape.
    axis, dim : int, optional
        The axis of the classes, under either name. The default is the last.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.softmax_cross_entropy_with_logits_v2([[0, 1]], [[50.0, -50.0]]))
    array([100.], dtype=float32)
    """
    with name_scope(name, "softmax_cross_entropy_with_logits", [logits, labels]) as scope:
        logits = convert_to_tensor(logits, name="logits")
        pair = [logits, logic.cast(labels, logits.dtype)]
        order = _moved_last(logits, either_name("axis", axis, "dim", dim))
        if order is not None:
            pair = [shaping.transpose(x, order) for x in pair]
        return SoftmaxCrossEntropyWithLogits.apply(*pair, name=scope)


def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, dim: int = -1, name: str | None = None, axis: int | None = None
) -> Tensor:
    """Return the loss of each row of `logits` against a distribution that is held constant.

    Parameters
    ----------
    labels, logits : Tensor
        Of one shape.
    axis, dim : int, optional
        The axis of the classes, under either name. The default is the last.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> loss = sn.nn.softmax_cross_entropy_with_logits(labels=[[0, 1]], logits=[[50.0, -50.0]])
    >>> sn.Session().run(loss)
    array([100.], dtype=float32)
    """
    with name_scope(name, "softmax_cross_entropy_with_logits_sg", [logits, labels]) as scope:
        logits = convert_to_tensor(logits, name="logits")
        fixed = sources.stop_gradient(logic.cast(labels, logits.dtype))
        return softmax_cross_entropy_with_logits_v2(
            fixed, logits, dim if axis is None else axis, scope
        )


def sigmoid_cross_entropy_with_logits(labels: Any, logits: Any, name: str | None = None) -> Tensor:
    """Return the loss of each logit against its own probability.

    Parameters
    ----------
    labels, logits : Tensor
        Of one shape and type.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> loss = sn.nn.sigmoid_cross_entropy_with_logits(labels=[0, 1], logits=[500.0, 500.0])
    >>> sn.Session().run(loss)
    array([500.,   0.], dtype=float32)
    """
    return weighted_cross_entropy_with_logits(labels, logits, 1, name)


def weighted_cross_entropy_with_logits(
    labels: Any = None,
    logits: Any = None,
    pos_weight: Any = None,
    name: str | None = None,
    targets: Any = None,
) -> Tensor:
    """Return `sigmoid_cross_entropy_with_logits`, with a weight on the term of the positives.

    Parameters
    ----------
    labels, targets : Tensor
        Under either name.
    logits : Tensor
    pos_weight : float or Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.weighted_cross_entropy_with_logits([1, 0], [-50.0, 50.0], 3))
    array([150.,  50.], dtype=float32)
    """
    labels = either_name("labels", labels, "targets", targets)
    if any(argument is None for argument in (labels, logits, pos_weight)):
        raise ValueError("a cross-entropy needs labels and logits, and a weighted one pos_weight")
    with name_scope(name, "logistic_loss", [logits, labels]) as scope:
        x = convert_to_tensor(logits, name="logits")
        target = convert_to_tensor(labels, x.dtype, "labels")
        # AddN refuses to broadcast, even where the shapes are known only when they are fed.
        target = arithmetic.add_n([target, sources.zeros_like(x)])
        is_plain = isinstance(pos_weight, int) and pos_weight == 1
        wrongly_off = (target if is_plain else target * pos_weight) * activations.softplus(-x)
        return arithmetic.add(wrongly_off, (1 - target) * activations.softplus(x), scope)
