"""Computes the nodes whose inputs are all constant: shape arithmetic, and reordering of weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._base.limits import MAX_RANK
from slimnet._deploy.onnx.read.translation import Translation, integers
from slimnet._deploy.onnx.read.values import OPEN_BATCH, Constant, MixesExamplesError, check_sizes
from slimnet._deploy.open_sizes import OpenSize, Size, is_open, quotient
from slimnet._formats.onnx_messages import ELEMENT_TYPES


def _what_is_left(total: Size, others: Size) -> Size:
    """Divide sizes of which some are open. The stand-in for the batch stays out of the graph."""
    if (exact := quotient(total, others)) is not None:
        return exact
    if isinstance(total, OpenSize) and isinstance(others, OpenSize):
        # One length is often read from several tensors, such as the tokens and their embeddings.
        are_axes = total.is_positive and others.is_positive
        if (
            are_axes
            and len(total.symbols) == len(others.symbols)
            and not total.factor % others.factor
        ):
            return total.factor // others.factor
    share, other_share = quotient(total, OPEN_BATCH), quotient(others, OPEN_BATCH)
    if share and other_share:
        return share // other_share
    return share // others * OPEN_BATCH if share else total // others


def new_shape(old: Sequence[Any], asked: Sequence[Any], allowzero: int) -> list[Any]:
    """Return the shape that a Reshape gives."""
    sizes = [size if size or allowzero else old[axis] for axis, size in enumerate(asked)]
    if is_open([*old, *sizes]):
        others = [size for size in sizes if size != -1]
        check_sizes([size for size in others if not quotient(size, OPEN_BATCH)])
        if len(sizes) > min(MAX_RANK, len(others) + 1):
            raise ValueError(f"the shape {list(old)} cannot become {list(asked)[:33]}")
        if -1 in sizes:
            sizes[sizes.index(-1)] = _what_is_left(math.prod(old), math.prod(others))
        return sizes
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = math.prod(old) // -math.prod(sizes)
    if len(sizes) > MAX_RANK or min(sizes, default=0) < 0 or math.prod(sizes) != math.prod(old):
        raise ValueError(f"the shape {list(old)} cannot become {list(asked)[:33]}")
    return sizes


def slices(
    rank: int, starts: Any, ends: Any, axes: Any, steps: Any, read: Any = integers
) -> dict[int, slice]:
    """Return what a Slice takes along each axis that it names."""
    starts = read(starts)
    axes = range(len(starts)) if axes is None else integers(axes)
    steps = [1] * len(starts) if steps is None else integers(steps)
    bounds = zip(axes, starts, read(ends), steps, strict=True)
    return {shapes.positive_axis(axis, rank): slice(*rest) for axis, *rest in bounds}


def clamped(part: slice, size: int) -> slice:
    """Return a slice with its start as ONNX reads it, which is never before the first element."""
    return slice(max(part.start, -size), part.stop, part.step)


def part_sizes(total: int, given: Any, n_parts: int) -> list[int]:
    """Return the sizes of the outputs of a Split."""
    most = -(-total // n_parts)
    equal = [*[most] * (n_parts - 1), total - most * (n_parts - 1)]
    sizes = equal if given is None else integers(given)
    if len(sizes) != n_parts or sum(sizes) != total or min(sizes) < 0:
        raise ValueError(f"a size of {total} cannot be split into {sizes}")
    return sizes


def either(given: Any, attribute: Any) -> Any:
    """Return a setting that is an input in newer opsets, and an attribute in older ones."""
    return attribute if given is None else given


def _constant(t: Translation, **attrs: Any) -> Array:
    ((name, value),) = attrs.items()
    kinds = {"value": None, "value_int": np.int64, "value_float": np.float32}
    if value is None or name.removesuffix("s") not in kinds:
        raise ValueError(f"the attribute {name!r} is not supported")
    return np.asarray(value, kinds[name.removesuffix("s")])


def _repeated(t: Translation, x: Array, shape: Array) -> Array:
    sizes = np.broadcast_shapes(x.shape, tuple(integers(shape)))
    t.reserve(math.prod(sizes))
    return np.broadcast_to(x, sizes)


def _fill(t: Translation, shape: Array, *, value: Array | None = None) -> Array:
    return _repeated(t, np.zeros((), "float32") if value is None else value.reshape(()), shape)


def _slice(
    t: Translation, x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Array:
    parts = slices(x.ndim, starts, ends, axes, steps)
    return x[
        tuple(clamped(parts[a], n) if a in parts else slice(None) for a, n in enumerate(x.shape))
    ]


def _split(
    t: Translation,
    x: Array,
    sizes: Any = None,
    *,
    axis: int = 0,
    split: Any = None,
    num_outputs: int = 0,
) -> list[Array]:
    lengths = part_sizes(x.shape[axis], either(sizes, split), len(t.node.outputs))
    return list(np.split(x, np.cumsum(lengths)[:-1], axis))


def _gather(t: Translation, x: Array, indices: Array, *, axis: int = 0) -> Array:
    t.reserve(x.size // max(x.shape[axis], 1) * indices.size)
    return x.take(indices, axis)


def _elements(indices: Array, axis: int) -> tuple[Array, ...]:
    """Return the coordinates of the elements that indices along one axis lead to."""
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return tuple(coordinates)


def _gather_elements(t: Translation, x: Array, indices: Array, *, axis: int = 0) -> Array:
    t.reserve(indices.size)
    picked: Array = x[_elements(indices, axis)]
    return picked


def _gather_points(t: Translation, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    t.reserve(math.prod(indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :]))
    examples = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    picked: Array = x[(*examples, *np.moveaxis(indices, -1, 0))]
    return picked


def _scattered(t: Translation, x: Array, places: Any, updates: Array, reduction: str) -> Array:
    if reduction != "none":
        raise ValueError(f"the reduction {reduction!r} is not supported")
    t.reserve(x.size + updates.size)
    result = x.copy()
    result[tuple(places)] = updates
    return result


def _scatter_elements(
    t: Translation, x: Array, indices: Array, updates: Array, *, axis: int = 0,
    reduction: str = "none",
) -> Array:  # fmt: skip
    return _scattered(t, x, _elements(indices, axis), updates, reduction)


def _scatter_points(
    t: Translation, x: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Array:
    return _scattered(t, x, np.moveaxis(indices, -1, 0), updates, reduction)


def _concat(t: Translation, *parts: Array, axis: int) -> Array:
    t.reserve(sum(part.size for part in parts))
    return np.concatenate(parts, axis)


def _range(t: Translation, start: Array, limit: Array, delta: Array) -> Array:
    t.reserve(max(math.ceil((limit.item() - start.item()) / delta.item()), 0))
    return np.asarray(np.arange(start.item(), limit.item(), delta.item()), start.dtype)


def _tile(t: Translation, x: Array, repeats: Array) -> Array:
    t.reserve(x.size * abs(math.prod(integers(repeats))))
    return np.tile(x, integers(repeats))


def _squeeze(t: Translation, x: Array, given: Any = None, *, axes: Any = None) -> Array:
    axes = either(given, axes)
    return x.squeeze(None if axes is None else tuple(integers(axes)))


def _reduction(
    function: np.ufunc,
    t: Translation,
    x: Array,
    given: Any = None,
    *,
    axes: Any = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    chosen = tuple(integers(either(given, axes or ())))
    t.reserve(x.size)
    along = chosen or (() if noop_with_empty_axes else None)
    return function.reduce(x, along, x.dtype, keepdims=bool(keepdims))


def _mean(t: Translation, x: Array, *rest: Any, **how: Any) -> Any:
    total = _reduction(np.add, t, x, *rest, **how)
    return (total * np.size(total) / x.size).astype(x.dtype)


def _check_along(t: Translation, *axes: int) -> None:
    """Refuse an op that keeps the shape of a constant, but runs along its examples."""
    x = t.inputs[0]
    t.reserve(x.array.size)
    if x.repeats and any(x.shape[axis] % OPEN_BATCH == 0 for axis in axes):
        raise MixesExamplesError


def _cumsum(t: Translation, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Any:
    _check_along(t, along := axis.item())
    flipped = (along,) if reverse else ()
    total = np.flip(np.flip(x, flipped).cumsum(along, x.dtype), flipped)
    return total - x if exclusive else total


def _softmax(t: Translation, x: Array, *, axis: int | None = None) -> Any:
    first = shapes.positive_axis(either(axis, -1 if t.opset >= 13 else 1), x.ndim)
    axes = tuple(range(first, first + 1 if t.opset >= 13 else x.ndim))
    _check_along(t, *axes)
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def _standardized(
    t: Translation, x: Array, scale: Array, offset: Array, mean: Array, variance: Array, *,
    epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0,
) -> Any:  # fmt: skip
    """PyTorch standardizes filters with a batch norm in training mode."""
    others = (0, *range(2, x.ndim))
    _check_along(t, 1, *others * bool(training_mode))
    if training_mode:
        mean, variance = x.mean(others, np.float64), x.var(others, np.float64)
    gain = scale / np.sqrt(variance + epsilon)
    return np.moveaxis((np.moveaxis(x, 1, -1) - mean) * gain + offset, -1, 1).astype(x.dtype)


def _triangle(t: Translation, x: Array, k: Any = None, *, upper: int = 1) -> Array:
    _check_along(t, -2, -1)
    return (np.triu if upper else np.tril)(x, 0 if k is None else k.item())


def _clip(t: Translation, x: Array, low: Any = None, high: Any = None) -> Any:
    t.reserve(x.size)
    x = x if low is None else np.maximum(x, low.item())
    return x if high is None else np.minimum(x, high.item())


def _cast(t: Translation, x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    if to not in ELEMENT_TYPES:
        raise ValueError(f"the element type {to} is not supported")
    return x.astype(ELEMENT_TYPES[to])


def _divide(x: Array, y: Array) -> Any:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _broadcasting(function: Callable[..., Any], n_inputs: int | None = 2) -> Callable[..., Any]:
    def fold(t: Translation, *arrays: Array, **attrs: Any) -> Any:
        t.reserve(math.prod(np.broadcast_shapes(*(array.shape for array in arrays))))
        if n_inputs is None:
            return reduce(lambda x, y: function(x, y, **attrs), arrays)
        if len(arrays) != n_inputs:
            raise ValueError(f"it takes {n_inputs} inputs, not {len(arrays)}")
        return function(*arrays, **attrs)

    return fold


_UNARY: dict[str, Callable[..., Any]] = {
    "Neg": np.negative, "Abs": np.abs, "Sqrt": np.sqrt, "Floor": np.floor, "Ceil": np.ceil,
    "Exp": np.exp, "Log": np.log, "Sin": np.sin, "Cos": np.cos, "Reciprocal": np.reciprocal,
    "Not": np.logical_not, "Tanh": np.tanh, "Sign": np.sign, "Round": np.rint,
    "Relu": lambda x: np.maximum(x, 0), "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
}  # fmt: skip
_BINARY: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Equal": np.equal,
    "Less": np.less, "Greater": np.greater, "And": np.logical_and, "Or": np.logical_or,
    "LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal,
    "Pow": lambda x, y: np.power(x, y, dtype=np.float64).astype(x.dtype),
    "Mod": lambda x, y, fmod=0: np.fmod(x, y) if fmod else np.mod(x, y),
}  # fmt: skip
FOLDS: dict[str, Callable[..., Any]] = {
    "Constant": _constant,
    "ConstantOfShape": _fill,
    "Expand": _repeated,
    "Identity": lambda t, x: x,
    "Cast": _cast,
    "Reshape": lambda t, x, s, allowzero=0: x.reshape(new_shape(x.shape, integers(s), allowzero)),
    "Transpose": lambda t, x, perm=None: x.transpose(perm),
    "Squeeze": _squeeze,
    "Unsqueeze": lambda t, x, a=None, axes=None: np.expand_dims(x, integers(either(a, axes))),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_points,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_points,
    "Concat": _concat,
    "Range": _range,
    "Tile": _tile,
    "ReduceProd": partial(_reduction, np.multiply),
    "ReduceSum": partial(_reduction, np.add),
    "ReduceMax": partial(_reduction, np.maximum),
    "ReduceMin": partial(_reduction, np.minimum),
    "ReduceMean": _mean,
    "ReduceL2": lambda t, x, *rest, **how: np.sqrt(_reduction(np.add, t, x * x, *rest, **how)),
    "Flatten": lambda t, x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "CumSum": _cumsum,
    "Softmax": _softmax,
    "BatchNormalization": _standardized,
    "Trilu": _triangle,
    "Clip": _clip,
    "Where": _broadcasting(np.where, 3),
    "Min": _broadcasting(np.minimum, None),
    "Max": _broadcasting(np.maximum, None),
    **{name: _broadcasting(function, 1) for name, function in _UNARY.items()},
    **{name: _broadcasting(function) for name, function in _BINARY.items()},
}
"""For each type of node, a function like those of `TRANSLATIONS`, on arrays."""

ELEMENTWISE = {*_UNARY, *_BINARY, "Cast", "Max", "Min", "Where"}
# Of the others that compute nothing, these take only a shape from their last input,
_SIZED = ("ConstantOfShape", "Expand", "Reshape", "Tile")
# these keep all the elements,
KEEPING = ("Flatten", "Identity", "Squeeze", "Transpose", "Unsqueeze")
# and these pick or join some.
MOVING = ("Concat", "Gather", "GatherElements", "GatherND", "Slice", "Split")


def _batch_sizes(array: Array) -> list[int]:
    return [size for size in array.shape if size and size % OPEN_BATCH == 0]


def _counted(t: Translation, results: Sequence[Array]) -> Sequence[Any]:
    """Return for each result of the node in hand which values depend on an open batch size."""
    kind, given = t.node.type, [x for x in t.inputs if x is not None]
    masks = [np.broadcast_to(x.counted, x.shape) for x in given]
    n_data = len(given) if kind == "Concat" else int(kind != "ConstantOfShape")
    if kind in _SIZED and np.any(given[-1].array[masks[-1]] % OPEN_BATCH):
        # A size such as the batch size plus one would pass for a fixed one.
        return [True]
    if kind in ELEMENTWISE:
        return [reduce(np.logical_or, masks)]
    if kind not in (*_SIZED, *KEEPING):
        # What works along the examples sees how many there are.
        for x in (x for x in given if x.repeats):
            if any(_batch_sizes(y) != _batch_sizes(x.array) for y in results):
                return [True] * len(results)
    if kind not in (*MOVING, *KEEPING, *_SIZED) or (
        kind in MOVING and any(m.any() for m in masks[n_data:])
    ):
        return [any(m.any() for m in masks)] * len(results)
    if not any(m.any() for m in masks[:n_data]):
        return [False] * len(results)
    moved = FOLDS[kind](
        t, *masks[:n_data], *(x and x.array for x in t.inputs[n_data:]), **t.node.attrs
    )
    return moved if isinstance(moved, list) else [moved]


def folded(t: Translation) -> list[Constant]:
    """Compute the node in hand."""
    kind, given = t.node.type, [x for x in t.inputs if x is not None]
    with np.errstate(all="ignore"):
        result = FOLDS[kind](t, *(x and x.array for x in t.inputs), **t.node.attrs)
    results = list(map(np.asarray, result if isinstance(result, list) else [result]))
    for array in results:
        if not any(np.may_share_memory(array, x.array) for x in given):
            t.reserve(array.size * (kind in ("Cast", "Reshape", "Flatten")))
    read = given[:-1] if kind in _SIZED else given
    stored = [x for x in read if x.source and x.array.dtype.kind == "f"]
    like = max(stored, key=lambda x: (bool(x.variable), x.array.size), default=Constant(results[0]))
    sizes = given[-1:] if kind in _SIZED else given if kind == "Range" else []
    repeats = any(x.repeats for x in given) or any(x.counts_examples for x in sizes)
    n_rows = t.n_examples if kind == "Expand" else 1
    if kind == "Expand" and results[0].size > like.array.size * n_rows and not like.variable:
        # Weights are repeated for each example, and along no other axis.
        like = Constant(results[0])
    is_counted = any(x.repeats or x.counts_examples for x in given)
    counted = _counted(t, results) if is_counted else [False] * len(results)
    return [
        Constant(array, like.source, like.variable, mask, repeats)
        for array, mask in zip(results, counted, strict=True)
    ]
