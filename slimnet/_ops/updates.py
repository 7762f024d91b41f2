"""The optimizers' updates of a variable and its slots, each in one pass."""

from __future__ import annotations

from types import ModuleType
from typing import Any, ClassVar

from slimnet._base import shapes
from slimnet._base.kernels import Kernels
from slimnet._graph.op_def import REGISTRY, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.indexed_slices import IndexedSlices
from slimnet._ops.state import Write


class Update(Write, abstract=True):
    """Its inputs are the variable, its slots, and scalars with the gradient among them.

    A plan may append one more scalar, ``scale``, which multiplies the gradient: that is how
    clipping by the global norm costs no pass of its own. With the attribute
    ``skip_zero_gradient``, a gradient that is all zeros leaves the variable and its slots alone.
    """

    attrs = {"skip_zero_gradient": False}
    # Which input is the gradient.
    grad: ClassVar[int]

    def updated(self, xp: ModuleType, op: Operation, grad: Any, *others: Any) -> list[Any]:
        """Return the new variable and slots, given the old ones and then the scalars."""
        raise NotImplementedError

    @classmethod
    def write(cls, *inputs: Any, name: str | None = None, **attrs: Any) -> Tensor:
        """Add the op to the graph or, for a gradient of `IndexedSlices`, its twin for rows."""
        grad = inputs[cls.grad]
        if not isinstance(grad, IndexedSlices):
            return super().write(*inputs, name=name, **attrs)
        twin, rows = REGISTRY[cls.type + "ToRows"], grad._fitted(inputs[0].shape)._summed()
        assert isinstance(twin, RowUpdate)
        given = [*inputs[: cls.grad], rows._values, *inputs[cls.grad + 1 :], rows._indices]
        return twin.write(*given, name=name, **attrs)

    def implied_attrs(self, op: Operation) -> dict[str, Any]:
        return {"T": op.inputs[0].dtype}

    def infer(self, op: Operation) -> Shapes:
        sizes = op.inputs[0].sizes
        for index, tensor in enumerate(op.inputs):
            if index < self.writes or index == self.grad:
                sizes = shapes.merge(sizes, tensor.sizes)
            else:
                ranked(tensor, 0)
        return [sizes] * self.writes

    def _apart(self, inputs: Any) -> tuple[Any, list[Any], Any]:
        """Return the gradient, the inputs before and after it, and the scale or None."""
        n_declared = len(self.signature.arguments) - 1
        others = [*inputs[: self.grad], *inputs[self.grad + 1 : n_declared]]
        return inputs[self.grad], others, inputs[n_declared] if inputs[n_declared:] else None

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        grad, others, scale = self._apart(arrays)
        grad = grad if scale is None else grad * scale
        is_skipped = op.attrs["skip_zero_gradient"] and not grad.any()
        new_values = others[: self.writes] if is_skipped else self.updated(xp, op, grad, *others)
        return new_values if self.writes > 1 else new_values[0]

    def fused_stages(self, op: Operation) -> list[str]:
        return [] if self._apart(op.inputs)[2] is None else ["scale"]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        grad, others, scale = self._apart(inputs)
        scalars, skips_zero = others[self.writes :], op.attrs["skip_zero_gradient"]
        return kernels.update(_rule_of(op), outputs, grad, scale, scalars, skips_zero)


def _rule_of(op: Operation) -> str:
    return op.type.removesuffix("ToRows") + ("Nesterov" if op.attrs.get("use_nesterov") else "")


class ApplyGradientDescent(Update):
    inputs = "var:T alpha:T delta:T scale:T*"
    grad = 2

    def updated(self, xp: ModuleType, op: Operation, grad: Any, *others: Any) -> list[Any]:
        value, rate = others
        return [value - rate * grad]


class ApplyMomentum(Update):
    inputs = "var:T accum:T lr:T grad:T momentum:T scale:T*"
    attrs = Update.attrs | {"use_nesterov": False}
    writes, grad = 2, 3

    def updated(self, xp: ModuleType, op: Operation, grad: Any, *others: Any) -> list[Any]:
        value, velocity, rate, momentum = others
        velocity = momentum * velocity + grad
        step = grad + momentum * velocity if op.attrs["use_nesterov"] else velocity
        return [value - rate * step, velocity]


