"""Ops that stop a run, before any variable changes, when a value is not as it should be."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._graph.op_def import REQUIRED, Gradients, OpDef, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import Unary


class CheckNumerics(Unary):
    inputs = "tensor:T"
    attrs = {"message": REQUIRED}
    checks = True
    overwrites = ()

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        (x,) = arrays
        found = [kind for kind, test in (("Inf", xp.isinf), ("NaN", xp.isnan)) if test(x).any()]
        if found:
            raise ValueError(f"{op.attrs['message']} : Tensor had {' and '.join(found)} values")
        return x

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [check_numerics(grads[0], f"the gradient of: {op.attrs['message']}")]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return [kernels.check_finite(inputs[0]), kernels.copy(outputs[0], inputs[0])]


def check_numerics(tensor: Any, message: str, name: str | None = None) -> Tensor:
    """Return the tensor, or fail the run with `message` if it holds a NaN or an infinity.

    Parameters
    ----------
    tensor : Tensor
        Its gradient is checked too.
    message : str
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> x = sn.placeholder(sn.float32)
    >>> checked = sn.check_numerics(x, "the input")
    >>> try:
    ...     sn.Session().run(checked, {x: np.nan})
    ... except sn.errors.InvalidArgumentError as error:
    ...     print(error.message.splitlines()[0])
    CheckNumerics: the input : Tensor had NaN values
    """
    return CheckNumerics.apply(tensor, name=name, message=message)


class Assert(OpDef):
    inputs = "condition:bool data:any*"
    attrs = {"summarize": 3}
    checks = True

    def implied_attrs(self, op: Operation) -> dict[str, Any]:
        return {"T": tuple(tensor.dtype for tensor in op.inputs[1:])}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        ranked(op.inputs[0], 0)
        return []

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        if not arrays[0]:
            shown = " ".join(_shown(array, op.attrs["summarize"]) for array in arrays[1:])
            raise ValueError(f"assertion failed: {shown}")
        return []

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        # Failing while planning comes before the shape errors that the check is there to explain.
        condition = op.inputs[0].static_value
        if condition is None:
            return None
        values = [np.array(b"?") if x.static_value is None else x.static_value for x in op.inputs]
        self.compute(np, op, *values)
        return []

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.check_true(inputs[0])


def _shown(array: Any, limit: int) -> str:
    items = array.ravel()[: limit if limit >= 0 else None].tolist()
    words = [
        item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items
    ]
    return "[" + " ".join(words) + ("..." if len(items) < array.size else "") + "]"


def assert_that(
    condition: Any, data: Sequence[Any], summarize: int | None = None, name: str | None = None
) -> Operation:
    """Create an op that fails the run, showing `data`, unless `condition` is true.

    Parameters
    ----------
    condition : Tensor
        A boolean scalar.
    data : list of Tensor or str
    summarize : int, default 3
        How many elements of each to show.
    name : str, optional

    Returns
    -------
    Operation

    Examples
    --------
    >>> x = sn.placeholder(sn.int32, [])
    >>> try:
    ...     sn.Session().run(sn.Assert(x > 0, ["x is", x]), {x: -1})
    ... except sn.errors.InvalidArgumentError as error:
    ...     print(error.message.splitlines()[0])
    Assert: assertion failed: [x is] [-1]
    """
    return Assert.create(
        condition, *data, name=name, summarize=3 if summarize is None else summarize
    )
