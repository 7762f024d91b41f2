"""Translations of the ops that work on each element by itself, and keep the layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._deploy.constants import is_uniform
from slimnet._deploy.onnx.read.naming import own_name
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


def _divide(x: Tensor, y: Tensor) -> Any:
    """ONNX rounds a quotient of integers towards zero."""
    return x / y if x.dtype.is_floating else (x - _remainder(x, y)) // y


def _remainder(x: Tensor, y: Tensor) -> Any:
    """Return C's remainder, which has the sign of `x`."""
    return unary.sign(x) * (abs(x) % abs(y))


def _power(x: Tensor, y: Tensor) -> Tensor:
    """Only this op takes operands of two types. The result has the type of the base."""
    if x.dtype.is_floating:
        return arithmetic.power(x, logic.cast(y, x.dtype))
    return logic.cast(logic.cast(x, "float64") ** logic.cast(y, "float64"), x.dtype)


_PAIRWISE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": arithmetic.add, "Sub": arithmetic.subtract, "Mul": arithmetic.multiply,
    "Div": _divide, "Pow": _power, "Sum": arithmetic.add,
    "Max": arithmetic.maximum, "Min": arithmetic.minimum, "Equal": logic.equal,
    "Less": logic.less, "LessOrEqual": logic.less_equal, "Greater": logic.greater,
    "GreaterOrEqual": logic.greater_equal, "And": logic.logical_and, "Or": logic.logical_or,
    "Xor": logic.logical_xor,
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


def _bulk(x: Value) -> tuple[int, int]:
    known = [size for size in x.shape if isinstance(size, int)]
    return x.rank - len(known), math.prod(known)


def common_examples(values: Sequence[Value]) -> Value:
    """Check that values of one rank have the examples in one place, and return the largest."""
    # Among equals, one that comes from a layer has its channels last.
    lead = max(values, key=lambda x: (x.has_examples, _bulk(x), bool(x.layer)))
    for x in values if lead.has_examples else ():
        if x.examples != lead.examples if x.has_examples else x.shape[lead.batch] != 1:
            raise MixesExamplesError
    return lead


def aligned(t: Translation, operands: Sequence[Operand]) -> tuple[Value, list[Operand]]:
    """Give values one rank, and the layout of the largest, which is also returned."""
    rank = max(len(x.shape) for x in operands)
    raised = [x.of_rank(rank) if isinstance(x, Value) else x for x in operands]
    values = [x for x in raised if isinstance(x, Value)]
    if not values:
        raise ValueError("it cannot be computed on constants")
    lead = common_examples(values)
    raised = [t.beside(x, lead) for x in raised]
    return lead, [x.arranged(lead.axes) if isinstance(x, Value) else x for x in raised]


def _stored_operand(t: Translation, x: Constant, lead: Value) -> Tensor:
    array, role = spread_like(x, lead), _LEARNED.get(t.node.type)
    if not (x.variable or (role and x.source)) or not np.isfinite(array).all():
        return t.constant(array)
    name = f"{lead.layer}/{role}" if lead.layer and role else own_name(x.source)
    if t.node.type == "PRelu" and x.variable is None:
        # Even a single slope, and one before the first layer, is learned.
        x = Constant(array, name if is_uniform(array) else x.source, name)
    is_vector = bool(x.shape and (x.variable or lead.shape[-1] == 1))
    return t.weights(name, np.array(array, copy=None, ndmin=int(is_vector)), x)


def combined(t: Translation, operands: Sequence[Operand], function: Callable[..., Tensor]) -> Value:
    """Apply a function to operands that broadcast."""
    lead, operands = aligned(t, operands)
    tensors = [
        x.tensor
        if isinstance(x, Value)
        else t.once((id(t.node), x, lead.axes), partial(_stored_operand, t, x, lead))
        for x in operands
    ]
    return lead.holding(function(*tensors))


@translates(*_FUNCTIONS)
def _function(t: Translation, x: Operand) -> Value:
    return _mapped(x, _FUNCTIONS[t.node.type])


@translates(*_PAIRWISE, "Mean")
def _pairwise(t: Translation, *operands: Operand) -> Value:
    kind, last = t.node.type, operands[-1]
    if len(operands) != 2 and kind not in ("Sum", "Mean", "Max", "Min"):
        raise ValueError(f"it takes 2 inputs, not {len(operands)}")
    if kind == "Pow" and isinstance(last, Constant) and last.shape == () and last.data == 2:
        return _mapped(operands[0], unary.square)
    if kind == "Mean":
        return combined(t, operands, lambda *x: reduce(arithmetic.add, x) / len(x))
    return combined(t, operands, lambda *x: reduce(_PAIRWISE[kind], x))


@translates("Mod")
def _mod(t: Translation, x: Operand, y: Operand, *, fmod: int = 0) -> Value:
    return combined(t, [x, y], _remainder if fmod else arithmetic.floormod)


@translates("ai.onnx.ml.Scaler")
def _scaler(t: Translation, x: Operand, *, offset: Any = (0.0,), scale: Any = (1.0,)) -> Value:
    numbers = [Constant(np.array(vector)) for vector in (offset, scale)]
    return combined(t, [_cast(t, x, to=1), *numbers], lambda x, offset, scale: (x - offset) * scale)


@translates("ai.onnx.ml.ZipMap")
def _zip_map(
    t: Translation, x: Operand, *, classlabels_int64s: Any = (), classlabels_strings: Any = ()
) -> Operand:
    """It only labels the columns of probabilities."""
    return x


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
    if wanted is None or wanted.name == "float16":
        raise ValueError(f"a model does not compute in {wanted or to}")
    if wanted.name == "float32" and t.is_double:
        # A float64 model comes down to float32 only for the sake of a runtime's kernels.
        wanted = np.dtype(np.float64)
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
    return replace(x, array=x.array.astype(wanted))


@translates("Clip")
def _clip(
    t: Translation, x: Operand, low: Operand | None = None, high: Operand | None = None
) -> Value:
    if isinstance(low, Value) or isinstance(high, Value):
        x = x if low is None else combined(t, [x, low], arithmetic.maximum)
        return computed(x) if high is None else combined(t, [x, high], arithmetic.minimum)
    least = -math.inf if low is None else low.data.item()
    most = math.inf if high is None else high.data.item()
    y = computed(x).tensor
    if (least, most) == (0, 6) and y.dtype.is_floating:
        return _mapped(x, activations.relu6)
    if least > -math.inf:
        is_relu = least == 0 and y.dtype.is_floating
        y = activations.relu(y) if is_relu else arithmetic.maximum(y, t.constant(least, y.dtype))
    y = y if most == math.inf else arithmetic.minimum(y, t.constant(most, y.dtype))
    return computed(x).holding(y)


@translates("ThresholdedRelu")
def _thresholded_relu(t: Translation, x: Operand, *, alpha: float = 1.0) -> Value:
    return _mapped(x, lambda x: logic.where_v2(x > alpha, x, 0))


@translates("Celu")
def _celu(t: Translation, x: Operand, *, alpha: float = 1.0) -> Value:
    if alpha <= 0:
        raise ValueError("its alpha must be positive")
    return _mapped(x, lambda x: alpha * activations.elu(x / alpha))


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
