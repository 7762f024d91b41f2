"""The ops that hold a variable and assign to it."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._graph.channel_flow import Cut, Flow
from slimnet._graph.op_def import REQUIRED, Gradients, OpDef, Shapes, convert_to_tensor
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import TypedSource, tie_other_axes


class VariableV2(TypedSource):
    """Stands for a value that the session keeps, under the op's name."""

    attrs = {"dtype": REQUIRED, "shape": REQUIRED}
    stateful = True

    def infer(self, op: Operation) -> Shapes:
        if not op.attrs["shape"].is_fully_defined():
            raise ValueError(f"a variable's shape must be fully known, not {op.attrs['shape']}")
        return [op.attrs["shape"].sizes]

    def channels(self, op: Operation, flow: Flow) -> None:
        """A variable is cut wherever its readers are."""

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        shape = shapes.TensorShape(cut.sizes(op.outputs[0]))
        return [self.apply(name=op.name + "/", dtype=op.attrs["dtype"], shape=shape)]


class IsVariableInitialized(OpDef):
    """A plan knows the answer, since a session plans again once more variables have values."""

    inputs = "ref:any"
    stateful = True

    def implied_attrs(self, op: Operation) -> dict[str, Any]:
        return {"dtype": op.inputs[0].dtype}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [dtypes.bool_]

    def infer(self, op: Operation) -> Shapes:
        return [()]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        return [convert_to_tensor(op.inputs[0].op.attrs.get("initialized", True))]


def is_variable_initialized(variable: Any) -> Tensor:
    """Tell whether a variable has been given a value.

    Parameters
    ----------
    variable : Variable

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.is_variable_initialized(sn.Variable(1.0))))
    False
    """
    return IsVariableInitialized.apply(reference(variable))


class Snapshot(OpDef, type_name="_Snapshot"):
    """A copy of a variable, for a step of the commit that needs its value from before."""

    inputs = "input:any"
    stateful = True

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.copy(outputs[0], inputs[0])


def reference(variable: Any) -> Tensor:
    """Return the tensor through which an op writes to a variable."""
    if not isinstance(variable, Operand):
        raise TypeError(f"only a variable can be assigned to, not {variable!r:.80}")
    op: Operation = variable.op  # type: ignore[attr-defined]
    return variable if isinstance(variable, Tensor) else op.outputs[0]


def holder(tensor: Tensor) -> Operation | None:
    """Return the variable that a tensor is, or is the new value of."""
    while tensor.value_index < tensor.op.definition.writes:
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor.op if tensor.op.type == "VariableV2" else None


class Write(OpDef, abstract=True):
    """An op whose outputs are the new values of the variables that are its first inputs.

    A plan gives `bind` outputs that hold the old values already, so its kernel works in place.
    """

    writes = 1
    # Whether the new value depends on the old, which must then exist.
    reads_old_value = True

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [tensor.dtype for tensor in op.inputs[: self.writes]]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return []

    @classmethod
    def write(cls, *inputs: Any, name: str | None = None, **attrs: Any) -> Tensor:
        """Add the op to the graph, given variables for its first inputs."""
        references = [reference(variable) for variable in inputs[: cls.writes]]
        for tensor in references:
            if holder(tensor) is None:
                raise TypeError(f"only a variable can be assigned to, not {tensor!r}")
        return cls.apply(*references, *inputs[cls.writes :], name=name, **attrs)


class Assign(Write):
    inputs = "ref:T value:T"
    accepts = dtypes.ALL
    reads_old_value = False

    def infer(self, op: Operation) -> Shapes:
        return [shapes.merge(op.inputs[0].sizes, op.inputs[1].sizes)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[1]

    def channels(self, op: Operation, flow: Flow) -> None:
        for tensor in (op.inputs[1], op.outputs[0]):
            if tensor.sizes is None:
                return super().channels(op, flow)
            tie_other_axes(flow, op.inputs[0], tensor)
        return None

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.copy(outputs[0], inputs[1])


class AssignAdd(Assign):
    accepts = dtypes.NUMBERS
    reads_old_value = True

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0] + arrays[1]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.elementwise("AddV2", outputs[0], [outputs[0], inputs[1]])


class AssignSub(AssignAdd):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0] - arrays[1]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.elementwise("Sub", outputs[0], [outputs[0], inputs[1]])


def assign(
    ref: Any,
    value: Any,
    validate_shape: bool | None = None,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Give a variable a new value of its shape, and return that value.

    Parameters
    ----------
    ref : Variable
    value : Tensor
    validate_shape : bool, optional
        Must not be false.
    use_locking : bool
        A hint that is ignored: a run's writes always happen together.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> count = sn.Variable(10)
    >>> session = sn.Session()
    >>> session.run(count.initializer)
    >>> print(session.run(sn.assign(count, 3)))
    3
    """
    if validate_shape is False:
        raise ValueError(
            "assign: validate_shape=False is not supported; a variable keeps its shape"
        )
    return Assign.write(ref, value, name=name)


def assign_add(
    ref: Any, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    """Add to a variable, and return its new value.

    Parameters
    ----------
    ref : Variable
    value : Tensor
        Of the variable's shape.
    use_locking : bool
        A hint that is ignored: a run's writes always happen together.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> count = sn.Variable(10)
    >>> session = sn.Session()
    >>> session.run(count.initializer)
    >>> print(session.run(sn.assign_add(count, 3)))
    13
    """
    return AssignAdd.write(ref, value, name=name)


def assign_sub(
    ref: Any, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    """Subtract from a variable, and return its new value.

    Parameters
    ----------
    ref : Variable
    value : Tensor
        Of the variable's shape.
    use_locking : bool
        A hint that is ignored: a run's writes always happen together.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> count = sn.Variable(10)
    >>> session = sn.Session()
    >>> session.run(count.initializer)
    >>> print(session.run(sn.assign_sub(count, 3)))
    7
    """
    return AssignSub.write(ref, value, name=name)
