"""The tensor of `eager` and `function`, whose operators mean what NumPy's do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._base.shapes import TensorShape
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Tensor
from slimnet._ops.dispatch.ufuncs import call_ufunc


def _both_ways(ufunc: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return (
        lambda self, other: call_ufunc(ufunc, self, other),
        lambda self, other: call_ufunc(ufunc, other, self),
    )


def _is_comparable(other: Any) -> bool:
    is_numeric = isinstance(other, int | float | list | tuple)
    return is_numeric or hasattr(other, "__array_ufunc__") or hasattr(other, "__array__")


class _ArrayShape(TensorShape):
    """Joined with a tuple it is a tuple, which may then hold the -1 of a reshape."""

    __slots__ = ()

    def __getitem__(self, key: int | slice) -> Any:
        part = super().__getitem__(key)
        return _ArrayShape(part) if isinstance(key, slice) else part

    def __add__(self, other: Any) -> Any:
        return (*self, *other) if isinstance(other, tuple) else self.concatenate(other)

    def __radd__(self, other: Any) -> Any:
        return (*other, *self) if isinstance(other, tuple) else super().__radd__(other)


class ArrayTensor(Tensor):
    """Its operators promote types, ``==`` compares the elements, and it has a length.

    A graph's own tensors can do none of this, since TensorFlow 1 programs rely on the opposite.
    """

    __slots__ = ()
    __hash__ = Tensor.__hash__

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")

    @property
    def shape(self) -> TensorShape:
        """The shape, which serves as a tuple."""
        return _ArrayShape(self.sizes)

    def __getattr__(self, name: str) -> Any:
        # On the objects in ``np.array([a, b])``, a ufunc calls the method of its own name.
        if not isinstance(vars(np).get(name), np.ufunc):
            raise AttributeError(f"a tensor has no attribute {name!r}")
        return functools.partial(call_ufunc, name, self)

    def __eq__(self, other: object) -> Any:
        return call_ufunc("equal", self, other) if _is_comparable(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return call_ufunc("not_equal", self, other) if _is_comparable(other) else NotImplemented

    def __len__(self) -> int:
        if not self.sizes or self.sizes[0] is None:
            raise TypeError(f"{self!r} has no first axis of known size")
        return self.sizes[0]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("a tensor cannot be changed; build a new one with `where` or `concatenate`")


class ArrayGraph(Graph):
    """A graph of such tensors. An eager tensor from elsewhere enters it as a constant."""
