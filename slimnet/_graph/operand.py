"""Python's operators and NumPy's dispatch, for tensors and for whatever converts to one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from slimnet._base.dtypes import DType
from slimnet._base.shapes import TensorShape, count

if TYPE_CHECKING:
    from slimnet._graph.operation import Tensor

OPERATORS: dict[str, Callable[..., Tensor]] = {}
"""The builder for each NumPy ufunc name, and for what this layer calls. The ops fill it in."""
FUNCTIONS: dict[Any, Callable[[tuple[Any, ...], dict[str, Any]], Any]] = {}
"""What builds the ops of each NumPy function from its arguments, and under ``"ufunc"`` of any."""


def _forward(ufunc: str) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: OPERATORS[ufunc](self, other)


def _reflected(ufunc: str) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: OPERATORS[ufunc](other, self)


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        return function(self, *args, **options)

    method.__doc__ = f"Return ``numpy.{function.__name__}`` of the tensor."
    return method


class Operand:
    """Something that ops accept as a tensor.

    As in TensorFlow 1, ``==`` compares identity, so that tensors can be keys of a feed dict.
    There is no ``__array__`` and no ``__len__``: NumPy must treat a tensor as one object.
    """

    __slots__ = ()
    # Whether it has its value already, and whether it knows the ops that it comes from.
    _is_eager = False
    _has_history = True
    # Above a data frame's, so that pandas leaves `frame * tensor` to the tensor.
    __pandas_priority__ = 5000

    if TYPE_CHECKING:

        @property
        def dtype(self) -> DType: ...

    @property
    def shape(self) -> TensorShape:
        """What is known of the shape before the graph runs."""
        raise NotImplementedError

    def get_shape(self) -> TensorShape:
        """Return `shape`."""
        return self.shape

    def _as_tensor(self) -> Tensor:
        """Return the tensor that an op created now should read."""
        raise NotImplementedError

    def _as_graph_element(self) -> Tensor:
        """Return the tensor that a fetch or a feed of this object means."""
        return self._as_tensor()

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    __and__, __rand__ = _forward("logical_and"), _reflected("logical_and")
    __or__, __ror__ = _forward("logical_or"), _reflected("logical_or")
    __xor__, __rxor__ = _forward("logical_xor"), _reflected("logical_xor")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __getitem__ = _forward("getitem")

    def __neg__(self) -> Tensor:
        return OPERATORS["negative"](self)

    def __abs__(self) -> Tensor:
        return OPERATORS["absolute"](self)

    def __invert__(self) -> Tensor:
        return OPERATORS["logical_not"](self)

    def __pos__(self) -> Tensor:
        return self._as_tensor()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return FUNCTIONS["ufunc"]((ufunc.__name__, method, *inputs), options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            raise TypeError(
                f"slimnet has no op for {function.__module__}.{function.__name__}, so it cannot "
                "be applied to a tensor"
            )
        return FUNCTIONS[function](args, options)

    sum, prod, mean, cumsum = map(_method, (np.sum, np.prod, np.mean, np.cumsum))
    max, min, argmax, argmin = map(_method, (np.max, np.min, np.argmax, np.argmin))
    var, std, all, any = map(_method, (np.var, np.std, np.all, np.any))
    dot, clip, round, trace = map(_method, (np.dot, np.clip, np.round, np.trace))
    ravel, flatten, squeeze, swapaxes = map(_method, (np.ravel, np.ravel, np.squeeze, np.swapaxes))
    astype, copy, take, repeat = map(_method, (np.astype, np.copy, np.take, np.repeat))

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        """Return the elements in another shape, given as one sequence or size by size."""
        return FUNCTIONS[np.reshape]((self, shape[0] if len(shape) == 1 else shape, order), {})

    def transpose(self, *axes: Any) -> Any:
        """Reorder the axes, given as one sequence or one by one. By default, reverse them."""
        is_listed = len(axes) == 1 and not isinstance(axes[0], int | np.integer)
        return FUNCTIONS[np.transpose]((self, axes[0] if is_listed else axes or None), {})

    @property
    def T(self) -> Any:
        """The tensor with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Any:
        """The tensor with its last two axes swapped."""
        return self.swapaxes(-1, -2)

    @property
    def ndim(self) -> int | None:
        """The number of axes, or None if it is not known."""
        return self.shape.rank

    @property
    def size(self) -> int | None:
        """The number of elements, or None if it is not known."""
        return count(self.shape.sizes)

    def numpy(self) -> Any:
        """Return a copy of the value, which only `eager` gives a tensor or a variable."""
        tensor = self._as_graph_element()
        if not tensor._is_eager:
            raise TypeError(f"{self!r} has no value: run it in a Session, or create it in eager()")
        return tensor.numpy()

    def __iter__(self) -> Iterator[Tensor]:
        sizes = self.shape.sizes
        if not sizes or sizes[0] is None:
            raise TypeError(f"cannot iterate over {self!r}: it has no first axis of known size")
        return (self[index] for index in range(sizes[0]))

    def __bool__(self) -> bool:
        raise TypeError(
            f"{self!r} has no truth value while the graph is being built; "
            "use `is not None` to see whether it is set, or `where` to choose by its value"
        )