class ApplyAdam(Update):
    inputs = (
        "var:T m:T v:T beta1_power:T beta2_power:T lr:T beta1:T beta2:T epsilon:T grad:T scale:T*"
    )
    writes, grad = 3, 9

    def updated(self, xp: ModuleType, op: Operation, grad: Any, *others: Any) -> list[Any]:
        value, mean, square, beta1_power, beta2_power, rate, beta1, beta2, epsilon = others
        mean = mean + (1 - beta1) * (grad - mean)
        square = square + (1 - beta2) * (grad * grad - square)
        rate = rate * xp.sqrt(1 - beta2_power) / (1 - beta1_power)
        return [value - rate * mean / (xp.sqrt(square) + epsilon), mean, square]


class ApplyAdagrad(Update):
    inputs = "var:T accum:T lr:T grad:T scale:T*"
    writes, grad = 2, 3

    def updated(self, xp: ModuleType, op: Operation, grad: Any, *others: Any) -> list[Any]:
        value, squares, rate = others
        squares = squares + grad * grad
        return [value - rate * grad / xp.sqrt(squares), squares]


class ApplyRMSProp(Update):
    inputs = "var:T ms:T mom:T lr:T rho:T momentum:T epsilon:T grad:T scale:T*"
    writes, grad = 3, 7

    def updated(self, xp: ModuleType, op: Operation, grad: Any, *others: Any) -> list[Any]:
        value, *means, square, step, rate, decay, momentum, epsilon = others
        square = square + (1 - decay) * (grad * grad - square)
        means = [mean + (1 - decay) * (grad - mean) for mean in means]
        spread = square - sum(mean * mean for mean in means)
        step = momentum * step + rate * grad / xp.sqrt(spread + epsilon)
        return [value - step, *means, square, step]


class ApplyCenteredRMSProp(ApplyRMSProp):
    inputs = "var:T mg:T ms:T mom:T lr:T rho:T momentum:T epsilon:T grad:T scale:T*"
    writes, grad = 4, 8


class RowUpdate(Update, abstract=True):
    """A rule whose gradient has only some rows. The variable and its slots keep their other rows.

    The last input has the index of each row, as `SumByIndex` gives them: distinct, ascending, and
    padded with indices past the end. That op has checked them, since a commit must not fail.
    """

    def __init_subclass__(cls) -> None:
        cls.inputs = cls.inputs.replace("scale:T*", "indices:int64 scale:T*")
        super().__init_subclass__()

    def infer(self, op: Operation) -> Shapes:
        grad, (*others, indices), scale = self._apart(op.inputs)
        sizes = ranked(op.inputs[0])
        for slot in others[: self.writes]:
            shapes.merge(sizes, slot.sizes)
        for scalar in others[self.writes :]:
            ranked(scalar, 0)
        if not sizes or scale is not None:
            raise ValueError("the variable must have rows, and the gradient cannot be scaled")
        shapes.merge(grad.sizes, ranked(indices, 1) + sizes[1:])
        return [sizes] * self.writes

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        grad, (*others, indices), _ = self._apart(arrays)
        is_row = (indices >= 0) & (indices < len(others[0]))
        new_values = others[: self.writes]
        if grad.any() or not op.attrs["skip_zero_gradient"]:
            new_values = self.updated_rows(xp, op, grad[is_row], indices[is_row], *others)
        return new_values if self.writes > 1 else new_values[0]

    def updated_rows(
        self, xp: ModuleType, op: Operation, grad: Any, indices: Any, *others: Any
    ) -> list[Any]:
        """Return the new variable and slots."""
        tables = [table.copy() for table in others[: self.writes]]
        rows = self.updated(xp, op, grad, *(x[indices] for x in tables), *others[self.writes :])
        for table, new in zip(tables, rows, strict=True):
            table[indices] = new
        return tables

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        grad, (*others, indices), _ = self._apart(inputs)
        scalars, skips_zero = others[self.writes :], op.attrs["skip_zero_gradient"]
        return kernels.update_rows(_rule_of(op), outputs, grad, indices, scalars, skips_zero)


class ApplyGradientDescentToRows(RowUpdate, ApplyGradientDescent):
    pass


class ApplyMomentumToRows(RowUpdate, ApplyMomentum):
    pass


class ApplyAdagradToRows(RowUpdate, ApplyAdagrad):
    pass


class ApplyRMSPropToRows(RowUpdate, ApplyRMSProp):
    pass


class ApplyCenteredRMSPropToRows(RowUpdate, ApplyCenteredRMSProp):
    pass


class ApplyAdamToRows(RowUpdate, ApplyAdam):
    """As in TensorFlow, Adam alone moves the other rows too, as by a gradient of zero."""

    def updated_rows(
        self, xp: ModuleType, op: Operation, grad: Any, indices: Any, *others: Any
    ) -> list[Any]:
        whole = xp.zeros_like(others[0])
        whole[indices] = grad
        return self.updated(xp, op, whole, *others)
