"""Element types, named and numbered as TensorFlow does."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slimnet._base.nest import deeper

Array = NDArray[Any]


class DType:
    """The element type of a tensor.

    Use the ready instances, such as ``slimnet.float32``, or `as_dtype`.

    Attributes
    ----------
    name : str
        The name, as in ``"float32"``.
    as_numpy_dtype : type
        The matching NumPy scalar type.
    as_datatype_enum : int
        The type's number in a GraphDef.

    Examples
    --------
    >>> sn.float32.is_floating, sn.int64.size
    (True, 8)
    """

    def __init__(self, name: str, number: int, scalar_type: type) -> None:
        self.name = name
        self.as_datatype_enum = number
        self.as_numpy_dtype = scalar_type
        self.numpy: np.dtype[Any] = np.dtype(scalar_type)
        # By this name NumPy accepts the object wherever it takes a type.
        self.dtype = self.numpy
        self.size = self.numpy.itemsize
        self.is_floating = self.numpy.kind == "f"
        self.is_integer = self.numpy.kind in "iu"
        self.is_bool = self.numpy.kind == "b"

    @property
    def base_dtype(self) -> DType:
        """The type itself: there are no reference types."""
        return self

    @cached_property
    def min(self) -> Any:
        """The least finite value."""
        return np.finfo(self.numpy).min if self.is_floating else np.iinfo(self.numpy).min

    @cached_property
    def max(self) -> Any:
        """The greatest finite value."""
        return np.finfo(self.numpy).max if self.is_floating else np.iinfo(self.numpy).max

    def is_compatible_with(self, other: Any) -> bool:
        """Tell whether `other` names this type."""
        return self is as_dtype(other)

    def __eq__(self, other: object) -> bool:
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"slimnet.{self.name}"


float32 = DType("float32", 1, np.float32)
float64 = DType("float64", 2, np.float64)
int32 = DType("int32", 3, np.int32)
uint8 = DType("uint8", 4, np.uint8)
int16 = DType("int16", 5, np.int16)
int8 = DType("int8", 6, np.int8)
string = DType("string", 7, np.object_)
int64 = DType("int64", 9, np.int64)
bool_ = DType("bool", 10, np.bool_)
uint16 = DType("uint16", 17, np.uint16)
uint32 = DType("uint32", 22, np.uint32)
uint64 = DType("uint64", 23, np.uint64)

FLOATS = frozenset({float32, float64})
INTEGERS = frozenset({int8, int16, int32, int64, uint8, uint16, uint32, uint64})
NUMBERS = FLOATS | INTEGERS
ALL = NUMBERS | {bool_, string}

_BY_NUMBER = {dtype.as_datatype_enum: dtype for dtype in ALL}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}
# TensorFlow, unlike NumPy, means single precision by "float".
_BY_NAME = {dtype.name: dtype for dtype in ALL} | {"float": float32, "double": float64}


def as_dtype(type_value: Any) -> DType:
    """Return the `DType` that a name, a NumPy type or a GraphDef number stands for.

    Parameters
    ----------
    type_value : DType, str, int, type or numpy.dtype
        ``"float"`` and Python's ``float`` mean float32, as in TensorFlow.

    Returns
    -------
    DType

    Raises
    ------
    TypeError
        If slimnet has no such type. It has no float16 and no complex numbers.

    Examples
    --------
    >>> sn.as_dtype("float"), sn.as_dtype(np.int64)
    (slimnet.float32, slimnet.int64)
    """
    if isinstance(type_value, DType):
        return type_value
    found: DType | None = None
    if type_value is float:
        found = float32
    elif isinstance(type_value, str):
        found = _BY_NAME.get(type_value)
    elif isinstance(type_value, int) and not isinstance(type_value, bool):
        found = _BY_NUMBER.get(type_value)
    elif isinstance(type_value, np.dtype | type):
        numpy = np.dtype(type_value)
        found = string if numpy.kind in "SU" else _BY_NUMPY.get(numpy.newbyteorder("="))
    if found is None:
        raise TypeError(
            f"the data type {type_value!r} is not supported; slimnet has float32, float64, "
            "the integers, bool and string"
        )
    return found


def to_array(value: Any, dtype: DType | None = None) -> Array:
    """Copy a value into a C-ordered array by TensorFlow's rules.

    Python floats become float32 and Python integers int32 if they fit, while NumPy values keep
    their type. A float never turns into an integer silently.
    """
    # NumPy's own text types would drop trailing zero bytes, and turn numbers into text.
    array = np.asarray(value, object if isinstance(_first_leaf(value), str | bytes) else None)
    kind = array.dtype.kind
    if kind in "SUO":
        return _to_strings(np.asarray(value, object), dtype)
    if dtype is None:
        dtype = _natural_dtype(value, array)
    elif array.size and (
        dtype is string or (kind == "f" and not dtype.is_floating) or kind not in "fiub"
    ):
        raise TypeError(f"expected {dtype.name}, but got {array.dtype.name} values: {value!r:.80}")
    with np.errstate(over="ignore"):
        converted = np.array(array, dtype.numpy, order="C")
    if not dtype.is_floating and array.dtype != dtype.numpy and np.any(converted != array):
        raise ValueError(f"{value!r:.80} does not fit in {dtype.name}")
    return converted


def _first_leaf(value: Any) -> Any:
    depth = 0
    while isinstance(value, list | tuple) and value:
        value, depth = value[0], deeper(depth)
    return value


def is_python_int(value: Any) -> bool:
    """Tell whether a value is made of Python's integers, which can take any numeric type."""
    return type(_first_leaf(value)) is int


def _natural_dtype(value: Any, array: Array) -> DType:
    if hasattr(_first_leaf(value), "__array__"):
        return as_dtype(array.dtype)
    if array.dtype.kind == "f":
        return float32
    if array.dtype.kind == "i" and np.all((array >= int32.min) & (array <= int32.max)):
        return int32
    return as_dtype(array.dtype)


def _to_strings(array: Array, dtype: DType | None) -> Array:
    items = array.ravel().tolist()
    for item in items:
        if dtype not in (None, string) or not isinstance(item, str | bytes):
            wanted = dtype.name if dtype else "numbers or text"
            advice = "; a size that is not known yet comes from `shape(x)`" * (item is None)
            raise TypeError(f"expected {wanted}, but got {item!r:.80}{advice}")
    encoded = [item.encode() if isinstance(item, str) else item for item in items]
    return np.array(encoded, object).reshape(array.shape)
