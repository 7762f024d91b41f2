"""The one place where everything about a type of op is defined, and the registry of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import Array, DType
from slimnet._base.kernels import Kernels
from slimnet._base.limits import MAX_PARTS
from slimnet._base.nest import deeper
from slimnet._base.shapes import Sizes
from slimnet._graph.channel_flow import Cut, Flow
from slimnet._graph.layer_form import LayerForm
from slimnet._graph.operand import OPERATORS, Operand
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import graph_of, name_scope
from slimnet._graph.signature import Signature

REGISTRY: dict[str, OpDef] = {}
REQUIRED: Any = object()
"""Stands in `OpDef.attrs` for an attribute that has no default."""

Shapes = Sequence[Sizes | None]
Gradients = Sequence[Tensor | None]

# Shapes, axes and paddings are this small; anything larger is data, left to the planner.
_STATIC_ELEMENTS = 128


class NotKnownYetError(Exception):
    """Raised in `OpDef.infer` when too little is known to say anything of the outputs."""


def ranked(tensor: Tensor, rank: int | None = None) -> Sizes:
    """Return a tensor's sizes for shape inference, checking its rank if one is given."""
    if tensor.sizes is None:
        if rank is None:
            raise NotKnownYetError
        return (None,) * rank
    if rank is not None and len(tensor.sizes) != rank:
        raise ValueError(f"{tensor.name} must have rank {rank}, but has rank {len(tensor.sizes)}")
    return tensor.sizes


def constant_value(tensor: Tensor) -> Array | None:
    """Return a tensor's value if all of it is known without running the graph."""
    value = tensor.static_value
    return value if value is not None and value.dtype == tensor.dtype.numpy else None


def _listed(tensor: Tensor, value: Array) -> Any:
    # A GraphDef can give one number for a huge constant, which takes no memory until now.
    if math.prod(filter(None, value.shape)) > MAX_PARTS:
        raise ValueError(f"{tensor.name} lists sizes or axes past the limit of {MAX_PARTS:,}")
    return value.tolist()


def static(tensor: Tensor) -> Any:
    """Return a constant input as Python numbers, for shape inference."""
    value = constant_value(tensor)
    if value is None:
        raise NotKnownYetError
    return _listed(tensor, value)


def static_vector(tensor: Tensor) -> list[int | None]:
    """Return an integer vector with None for each entry that is not known."""
    (length,) = ranked(tensor, 1)
    if tensor.static_value is not None:
        return list(_listed(tensor, tensor.static_value))
    if length is None or length > _STATIC_ELEMENTS:
        raise NotKnownYetError
    return [None] * length


def contains_operand(value: Any, depth: int = 0) -> bool:
    """Tell whether a value is a tensor or a variable, or a nested list with one in it."""
    if isinstance(value, list | tuple):
        inner = deeper(depth)
        return any(isinstance(item, Operand | list | tuple) and contains_operand(item, inner)
                   for item in value)  # fmt: skip
    return isinstance(value, Operand)


def convert_to_tensor(
    value: Any,
    dtype: Any = None,
    name: str | None = None,
    preferred_dtype: Any = None,
    dtype_hint: Any = None,
) -> Tensor:
    """Turn a number, a nested list, an array or a variable into a tensor.

    Parameters
    ----------
    value : array_like, Tensor or Variable
        A list may hold tensors. Python floats become float32; arrays keep their type.
    dtype : DType, optional
        The type that the result must have. A tensor is never cast to it.
    name : str, optional
        The name of the op, if one is created.
    preferred_dtype, dtype_hint : DType, optional
        Under either name, the type to take without `dtype`, if the value can have it.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.convert_to_tensor([[1, 2]], sn.float64)
    <Tensor 'Const:0' shape=(1, 2) dtype=float64>
    """
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    hint = dtype_hint if preferred_dtype is None else preferred_dtype
    if wanted is None and hint is not None:
        preferred = dtypes.as_dtype(hint)
        with suppress(TypeError, ValueError):
            return convert_to_tensor(value, preferred, name)
    if not contains_operand(value):
        if isinstance(value, shapes.TensorShape):
            value = value.as_list()
        array = dtypes.to_array(value, wanted)
        array.flags.writeable = False
        return REGISTRY["Const"].apply(name=name, value=array, dtype=dtypes.as_dtype(array.dtype))
    if isinstance(value, Operand):
        tensor = value._as_tensor()
    else:
        if wanted is not None:
            with graph_of(value).as_default():
                value = [convert_to_tensor(item, wanted) for item in value]
        tensor = OPERATORS["stack"](value, name=name or "packed")
    if wanted is not None and tensor.dtype is not wanted:
        raise ValueError(f"expected {wanted.name}, but {tensor.name} is {tensor.dtype.name}")
    return tensor


