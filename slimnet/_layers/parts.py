"""The steps that layers are made of: open a scope, make weights, and finish the output."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from slimnet._graph.graph import GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._layers import utils
from slimnet._layers.variables import model_variable
from slimnet._ops import arithmetic, shaping
from slimnet._ops.matmul import matmul
from slimnet._variables import initializers
from slimnet._variables.partitioned import parts_of
from slimnet._variables.scope import get_variable_scope, variable_scope
from slimnet._variables.variable import listed

Activation = Callable[[Tensor], Tensor] | None
Normalizer = Callable[..., Tensor] | None

XAVIER = initializers.xavier_initializer()
ZEROS = initializers.Zeros()
ONES = initializers.Ones()


def check_data_format(data_format: str | None) -> None:
    """Raise ValueError unless the channels come last."""
    if data_format in ("NCW", "NCHW", "NCDHW"):
        raise ValueError(
            f"the data format {data_format} is not supported; transpose so that channels come last"
        )
    if data_format not in (None, "NWC", "NHWC", "NDHWC"):
        raise ValueError(f"Invalid data_format: {data_format!r}; it has to be NHWC")


def spatial_rank(x: Tensor, name: str, expected: int | None = None) -> int:
    """Return how many axes lie between the batch and the channels, which must be 1 or 2."""
    rank = x.shape.rank
    if expected is not None and rank != expected + 2:
        raise ValueError(f"{name} expects input with rank {expected + 2}, got {rank}")
    if rank not in (3, 4):
        reason = "3-D layers are not supported: " if rank == 5 else ""
        raise ValueError(f"{name}: {reason}the input must have rank 3 or 4, not {rank}")
    return rank - 2


def size_along(x: Tensor, axis: int) -> Any:
    """Return a size as a number if it is known, and as a tensor otherwise."""
    size = x.shape[axis]
    return shaping.shape(x)[axis] if size is None else int(size)


def times_weights(x: Tensor, weights: Any) -> Tensor:
    """Multiply the last axis by a matrix."""
    if x.shape.rank == 2:
        return matmul(x, weights)
    (depth, width), rank = weights.shape.as_list(), len(x.shape)
    leading = [size_along(x, axis) for axis in range(rank - 1)]
    return shaping.reshape(matmul(shaping.reshape(x, [-1, depth]), weights), [*leading, width])


def window_padding(padding: str) -> str:
    """Return ``"SAME"`` or ``"VALID"``, given either in any case."""
    if not isinstance(padding, str) or padding.upper() not in ("SAME", "VALID"):
        raise ValueError(f"padding must be 'SAME' or 'VALID', not {padding!r}")
    return padding.upper()


@dataclass
class Layer:
    """A layer that is being built, within its variable scope."""

    name: str
    x: Tensor
    trainable: bool
    variables_collections: Any
    outputs_collections: Any

    def n_inputs(self) -> int:
        """Return the number of the input's channels."""
        sizes = self.x.sizes
        if sizes is None:
            problem = "has undefined rank"
        elif len(sizes) < 2:
            problem = "must have a rank of at least 2"
        elif sizes[-1] is None:
            problem = "has an undefined number of channels"
        else:
            return sizes[-1]
        raise ValueError(f"{self.name}: the input {self.x!r} {problem}")

    def width(self, value: Any, what: str = "num_outputs") -> int:
        """Check a number of channels."""
        if not hasattr(value, "__index__") or operator.index(value) < 1:
            raise ValueError(f"{self.name}: {what} must be a positive integer, not {value!r}")
        return int(operator.index(value))

    def variable(
        self,
        name: str,
        shape: Sequence[Any],
        initializer: Any,
        regularizer: Any = None,
        trainable: bool = True,
    ) -> Any:
        """Create or share one of the layer's variables."""
        kind = "weights" if name.endswith("_weights") else name
        keys = utils.get_variable_collections(self.variables_collections, kind)
        # An initializer that is a value brings its own shape.
        is_value = initializer is not None and not callable(initializer)
        variable = model_variable(
            name, None if is_value else shape, self.x.dtype, initializer, regularizer,
            trainable and self.trainable, keys,
        )  # fmt: skip
        if variable.shape != shape:
            raise ValueError(f"{variable.name} must have the shape {shape}, not {variable.shape}")
        if keys and get_variable_scope().reuse:
            _add_to_collections(variable, listed(keys))
        return variable

    def shifted(
        self,
        y: Tensor,
        normalizer_fn: Normalizer,
        normalizer_params: dict[str, Any] | None,
        initializer: Any,
        regularizer: Any,
    ) -> Tensor:
        """Apply the normalizer, or else add biases if they have an initializer."""
        if normalizer_fn is not None:
            return normalizer_fn(y, **(normalizer_params or {}))
        if initializer is None:
            return y
        biases = self.variable("biases", [y.shape[-1]], initializer, regularizer)
        return arithmetic.bias_add(y, biases)

    def output(self, y: Tensor, activation_fn: Activation = None) -> Tensor:
        """Apply the activation, and record the result under the layer's name."""
        y = y if activation_fn is None else activation_fn(y)
        return utils.collect_named_outputs(self.outputs_collections, self.name, y)


def _add_to_collections(variable: Any, keys: Sequence[str]) -> None:
    for part in parts_of(variable):
        missing = [key for key in keys if part not in part.graph.get_collection_ref(key)]
        part.graph.add_to_collections(missing, part)


def _as_model_variable(
    getter: Callable[..., Any], *args: Any, collections: Any = None, **kwargs: Any
) -> Any:
    keys = [*listed(collections), GraphKeys.GLOBAL_VARIABLES, GraphKeys.MODEL_VARIABLES]
    return getter(*args, collections=keys, **kwargs)


@contextmanager
def open_layer(
    inputs: Any,
    scope: Any,
    default_name: str,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    adopts: bool = True,
) -> Iterator[Layer]:
    """Enter a layer's variable scope.

    If it `adopts`, variables that its activation or its normalizer make count as the model's.
    """
    getter = _as_model_variable if adopts else None
    with variable_scope(scope, default_name, [inputs], custom_getter=getter, reuse=reuse) as opened:
        x = convert_to_tensor(inputs)
        yield Layer(opened.name, x, trainable, variables_collections, outputs_collections)
