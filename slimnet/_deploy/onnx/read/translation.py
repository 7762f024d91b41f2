"""The table of translations, and what each of them works with."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array, DType
from slimnet._deploy.constants import FIXED, constant, is_uniform, unmarked_name
from slimnet._deploy.naming import numbered
from slimnet._deploy.onnx.read.naming import own_name, scope_of
from slimnet._deploy.onnx.read.values import (
    NO_AXIS,
    OPEN_BATCH,
    BatchSizeError,
    Constant,
    ConstantDataError,
    MixesExamplesError,
    Operand,
    Value,
)
from slimnet._deploy.open_sizes import OpenSizeError, SizeTracker
from slimnet._formats.onnx_file import Node
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Tensor
from slimnet._ops import joining, shaping, sources
from slimnet._ops.fake_quant import Stored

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
        raise ConstantDataError
    return operand


def stored(operand: Operand | None) -> Constant:
    """Return an input that must not depend on the model's input."""
    if isinstance(operand, Value) and operand.tracker and not operand.has_examples:
        raise OpenSizeError("its weights and settings must be constant")
    if not isinstance(operand, Constant):
        raise ValueError("its weights and settings must be constant")
    return operand


def integers(operand: Any) -> list[int]:
    """Return a short list that is given as an attribute or as a constant input."""
    if isinstance(operand, Operand) and stored(operand).open is not None:
        raise OpenSizeError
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
    examples : Value
        The first input that has an axis for them.
    tracker : SizeTracker
    is_double : bool
        Whether all the floats at the file's ends are float64.
    n_examples : int
        The batch size at which the file is followed.
    n_unrolled : int
        About how many nodes of loops and branches have been translated.
    scales : dict of Stored
        Those of the constants that the file holds as bytes.
    steps : dict
        The values that stand for indices with the examples' numbers in them; see `numbering`.
    """

    node: Node
    inputs: tuple[Any, ...]

    def __init__(self, opset: int, examples: Value, is_double: bool, allowance: int) -> None:
        self.opset, self.n_examples = opset, examples.n_rows
        self.examples, self.is_double = examples, is_double
        self.tracker = examples.tracker or SizeTracker(())
        self.known: ChainMap[str, Operand] = ChainMap()
        self.n_unrolled = 0
        self.scales: dict[Hashable, Stored] = {}
        self.steps: dict[Hashable, Any] = {}
        self._allowance = allowance
        self._made: dict[Hashable, Any] = {}
        self._scopes: dict[Hashable, str] = {}
        self._uses: Counter[str] = Counter()
        self._weights: dict[Hashable, list[tuple[Array, Tensor]]] = {}

    @property
    def dtype(self) -> DType:
        """The type of the floats in the node in hand. A float64 model has no others."""
        given = [x.tensor.dtype.numpy for x in self.inputs if isinstance(x, Value)]
        given += [x.array.dtype for x in self.inputs if isinstance(x, Constant)]
        is_double = next((dtype == np.float64 for dtype in given if dtype.kind == "f"), False)
        return dtypes.float64 if is_double or self.is_double else dtypes.float32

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
            base = scope_of(node, unmarked_name(weights.source)[0])
            self._scopes[key] = numbered(base, self._uses)
        return self._scopes[key]

    def weights(self, name: str, array: Array, like: Constant | None, part: str = "") -> Tensor:
        """Return numbers that may be weights, made from stored ones, or from a `part` of those.

        Nodes that make the same of the same weights share the result.
        """
        if array.dtype.kind != "f":
            return self.constant(array)
        variable = None if like is None else like.variable and (name if part else like.variable)
        # Exporters merge what is equal only because it has not been trained.
        is_merged = variable is None and is_uniform(array)
        key = like and (like.source or like), part, array.shape, name if is_merged else self.dtype
        for given, tensor in self._weights.setdefault(key, []):
            if given is array or np.array_equal(given, array):
                return tensor
        self.reserve(array.size)
        if not np.isfinite(array).all():
            raise ValueError("its weights hold NaN or infinity")
        tensor = constant(array, self.dtype, name, variable)
        self._weights[key].append((array, tensor))
        return tensor

    def weights_if_stored(self, x: Constant, array: Array, name: str = "") -> Tensor:
        """Return an array that is made from `x`: as `weights`, unless it is a mask or computed."""
        if x.source and np.isfinite(array).all():
            return self.weights(name or own_name(x.source), array, x)
        return self.constant(array)

    def constant(self, array: Any, dtype: DType | None = None) -> Tensor:
        """Return a constant that is no weight. Floats are by default of the node's type."""
        self.reserve(np.size(array))
        own = np.asarray(array).dtype
        dtype = dtype or (self.dtype if own.kind == "f" else dtypes.as_dtype(own))
        return constant(array, dtype, "Const", FIXED)

    def as_value(self, x: Operand) -> Value:
        """Let a constant with equal rows, such as a first state, stand for the examples."""
        if isinstance(x, Value):
            return x
        if self.n_examples not in (x.shape if x.repeats else x.shape[:1]):
            raise ConstantDataError
        axis = x.shape.index(self.n_examples)
        row = x.holding(x.for_one_example(axis, self.n_examples))
        return self.value(self.for_each_example(row, axis, self.examples.rows), axis)

    def beside(self, x: Operand, like: Value) -> Operand:
        """Make a value of a constant that differs among the rows that an example has in `like`.

        Those rows are its heads, say, or its windows. Any other operand is left as it is.
        """
        axis = like.batch - like.rank + len(x.shape)
        if isinstance(x, Value) or not like.has_examples or axis < 0:
            return x
        if not x.shape[axis] == like.n_rows != self.n_examples:
            return x
        if np.all(x.data == x.data.take([0], axis)):
            return x
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        apart = x.holding(x.data.reshape(*before, like.outer, self.n_examples, -1, *after))
        one = x.holding(apart.for_one_example(axis + 1, self.n_examples))
        tensor = self.for_each_example(one, axis + 1, self.examples.rows)
        tensor = shaping.reshape(tensor, [*before, -1, *after])
        rows = Value(
            tensor, tuple(range(len(x.shape))), axis, like.n_rows, like.tracker, like.outer
        )
        return rows.of_rank(like.rank)

    def value(self, tensor: Tensor, batch: int) -> Value:
        """Return the value of a tensor in the file's layout, with just the examples on an axis."""
        n_rows = 1 if batch == NO_AXIS else self.n_examples
        return Value(
            tensor, tuple(range(len(ranked(tensor)))), batch, n_rows, self.examples.tracker
        )

    def for_all(self, tensor: Tensor) -> Value:
        """Return the value of a tensor that is the same for all the examples."""
        return self.value(tensor, NO_AXIS)

    def in_graph(self, x: Operand) -> Value:
        """Return a value for any operand, as it must be to take part in what depends on sizes."""
        if isinstance(x, Value) or (x.repeats and x.open is None):
            return self.as_value(x)
        if x.open is None:
            return self.for_all(self.weights_if_stored(x, x.data))
        numbers, tensors = replace(x, open=None).data, x.open
        if x.repeats:
            numbers = replace(x, open=None).for_one_example(0, self.n_examples)
            tensors = tensors[:1]
            if np.any(x.open != tensors):
                raise MixesExamplesError
        self.reserve(1000 * numbers.size)
        pairs = zip(numbers.flat, tensors.flat, strict=True)
        entries = [self.constant(number) if entry is None else entry for number, entry in pairs]
        tensor = shaping.reshape(joining.stack(entries), numbers.shape) if x.shape else entries[0]
        if not x.repeats:
            return self.for_all(tensor)
        return self.value(shaping.broadcast_to(tensor, [self.examples.rows, *x.shape[1:]]), 0)

    def sizes(self, operand: Any) -> list[Any]:
        """Return `integers`, of which some may be an `OpenSize`."""
        if getattr(operand, "open", None) is None:
            return integers(operand)
        numbers = integers(replace(operand, open=None))
        counted = np.broadcast_to(operand.counted, operand.shape)
        sizes = []
        for number, tensor, counts in zip(numbers, operand.open.flat, counted.flat, strict=True):
            if counts and number % OPEN_BATCH:
                raise BatchSizeError
            sizes.append(number if tensor is None else self.tracker.number(tensor))
        return sizes

    def amounts(self, operand: Any) -> list[Any]:
        """Return `sizes` that become part of an op, so that none may be the batch size."""
        if isinstance(operand, Constant) and operand.counts_examples:
            raise BatchSizeError
        return self.sizes(operand)

    def for_each_example(self, row: Constant, axis: int, rows: Tensor) -> Tensor:
        """Repeat a constant so many times along an axis on which it has size 1."""
        array = row.array
        sizes = [rows if at == axis else size for at, size in enumerate(array.shape)]
        if not array.any() and not row.variable:
            return sources.zeros(sizes, self.dtype if array.dtype.kind == "f" else array.dtype)
        return shaping.broadcast_to(self.weights_if_stored(row, array), sizes)
