"""The table of translations, and what each of them works with."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from slimnet._base.dtypes import Array, DType
from slimnet._base.shapes import TensorShape
from slimnet._deploy.onnx.read.naming import scope_of
from slimnet._deploy.onnx.read.values import OPEN_BATCH, Constant, Operand, Value
from slimnet._formats.onnx_file import Node
from slimnet._graph.operation import Tensor
from slimnet._ops import shaping, sources, state

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

TRANSLATIONS: dict[str, Callable[..., Any]] = {}
"""For each type of node, a function of a `Translation`, the inputs and the attributes.

The attributes are its keyword parameters, so one that it does not know is refused. It returns
the output, or a list of the leading outputs.
"""


def translates(*types: str) -> Callable[[Function], Function]:
    """Enter a function in `TRANSLATIONS`."""

    def register(function: Function) -> Function:
        TRANSLATIONS.update(dict.fromkeys(types, function))
        return function

    return register


def computed(operand: Operand | None) -> Value:
    """Return an input that must depend on the model's input."""
    if not isinstance(operand, Value):
        raise ValueError("its data must depend on the model's input")
    return operand


def stored(operand: Operand | None) -> Constant:
    """Return an input that must not depend on the model's input."""
    if not isinstance(operand, Constant):
        raise ValueError("its weights and settings must be constant")
    return operand


def amounts(operand: Any) -> list[int]:
    """Return `integers` that become part of an op, so that none may be the batch size."""
    numbers = integers(operand)
    counts = isinstance(operand, Constant) and operand.counts_examples
    if counts and any(number and number % OPEN_BATCH == 0 for number in numbers):
        raise ValueError("it uses the batch size as a number")
    return numbers


def integers(operand: Any) -> list[int]:
    """Return a short list that is given as an attribute or as a constant input."""
    array = stored(operand).array if isinstance(operand, Operand) else np.array(operand, np.int64)
    if array.dtype.kind not in "iu" or array.size > 1 << 16:
        raise ValueError(f"expected a list of integers, not {array.dtype} of shape {array.shape}")
    return list(array.ravel().tolist())


class Translation:
    """The state of one import.

    Attributes
    ----------
    node : Node
    inputs : tuple
        The node in hand, and what stands for its inputs.
    known : ChainMap
        What stands for each of the file's tensors so far, by name, the innermost block first.
    n_examples : int
        The batch size at which the file is followed.
    values : dict
        The value of each variable so far.
    n_unrolled : int
        About how many nodes of loops and branches have been translated.
    """

    node: Node
    inputs: tuple[Any, ...]

    def __init__(self, opset: int, examples: Value, allowance: int) -> None:
        self.opset, self.dtype, self.n_examples = opset, examples.tensor.dtype, examples.n_rows
        self._examples = examples
        self.values: dict[str, Array] = {}
        self.trainable: set[str] = set()
        self.known: ChainMap[str, Operand] = ChainMap()
        self.n_unrolled = 0
        self._allowance = allowance
        self._made: dict[Hashable, Any] = {}
        self._scopes: dict[Hashable, str] = {}
        self._uses: Counter[str] = Counter()
        self._variables: dict[str, tuple[Tensor, Array]] = {}

    @property
    def is_in_block(self) -> bool:
        """Whether the node in hand is part of a loop or a branch."""
        return len(self.known.maps) > 1

    def reserve(self, n_elements: int) -> None:
        """Count elements that are about to be made against what the file's size justifies."""
        self._allowance -= n_elements
        if self._allowance < 0:
            raise ValueError("it computes far more constants than the size of the file justifies")

    def once(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """Return what `make` gave the first time for this key. So the steps of a loop share."""
        if key not in self._made:
            self._made[key] = make()
        result: Result = self._made[key]
        return result

    def scope(self, weights: Constant, shares: bool = True) -> str:
        """Return the scope of the layer in hand. Like nodes on the same weights have the same."""
        node = self.node
        stored = [x for x in self.inputs[1:] if isinstance(x, Constant)]
        key = (node.type, *stored) if shares else id(node)
        if key not in self._scopes:
            base = scope = scope_of(node, weights.source)
            while self._uses[scope]:
                scope = f"{base}_{self._uses[base]}"
                self._uses[base] += 1
            self._uses[scope] += 1
            self._scopes[key] = scope
        return self._scopes[key]

    def variable(self, name: str, array: Array, trainable: bool = True) -> Tensor:
        """Return a variable. One that has this name and this value already is shared."""
        known, given = self._variables.get(name, (None, None))
        if known is not None and given is array:
            return known
        self.reserve(array.size)
        value = np.array(array, self.dtype.numpy, order="C")
        if known is not None and np.array_equal(self.values[known.op.name], value):
            return known
        tensor = self.own_variable(name, value, trainable)
        self._variables.setdefault(name, (tensor, array))
        return tensor

    def own_variable(self, name: str, value: Array, trainable: bool = True) -> Tensor:
        """Return a new variable, under the first free name."""
        if not np.isfinite(value).all():
            raise ValueError("its weights hold NaN or infinity")
        shape = TensorShape(value.shape)
        tensor = state.VariableV2.apply(name=name, dtype=self.dtype, shape=shape)
        self.values[tensor.op.name] = np.asarray(value, self.dtype.numpy, order="C")
        if trainable:
            self.trainable.add(tensor.op.name)
        return tensor

    def constant(self, array: Any, dtype: DType | None = None) -> Tensor:
        """Return a constant; by default, of the model's type."""
        self.reserve(np.size(array))
        return sources.constant(np.asarray(array, (dtype or self.dtype).numpy))

    def as_value(self, x: Operand) -> Value:
        """Let a constant with equal rows, such as a first state, stand for the examples."""
        if isinstance(x, Value):
            return x
        if x.shape[:1] != (self.n_examples,):
            raise ValueError("its data must depend on the model's input")
        row = x.for_one_example(0, self.n_examples)
        tensor = self.for_each_example(row, 0, self._examples.rows)
        return Value(tensor, tuple(range(len(x.shape))), 0, self.n_examples)

    def for_each_example(self, array: Array, axis: int, rows: Tensor) -> Tensor:
        """Repeat a constant so many times along an axis on which it has size 1."""
        sizes = [rows if at == axis else size for at, size in enumerate(array.shape)]
        if not array.any():
            return sources.zeros(sizes, self.dtype)
        return shaping.broadcast_to(self.constant(array), sizes)
