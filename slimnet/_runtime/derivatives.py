"""Derivatives of Python functions of arrays, compiled as `function` compiles the functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from slimnet._base import nest, shapes
from slimnet._graph.autodiff import gradients
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import graph_of
from slimnet._ops import joining, logic, shaping, slicing, sources
from slimnet._ops.dispatch.promotion import as_numbers, as_tensor, promoted
from slimnet._runtime.function import compiled, is_structure, map_arguments

# One plan makes so many rows or columns of a Jacobian, and runs again for the others. So planning
# takes no longer for a large one.
_PASSES = 8


def _as_floats(value: Any) -> Any:
    if isinstance(value, Operand):
        return value
    array = as_numbers(value)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def _first_as_floats(args: tuple[Any, ...]) -> tuple[Any, ...]:
    if not args:
        raise TypeError("a derivative is taken by the first positional argument; give one")
    first = args[0]
    if type(first) is np.ndarray and first.dtype.kind == "f":
        return args
    is_point = type(first) is tuple and all(type(item) is int for item in first)
    return map_arguments(_as_floats, list(first) if is_point else first), *args[1:]


def _watched(value: Any) -> Tensor:
    """Return a tensor of its own, so that other uses of the same one count as constants."""
    tensor = sources.identity(as_tensor(value, floating=True))
    tensor._has_history = True
    return tensor


def _one_value(result: Any, caller: str) -> Tensor:
    value = None if result is None or is_structure(result) else as_tensor(result)
    if value is None or shapes.count(value.sizes) not in (1, None):
        raise TypeError(f"{caller} needs a function with one value, not {result!r:.99}")
    return shaping.reshape(value, [])


def value_and_grad(func: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a scalar function together with its gradient by the first argument.

    Parameters
    ----------
    func : callable
        As for `function`. Its first argument is an array, or a tuple or dict of them, in which
        integers are taken as float64.

    Returns
    -------
    callable
        It returns the value, and the gradient in the form and the type of the first argument,
        as ``scipy.optimize.minimize(..., jac=True)`` expects.

    Examples
    --------
    >>> value, slope = sn.value_and_grad(lambda x, a: a * np.sum(x**2))([1.0, 2.0], 10.0)
    >>> print(value, slope)
    50.0 [20. 40.]
    """
    if not callable(func):
        raise TypeError(f"value_and_grad takes a callable, not {func!r:.80}")

    def both(first: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
        with graph_of(nest.flatten([first, args, kwargs])).as_default():
            point = map_arguments(_watched, first)
            value = _one_value(func(point, *args, **kwargs), "value_and_grad")
            slopes = gradients(value, nest.flatten(point), unconnected_gradients="zero")
            return value, nest.pack_like(point, slopes)

    both.__wrapped__ = func  # type: ignore[attr-defined]
    return functools.wraps(func)(compiled(both, _first_as_floats))


def _flat(parts: Sequence[Tensor]) -> Tensor:
    return joining.concat(promoted(*(shaping.reshape(x, [-1]) for x in parts)), 0)


def _sizes(x: Any) -> tuple[int, ...]:
    sizes: Any = x.sizes if isinstance(x, Tensor) else np.shape(x)
    if shapes.count(sizes) is None:
        raise TypeError(
            f"a Jacobian needs every size of {x!r} to be known; for each example of a batch, "
            "use slimnet.gradients"
        )
    return tuple(sizes)


def _parts(matrix: Any, axis: int, likes: Sequence[Any]) -> list[Any]:
    """Undo `_flat` along one axis of an array or a tensor."""
    sizes, outer = list(map(_sizes, likes)), _sizes(matrix)
    edges = pairwise([0, *accumulate(map(math.prod, sizes))])
    return [
        matrix[(*[slice(None)] * axis, slice(*edge))].reshape(
            (*outer[:axis], *own, *outer[axis + 1 :])
        )
        for edge, own in zip(edges, sizes, strict=True)
    ]


def _passes(ys: list[Tensor], xs: list[Tensor], start: Any) -> Tensor:
    """Build some rows of the Jacobian of flattened tensors, from this one on."""
    count, rows = sum(math.prod(_sizes(y)) for y in ys), []
    for index in range(min(count, _PASSES)):
        seeds = _parts(slicing.one_hot(start + index, count), 0, ys)
        seeds = [logic.cast(seed, y.dtype) for seed, y in zip(seeds, ys, strict=True)]
        rows.append(_flat(gradients(ys, xs, seeds, unconnected_gradients="zero")))
    return joining.stack(rows)


def _matrix_of(func: Callable[..., Tensor], original: Any) -> Callable[..., tuple[Any, Any]]:
    """Return the function that gives a Jacobian as a matrix, and the value."""

    def some(first: Any, start: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        with graph_of(nest.flatten([first, args, kwargs])).as_default():
            point = map_arguments(_watched, first)
            y, xs = func(point, *args, **kwargs), nest.flatten(point)
            n_inputs, n_outputs = (sum(math.prod(_sizes(x)) for x in each) for each in (xs, [y]))
            if not n_inputs * n_outputs:
                raise ValueError("a Jacobian needs an argument and a value that are not empty")
            if n_inputs < n_outputs:
                # A gradient is linear in its seed, so its own gradient by that gives a column.
                with suppress(LookupError):
                    seed = _watched(sources.zeros_like(y))
                    slopes = gradients(y, xs, seed, unconnected_gradients="zero")
                    return y, None, _passes(slopes, [seed], start)
            return y, _passes([y], xs, start), None

    some.__wrapped__ = original  # type: ignore[attr-defined]
    block = compiled(some, None)

    def matrix(first: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        value, rows, columns = block(first, np.int32(0), *args, **kwargs)
        parts, at = ([columns], 2) if rows is None else ([rows], 1)
        count = sum(math.prod(_sizes(x)) for x in nest.flatten(first if at == 2 else value))
        for start in range(_PASSES, count, _PASSES):
            parts.append(block(first, np.int32(start), *args, **kwargs)[at])
        whole = np.concatenate(parts)[:count] if len(parts) > 1 else parts[0]
        return whole if at == 1 else whole.T, value

    return matrix


def _by_argument(
    func: Callable[..., Any], argnum: int, caller: str, build: Callable[..., Callable[..., Any]]
) -> Callable[..., Any]:
    """Let a derivative by the first argument, which `build` makes, be taken by another."""
    if not callable(func):
        raise TypeError(f"{caller} takes a callable, not {func!r:.80}")
    if type(argnum) is not int or argnum < 0:
        raise ValueError(f"`argnum` counts the positional arguments from 0, and is {argnum!r:.80}")

    def by_first(first: Any, *args: Any, **kwargs: Any) -> Any:
        return func(*args[:argnum], first, *args[argnum:], **kwargs)

    derivative = build(by_first)

    @functools.wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= argnum:
            raise TypeError(f"{caller} is taken by the positional argument {argnum}; give one")
        moved = _first_as_floats((args[argnum], *args[:argnum], *args[argnum + 1 :]))
        return derivative(*moved, **kwargs)

    return call


def _like(point: Any, matrix: Any, axis: int, convert: Callable[[Any], Any] = lambda x: x) -> Any:
    """Divide an axis of a matrix among the arrays of an argument, in that argument's form."""
    return nest.pack_like(point, map(convert, _parts(matrix, axis, nest.flatten(point))))


def jacobian(func: Callable[..., Any], argnum: int = 0) -> Callable[..., Any]:
    """Compile the derivatives of each element of a function's value by each of an argument's.

    The work grows with the smaller of those two numbers of elements.

    Parameters
    ----------
    func : callable
        As for `value_and_grad`, but it returns an array of any shape, or a list of numbers.
    argnum : int
        Which argument. SciPy's integrators call ``func(t, y)``, and need 1.

    Returns
    -------
    callable
        It takes the arguments of `func`, and returns an array whose shape is the value's followed
        by the argument's. An argument that is a tuple or a dict gets one such array for each part.

    Examples
    --------
    >>> sn.jacobian(lambda t, y: [y[1], -t * y[0] ** 2], argnum=1)(2.0, [3.0, 1.0])
    array([[  0.,   1.],
           [-12.,   0.]])
    """

    def build(by_first: Callable[..., Any]) -> Callable[..., Any]:
        def value_of(*args: Any, **kwargs: Any) -> Tensor:
            result = by_first(*args, **kwargs)
            if result is None or isinstance(result, Mapping):
                raise TypeError(f"jacobian needs a function with one array, not {result!r:.99}")
            return as_tensor(result, floating=True)

        matrix_of = _matrix_of(value_of, func)

        def derivative(first: Any, *args: Any, **kwargs: Any) -> Any:
            matrix, value = matrix_of(first, *args, **kwargs)
            return _like(first, matrix, 1, lambda part: _parts(part, 0, [value])[0])

        return derivative

    return _by_argument(func, argnum, "jacobian", build)


def hessian(func: Callable[..., Any], argnum: int = 0) -> Callable[..., Any]:
    """Compile the second derivatives of a scalar function by one of its arguments.

    Parameters
    ----------
    func : callable
        As for `value_and_grad`.
    argnum : int
        Which argument.

    Returns
    -------
    callable
        It takes the arguments of `func`, and returns an array with the argument's shape twice, as
        ``scipy.optimize.minimize(..., hess=)`` expects. For a tuple or a dict, ``result[a][b]``
        has the derivatives by the parts ``a`` and ``b``.

    Examples
    --------
    >>> sn.hessian(lambda x: x[0] ** 2 * x[1])([1.0, 3.0])
    array([[6., 2.],
           [2., 0.]])
    """

    def build(by_first: Callable[..., Any]) -> Callable[..., Any]:
        def slopes(point: Any, *args: Any, **kwargs: Any) -> Tensor:
            value = _one_value(by_first(point, *args, **kwargs), "hessian")
            return _flat(gradients(value, nest.flatten(point), unconnected_gradients="zero"))

        matrix_of = _matrix_of(slopes, func)

        def derivative(first: Any, *args: Any, **kwargs: Any) -> Any:
            matrix = matrix_of(first, *args, **kwargs)[0]
            return _like(first, matrix, 0, lambda rows: _like(first, rows, rows.ndim - 1))

        return derivative

    return _by_argument(func, argnum, "hessian", build)
