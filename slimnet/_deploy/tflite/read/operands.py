"""What the translation of one operator reads: its tensors, its weights and its options."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._deploy.constants import constant, unmarked_name, valid_name
from slimnet._deploy.importing.limits import Limits
from slimnet._formats.tflite import ABSENT, LiteOperator, LiteTensor, Subgraph
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import get_default_graph
from slimnet._ops import shaping

_OWN_WEIGHTS = re.compile(r"(.+)/((?:depthwise_|pointwise_)?weights|kernel)")
# TensorFlow's converter joins the names of the ops that it has fused with semicolons.
_LAYER_END = re.compile(
    r"(.+)/(?:convolution|conv2d_transpose|Conv\dD|depthwise|MatMul|BiasAdd)[\d_]*"
)
_DEFAULT_SCOPES = {"FULLY_CONNECTED": "dense", "UNIDIRECTIONAL_SEQUENCE_LSTM": "lstm"}

Value = Tensor | LiteTensor
"""What a tensor of the file stands for: a tensor of the graph, or one of the file's constants."""


def dequantized(tensor: LiteTensor) -> Array:
    """Return a constant's value, as float32 if it is stored in fewer bits."""
    value: Any = tensor.value
    if tensor.type in ("bool", "float16"):
        return value.astype(bool if tensor.type == "bool" else np.float32)  # type: ignore[no-any-return]
    if tensor.quantization is None or not tensor.is_quantized:
        return np.require(value, tensor.type, "A")
    scales, zero_points, axis = tensor.quantization
    sizes = [1] * value.ndim
    if len(scales) > 1 and 0 <= axis < value.ndim:
        sizes[axis] = value.shape[axis]
    if len(scales) != max(sizes, default=1) or len(zero_points) not in (0, len(scales)):
        raise ValueError(f"{tensor.name!r} of shape {value.shape} has {len(scales)} scales")
    offsets = np.reshape(zero_points, sizes).astype(np.float32) if zero_points else np.float32(0)
    with np.errstate(all="ignore"):
        return np.asarray((value - offsets) * np.reshape(scales, sizes).astype(np.float32))


class Constants:
    """The constants made so far. The steps of an unrolled loop share theirs."""

    def __init__(self, limits: Limits, has_trained_biases: bool) -> None:
        self.limits, self.has_trained_biases = limits, has_trained_biases
        self._made: dict[Any, Tensor] = {}
        self._names: dict[Any, str] = {}

    def array(self, tensor: LiteTensor) -> Array:
        self.limits.charge_constant(tensor.shape, tensor.name)
        return dequantized(tensor)

    def tensor(self, key: Any, name: str, make: Callable[[], Array], like: Value) -> Tensor:
        """Return the constant that `make` gave the first time, which is trained if `like` is."""
        if key not in self._made:
            value = np.asarray(make(), order="C")
            variable = unmarked_name(like.name)[1] if isinstance(like, LiteTensor) else None
            self._made[key] = constant(value, dtypes.as_dtype(value.dtype), name, variable)
        return self._made[key]

    def weights_name(self, key: Any, scope: str, leaf: str) -> str:
        """Return a name for a layer's weights, in a scope that no other layer has."""
        if key not in self._names:
            # The two halves of a separable convolution are one layer.
            is_half = leaf.endswith("wise_weights")
            self._names[key] = (
                f"{scope if is_half else get_default_graph().unique_name(scope)}/{leaf}"
            )
        return self._names[key]


class Operands:
    """One operator, with what its inputs stand for."""

    def __init__(
        self, operator: LiteOperator, subgraph: Subgraph, values: dict[int, Value], made: Constants
    ) -> None:
        self.operator, self.options = operator, operator.options
        self.outputs = [subgraph.tensors[index] for index in operator.outputs]
        self.name = valid_name(self.outputs[0].name.partition(";")[0] or operator.type.lower())
        self.values, self._subgraph, self._made = values, subgraph, made

    def has(self, slot: int) -> bool:
        """Tell whether an optional input is present."""
        return slot < len(self.operator.inputs) and self.operator.inputs[slot] != ABSENT

    def value(self, slot: int) -> Value:
        if not self.has(slot):
            raise ValueError(f"its input {slot} is missing")
        index = self.operator.inputs[slot]
        if index not in self.values:
            name = self._subgraph.tensors[index].name
            raise ValueError(f"it reads tensor {index} ({name!r}), which nothing has computed")
        return self.values[index]

    def array(self, slot: int) -> Array:
        """Return an input that must be constant."""
        value = self.value(slot)
        array = self._made.array(value) if isinstance(value, LiteTensor) else constant_value(value)
        if array is None:
            raise ValueError(f"its input {slot} must be constant")
        return array

    def numbers(self, slot: int) -> Any:
        """Return an input that holds sizes or axes."""
        array = self.array(slot)
        if array.dtype.kind != "i" or array.size > 16:
            raise ValueError(f"its input {slot} must be a few integers")
        return array.tolist()

    def shared(self, slot: int, name: str, make: Callable[[], Array]) -> Tensor:
        """Return weights that are made from several inputs, of which this is one.

        Converters merge equal constants, such as zero biases, so all of the weights must match.
        """
        key = *(id(self.value(at)) for at in range(1, 18) if self.has(at)), slot
        return self._made.tensor(key, name, make, self.value(slot if self.has(slot) else 2))

    def tensor(self, slot: int) -> Tensor:
        value = self.value(slot)
        if isinstance(value, Tensor):
            return value
        return self._made.tensor(
            id(value), f"{self.name}/constant", lambda: self.array(slot), value
        )

    def is_filler(self, slot: int) -> bool:
        """Tell a bias of zeros that stands there only because the operator demands one."""
        value = self.value(slot)
        if isinstance(value, Tensor) or np.any(value.value):
            return False
        variable = unmarked_name(value.name)[1]
        # Before training, all the biases are zero.
        return self._made.has_trained_biases if variable is None else not variable

    def tensors(self) -> list[Tensor]:
        return [self.tensor(slot) for slot in range(len(self.operator.inputs))]

    def weights_name(self, leaf: str) -> str:
        """Return a readable name for the weights, from those that the file has for the layer."""
        weights = self._subgraph.tensors[self.operator.inputs[1]]
        if variable := unmarked_name(weights.name)[1]:
            return variable
        parts = f"{self.outputs[0].name:.2000};{weights.name:.2000}".split(";")
        scope = _DEFAULT_SCOPES.get(self.operator.type, "conv")
        if own := _OWN_WEIGHTS.fullmatch(unmarked_name(weights.name)[0][:200]):
            scope, leaf = own.groups()
        elif found := next(filter(None, map(_LAYER_END.fullmatch, parts)), None):
            scope = found[1]
        return self._made.weights_name(id(weights), valid_name(scope), leaf)

    def weights(self, order: tuple[int, ...], sizes: tuple[int, ...] | None = None) -> Tensor:
        """Return input 1 with its axes in this order, and then in this shape."""
        value = self.value(1)
        if len(value.shape) != len(order):
            raise ValueError(f"its weights have shape {value.shape}")
        sizes = sizes or tuple(value.shape[axis] or 0 for axis in order)
        if isinstance(value, Tensor):
            return shaping.reshape(shaping.transpose(value, order), sizes)
        return self._made.tensor(
            (id(value), order, sizes),
            self.weights_name("weights"),
            lambda: self.array(1).transpose(order).reshape(sizes),
            value,
        )