class OpDef:
    """A type of op.

    Subclassing registers it, unless ``abstract=True``, under ``type_name`` or the class's name.
    A type whose name starts with an underscore exists only inside plans.

    Attributes
    ----------
    inputs : str
        The inputs, as `Signature` reads them.
    attrs : dict
        The attributes and their defaults. Sequences are tuples and text is str.
    accepts : frozenset of DType
        What the type ``T`` may be.
    writes : int
        The first so many inputs are variables, and output `i` is the new value of input `i`.
    random : bool
        A plan appends an input: the int64 pair (key, number of earlier draws).
    checks : bool
        It raises on some values, so it runs even if rewrites leave its outputs unread.
    stateful : bool
        Its result does not follow from its inputs, so it is never folded or shared.
    view : bool
        Output 0 is the bytes of input 0, so a plan needs no step for it.
    overwrites : tuple of int
        The inputs whose buffer the native kernel can use for output 0.
    moves_values : bool
        `compute` only rearranges elements, so it can run on a partly known shape.
    passes_rows : bool
        `gradient` gets `IndexedSlices` as such, and its results have only their rows.
    """

    type: ClassVar[str]
    signature: ClassVar[Signature]
    inputs: ClassVar[str] = ""
    attrs: ClassVar[dict[str, Any]] = {}
    accepts: ClassVar[frozenset[DType]] = dtypes.FLOATS
    writes: ClassVar[int] = 0
    random: ClassVar[bool] = False
    checks: ClassVar[bool] = False
    stateful: ClassVar[bool] = False
    view: ClassVar[bool] = False
    overwrites: ClassVar[tuple[int, ...]] = ()
    moves_values: ClassVar[bool] = False
    passes_rows: ClassVar[bool] = False

    def __init_subclass__(cls, abstract: bool = False, type_name: str | None = None) -> None:
        cls.signature = Signature(cls.inputs + (" state:int64*" if cls.random else ""))
        if not abstract:
            cls.type = type_name or cls.__name__
            earlier = type(REGISTRY.get(cls.type, cls()))
            if earlier.__module__ != cls.__module__:
                raise TypeError(
                    f"the op type {cls.type} is defined in {earlier.__module__} already"
                )
            REGISTRY[cls.type] = cls()

    # What a type of op overrides.

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        """Return the type of each output. By default there is one, of the first input's type."""
        return [op.inputs[0].dtype]

    def infer(self, op: Operation) -> Shapes:
        """Return what is known of each output's shape; raise ValueError on bad inputs."""
        return [op.inputs[0].sizes]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        """Compute the output, or a list of them, with NumPy or CuPy as `xp`.

        This is the reference for the kernels, the constant folder and the fallback. It never
        changes its inputs, and raises ValueError for a bad value.
        """
        raise NotImplementedError

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        """Build the gradients of the leading inputs from those of the outputs.

        An output that the loss does not depend on has None; at least one has a tensor.
        """
        raise LookupError(f"No gradient defined for operation {op.name!r} (op type: {op.type})")

    def channels(self, op: Operation, flow: Flow) -> None:
        """Say how channels pass through. By default nothing that the op touches can be cut."""
        for tensor in (*op.inputs, *op.outputs):
            flow.pin(tensor)

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        """Build the op's outputs on the cut `inputs`, or return None if a plain copy will do."""
        return None

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        """Say which inputs are weights, should they not depend on the examples."""
        return ()

    def flops(self, op: Operation) -> int:
        """Count two for each multiply-add of a product. The shapes are static."""
        return 0

    @property
    def has_flops(self) -> bool:
        """Whether this is a product, which has `flops` to count."""
        return type(self).flops is not OpDef.flops

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        """Build simpler ops that give the outputs, now that shapes are static; or return None."""
        return None

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        """Return the native step, or list of steps, that fills `outputs`; None to use `compute`."""
        return None

    def image_wise(self, op: Operation) -> list[Tensor]:
        """Return the tensors that the op's kernel can go through one image at a time, if any."""
        return []

    def reusable_inputs(self, op: Operation) -> Sequence[int]:
        """Return `overwrites`, for a type of op where it depends on the attributes."""
        return self.overwrites

    def fused_stages(self, op: Operation) -> list[str]:
        """Name what rewrites have merged into the op, in the order in which it is applied."""
        return []

    def known_value(self, op: Operation) -> Array | None:
        """Return what is known of the only output's value when the graph is built."""
        size = shapes.count(op.outputs[0].sizes)
        if op.outputs[0].dtype.is_floating or size is None or size > _STATIC_ELEMENTS:
            return None
        values = [constant_value(tensor) for tensor in op.inputs]
        if self.moves_values:
            fixed = self.signature.static_indices(len(values))
            for index, tensor in enumerate(op.inputs):
                if values[index] is None and index not in fixed:
                    values[index] = _partly_known(tensor)
        if any(value is None for value in values):
            return None
        with np.errstate(all="ignore"):
            # An op with a list of outputs returns a list, even of one.
            result = np.asarray(self.compute(np, op, *values)).reshape(op.outputs[0].sizes)  # type: ignore[arg-type]
        if result.dtype == object and None in result.ravel().tolist():
            return result
        return result.astype(op.outputs[0].dtype.numpy)

    def shape_was_set(self, op: Operation) -> None:
        """Record a shape given to `Tensor.set_shape`, if the op has an attribute for it."""

    def implied_attrs(self, op: Operation) -> dict[str, Any]:
        """Return the attributes that TensorFlow stores although the inputs imply them."""
        attrs = self.signature.implied_attrs([tensor.dtype for tensor in op.inputs])
        if self.random:
            del attrs["N"]
        return attrs

    # What builders and the graph call.

    @classmethod
    def create(cls, *inputs: Any, name: Any = None, **attrs: Any) -> Operation:
        """Add an op of this type to its inputs' graph. Other inputs become constants."""
        graph = graph_of(inputs)
        full_name = graph.full_name(name or cls.type.lstrip("_"))
        tensors = list(inputs)
        if not all(type(value) is Tensor for value in tensors):
            with name_scope(full_name + "/", values=inputs):
                tensors = cls._converted(full_name, tensors)
        for tensor in tensors:
            if tensor.op.graph is not graph:
                raise ValueError(f"{full_name}: its inputs belong to different graphs ({tensor!r})")
        return graph.add_op(REGISTRY[cls.type], full_name, tensors, cls.attrs | attrs)

    @classmethod
    def apply(cls, *inputs: Any, name: Any = None, **attrs: Any) -> Tensor:
        """Create an op and return its first output."""
        return cls.create(*inputs, name=name, **attrs).outputs[0]

    @classmethod
    def _converted(cls, op_name: str, values: list[Any]) -> list[Tensor]:
        values = [convert_to_tensor(v) if isinstance(v, Operand) else v for v in values]
        types = cls.signature.type_attrs(
            [value.dtype if isinstance(value, Tensor) else None for value in values]
        )
        arguments = enumerate(cls.signature.spread(len(values)))
        # Python's integers come last, so that they take the type of the other operands.
        for index, argument in sorted(arguments, key=lambda a: dtypes.is_python_int(values[a[0]])):
            if isinstance(values[index], Tensor):
                continue
            dtype = types.get(argument.type)
            if dtype is None and argument.static and _is_empty_list(values[index]):
                dtype = dtypes.int32
            try:
                values[index] = convert_to_tensor(values[index], dtype, argument.name)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{op_name}: bad value for {argument.name!r}: {error}") from None
            if argument.type != "any":
                types.setdefault(argument.type, values[index].dtype)
        return values

    def all_attrs(self, op: Operation) -> dict[str, Any]:
        """Return the attributes as a GraphDef has them."""
        return self.implied_attrs(op) | op.attrs

    def create_outputs(self, op: Operation) -> None:
        """Check a new op, and give it outputs of the inferred types and shapes."""
        try:
            self.signature.check([tensor.dtype for tensor in op.inputs], self.accepts)
            for name, value in op.attrs.items():
                if value is REQUIRED:
                    raise ValueError(f"the attribute {name!r} is missing")
            types = self.output_dtypes(op)
            try:
                inferred = self.infer(op) if types else []
            except NotKnownYetError:
                inferred = [None] * len(types)
            for sizes in inferred:
                shapes.check_limits(sizes)
            op.outputs = [
                Tensor(op, index, dtype, sizes)
                for index, (dtype, sizes) in enumerate(zip(types, inferred, strict=True))
            ]
        except shapes.TooLargeError as error:
            raise shapes.TooLargeError(op.explain(error)) from None
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(op.explain(error)) from None
        if len(op.outputs) == 1 and not self.has_effects:
            try:
                op.outputs[0].static_value = self.known_value(op)
            except ValueError:
                # A bad value is an error of the run, as in TensorFlow, and may yet be fed over.
                op.outputs[0].static_value = None

    @property
    def has_effects(self) -> bool:
        """Whether two ops of this type on the same inputs can differ."""
        return bool(self.writes) or self.random or self.stateful


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list | tuple | shapes.TensorShape) and len(value) == 0


def _partly_known(tensor: Tensor) -> Array | None:
    if tensor.static_value is not None:
        return tensor.static_value
    size = shapes.count(tensor.sizes)
    if not tensor.dtype.is_integer or size is None or size > _STATIC_ELEMENTS:
        return None
    return np.full(tensor.sizes, None, object)  # type: ignore[arg-type]
