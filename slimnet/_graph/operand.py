"""Python's operators, for tensors and for whatever converts to one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from slimnet._base.dtypes import DType
from slimnet._base.shapes import TensorShape

if TYPE_CHECKING:
    from slimnet._graph.operation import Tensor

OPERATORS: dict[str, Callable[..., Tensor]] = {}
"""The builder for each NumPy ufunc name, and for ``"getitem"``. The ops fill it in."""


def _forward(ufunc: str) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: OPERATORS[ufunc](self, other)


def _reflected(ufunc: str) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: OPERATORS[ufunc](other, self)


class Operand:
    """Something that ops accept as a tensor.

    As in TensorFlow 1, ``==`` compares identity, so that tensors can be keys of a feed dict.
    There is no ``__array__`` and no ``__len__``: NumPy must treat a tensor as one object.
    """

    __slots__ = ()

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

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.__name__ not in OPERATORS:
            return NotImplemented
        return OPERATORS[ufunc.__name__](*inputs)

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
