"""Translations of the ops that work on each element by itself, and keep the layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._deploy.onnx.read.translation import Translation, computed, stored, translates
from slimnet._deploy.onnx.read.values import Constant, MixesExamplesError, Operand, Value
from slimnet._formats.onnx_messages import ELEMENT_TYPES
from slimnet._graph.operation import Tensor
from slimnet._ops import (
    activations,
    arithmetic,
    gated,
    logic,
    special,
    trigonometry,
    unary,
)

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Relu": activations.relu, "Sigmoid": activations.sigmoid, "Tanh": activations.tanh,
    "Softplus": activations.softplus, "Softsign": activations.softsign, "Erf": special.erf,
    "HardSwish": gated.hard_swish, "Neg": unary.negative, "Abs": unary.absolute,
    "Sign": unary.sign, "Sqrt": unary.sqrt, "Reciprocal": unary.reciprocal, "Exp": unary.exp,
    "Log": unary.log, "Floor": unary.floor, "Ceil": unary.ceil, "Round": unary.round_half_even,
    "Sin": trigonometry.sin, "Cos": trigonometry.cos, "Tan": trigonometry.tan,
    "Asin": trigonometry.asin, "Acos": trigonometry.acos, "Atan": trigonometry.atan,
    "Sinh": trigonometry.sinh, "Cosh": trigonometry.cosh, "Asinh": trigonometry.asinh,
    "Acosh": trigonometry.acosh, "Atanh": trigonometry.atanh, "Not": logic.logical_not,
    "IsNaN": logic.is_nan, "IsInf": logic.is_inf,
    # ONNX has no such op, but tf2onnx leaves it in Keras's GELU.
    "Erfc": special.erfc,
    "Mish": lambda x: x * activations.tanh(activations.softplus(x)),
}  # fmt: skip
_PAIRWISE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": arithmetic.add, "Sub": arithmetic.subtract, "Mul": arithmetic.multiply,
    "Div": arithmetic.divide, "Pow": arithmetic.power, "Sum": arithmetic.add,
    "Max": arithmetic.maximum, "Min": arithmetic.minimum, "Equal": logic.equal,
    "Less": logic.less, "LessOrEqual": logic.less_equal, "Greater": logic.greater,
    "GreaterOrEqual": logic.greater_equal, "And": logic.logical_and, "Or": logic.logical_or,
    "PRelu": lambda x, slope: activations.relu(x) - slope * activations.relu(-x),
}  # fmt: skip
_LEARNED = {"Add": "biases", "Sub": "centres", "Mul": "scales", "PRelu": "slopes"}


def _mapped(x: Operand, function: Callable[[Tensor], Tensor]) -> Value:
    value = computed(x)
    return value.holding(function(value.tensor))


def spread_like(constant: Constant, like: Value) -> Any:
    """Return a constant's values, laid out to broadcast against the tensor of `like`."""
    full = Constant(
        constant.data.reshape((1,) * (like.rank - len(constant.shape)) + constant.shape)
    )
    array = full.for_one_example(like.batch, like.n_rows).transpose(like.axes)
    n_ones = next((axis for axis, size in enumerate(array.shape) if size != 1), like.rank)
    return array.reshape(array.shape[n_ones:])


def aligned(operands: Sequence[Operand]) -> tuple[Value, list[Operand]]:
    """Give values one rank, and the layout of the largest, which is also returned."""
    rank = max(len(x.shape) for x in operands)
    raised = list(operands)
    for index, x in enumerate(operands):
        while isinstance(x, Value) and x.rank < rank:
            raised[index] = x = x.unsqueezed(0)
    values = [x for x in raised if isinstance(x, Value)]
    if not values:
        raise ValueError("it cannot be computed on constants")
    if len({x.examples for x in values}) > 1:
        raise MixesExamplesError
    # Among equals, one that comes from a layer has its channels last.
    lead = max(values, key=lambda x: (math.prod(x.shape), bool(x.layer)))
    return lead, [x.arranged(lead.axes) if isinstance(x, Value) else x for x in raised]


def _stored_operand(t: Translation, x: Constant, lead: Value) -> Tensor:
    array, role = spread_like(x, lead), _LEARNED.get(t.node.type)
    if array.dtype.kind != "f":
        # Only Pow takes operands of two types.
        is_exponent = t.node.type == "Pow"
        return t.constant(array, None if is_exponent else dtypes.as_dtype(array.dtype))
    # Constants that come before the first layer only scale the input, and are not trained.
    is_weight = role and x.source and lead.layer and np.isfinite(array).all()
    is_bias = t.node.type == "Add" and _is_product(lead.tensor)
    if is_weight and (array.size > 1 or is_bias or t.node.type == "PRelu"):
        t.reserve(array.size)
        return t.own_variable(f"{lead.layer}/{role}", np.array(array, ndmin=1))
    return t.constant(array)


def combined(t: Translation, operands: Sequence[Operand], function: Callable[..., Tensor]) -> Value:
    """Apply a function to operands that broadcast."""
    lead, operands = aligned(operands)
    tensors = [
        x.tensor
        if isinstance(x, Value)
        else t.once((id(t.node), x, lead.axes), partial(_stored_operand, t, x, lead))
        for x in operands
    ]
    return lead.holding(function(*tensors))


def _is_product(tensor: Tensor) -> bool:
    op = tensor.op.inputs[0].op if tensor.op.type == "Reshape" else tensor.op
    return op.type == "MatMul"


@translates(*_FUNCTIONS)
def _function(t: Translation, x: Operand) -> Value:
    return _mapped(x, _FUNCTIONS[t.node.type])


@translates(*_PAIRWISE, "Mean")
def _pairwise(t: Translation, *operands: Operand) -> Value:
    kind, last = t.node.type, operands[-1]
    if len(operands) != 2 and kind not in ("Sum", "Mean", "Max", "Min"):
        raise ValueError(f"it takes 2 inputs, not {len(operands)}")
    if kind in ("Div", "Pow") and any(
        isinstance(x, Value) and x.tensor.dtype.is_integer for x in operands
    ):
        raise ValueError("it is supported on floats only")
    if kind == "Pow" and isinstance(last, Constant) and last.shape == () and last.data == 2:
        return _mapped(operands[0], unary.square)
    if kind == "Mean":
        return combined(t, operands, lambda *x: reduce(arithmetic.add, x) / len(x))
    return combined(t, operands, lambda *x: reduce(_PAIRWISE[kind], x))


@translates("Where")
def _where(t: Translation, condition: Operand, x: Operand, y: Operand) -> Value:
    return combined(t, [condition, x, y], logic.where_v2)


@translates("Identity")
def _identity(t: Translation, x: Operand) -> Operand:
    return x


@translates("Dropout")
def _dropout(
    t: Translation,
    x: Operand,
    rate: Any = None,
    training: Any = None,
    *,
    ratio: float = 0,
    seed: int = 0,
) -> Operand:
    if training is not None and stored(training).data.any():
        raise ValueError("it is in training mode; export the model for inference")
    return x


@translates("Cast")
def _cast(
    t: Translation, x: Operand, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Value:
    value, wanted = computed(x), ELEMENT_TYPES.get(to)
    if wanted is None or wanted.name not in (t.dtype.name, "bool", "int32", "int64"):
        raise ValueError(
            f"a model computes in {t.dtype.name}, bool, int32 and int64, but not in {wanted or to}"
        )
    if value.tensor.dtype.numpy == wanted:
        return value
    return value.holding(logic.cast(value.tensor, dtypes.as_dtype(wanted)))


@translates("CastLike")
def _cast_like(
    t: Translation, x: Operand, like: Operand, *, saturate: int = 1, round_mode: str = "up"
) -> Operand:
    wanted = like.tensor.dtype.numpy if isinstance(like, Value) else like.array.dtype
    if isinstance(x, Value):
        return _cast(t, x, to=next(n for n, dtype in ELEMENT_TYPES.items() if dtype == wanted))
    t.reserve(x.array.size)
    return Constant(x.array.astype(wanted), x.source, x.counts_examples)


@translates("Clip")
def _clip(
    t: Translation, x: Operand, low: Operand | None = None, high: Operand | None = None
) -> Value:
    least = -math.inf if low is None else stored(low).data.item()
    most = math.inf if high is None else stored(high).data.item()
    y = computed(x).tensor
    if (least, most) == (0, 6):
        return _mapped(x, activations.relu6)
    if least > -math.inf:
        y = activations.relu(y) if least == 0 else arithmetic.maximum(y, t.constant(least))
    return computed(x).holding(y if most == math.inf else arithmetic.minimum(y, t.constant(most)))


@translates("LeakyRelu")
def _leaky_relu(t: Translation, x: Operand, *, alpha: float = 0.01) -> Value:
    return _mapped(x, partial(activations.leaky_relu, alpha=alpha))


@translates("HardSigmoid")
def _hard_sigmoid(t: Translation, x: Operand, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return _mapped(x, lambda x: activations.relu6(x * (6.0 * alpha) + 6.0 * beta) * (1 / 6))


@translates("Gelu")
def _gelu(t: Translation, x: Operand, *, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"there is no approximation {approximate!r}")
    return _mapped(x, partial(gated.gelu, approximate=approximate == "tanh"))


@translates("Swish")
def _swish(t: Translation, x: Operand, *, alpha: float = 1.0) -> Value:
    return _mapped(x, lambda x: x * activations.sigmoid(x if alpha == 1 else x * alpha))


@translates("Elu")
def _elu(t: Translation, x: Operand, *, alpha: float = 1.0) -> Value:
    if alpha == 1:
        return _mapped(x, activations.elu)
    return _mapped(
        x, lambda x: activations.relu(x) + alpha * activations.elu(-activations.relu(-x))
    )


@translates("Selu")
def _selu(
    t: Translation, x: Operand, *, alpha: float = 1.6732632, gamma: float = 1.050701
) -> Value:
    return _mapped(_elu(t, x, alpha=alpha), lambda y: y * gamma)
