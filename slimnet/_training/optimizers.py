"""The built-in optimizers. Each updates a variable and its slots with one op."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import control_dependencies, get_default_graph
from slimnet._ops import logic, sources, updates
from slimnet._training.optimizer import Optimizer
from slimnet._variables.variable import Variable


class FusedOptimizer(Optimizer):
    """An optimizer whose update is one of the ops that can skip a gradient of zeros."""

    def _fused_update(self, grad: Tensor, var: Variable, **attrs: Any) -> Operation:
        raise NotImplementedError

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        return self._fused_update(grad, var)


class GradientDescentOptimizer(FusedOptimizer):
    """``var -= learning_rate * grad``.

    Parameters
    ----------
    learning_rate : float, scalar Tensor, or a function that returns one
    use_locking : bool
        A hint that is ignored.
    name : str

    Examples
    --------
    >>> x = sn.Variable(3.0)
    >>> step = sn.train.GradientDescentOptimizer(0.25).minimize(x * x)
    >>> with sn.Session() as session:
    ...     session.run(sn.global_variables_initializer())
    ...     session.run(step)
    ...     print(session.run(x))
    1.5
    """

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate

    def _fused_update(self, grad: Tensor, var: Variable, **attrs: Any) -> Operation:
        (rate,) = self._scalars(var, self._learning_rate)
        return updates.ApplyGradientDescent.write(var, rate, grad, **attrs).op


class MomentumOptimizer(FusedOptimizer):
    """``velocity = momentum * velocity + grad``, then ``var -= learning_rate * velocity``.

    The velocity is the slot ``"momentum"``.

    Parameters
    ----------
    learning_rate, momentum : float, scalar Tensor, or a function that returns one
    use_locking : bool
        A hint that is ignored.
    name : str
    use_nesterov : bool
        Step by ``grad + momentum * velocity`` instead.

    Examples
    --------
    >>> x = sn.Variable(3.0, name="x")
    >>> optimizer = sn.train.MomentumOptimizer(0.1, 0.9)
    >>> step = optimizer.minimize(x * x)
    >>> optimizer.get_slot(x, "momentum").name
    'x/Momentum:0'
    """

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate
        self._momentum = momentum
        self._use_nesterov = bool(use_nesterov)

    def _create_slots(self, var_list: list[Variable]) -> None:
        for var in var_list:
            self._zeros_slot(var, "momentum", self._name)

    def _fused_update(self, grad: Tensor, var: Variable, **attrs: Any) -> Operation:
        rate, momentum = self._scalars(var, self._learning_rate, self._momentum)
        velocity = self.get_slot(var, "momentum")
        return updates.ApplyMomentum.write(
            var, velocity, rate, grad, momentum, use_nesterov=self._use_nesterov, **attrs
        ).op


class AdamOptimizer(FusedOptimizer):
    """Adam (Kingma and Ba, 2015), with `epsilon` added after the root as in TensorFlow.

    The slots are ``"m"`` and ``"v"``. The betas are rounded to float32, the type in which
    checkpoints hold their powers.

    Parameters
    ----------
    learning_rate, beta1, beta2, epsilon : float, scalar Tensor, or a function that returns one
    use_locking : bool
        A hint that is ignored.
    name, use_own_namescope_for_non_slot_vars
        As for `Optimizer`.

    Examples
    --------
    >>> x = sn.Variable(3.0, name="x")
    >>> optimizer = sn.train.AdamOptimizer()
    >>> step = optimizer.minimize(x * x)
    >>> [variable.op.name for variable in optimizer.variables()]
    ['beta1_power', 'beta2_power', 'x/Adam', 'x/Adam_1']
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
        use_own_namescope_for_non_slot_vars: bool = False,
    ) -> None:
        super().__init__(use_locking, name, use_own_namescope_for_non_slot_vars)
        self._lr = learning_rate
        self._beta1, self._beta2 = _in_float32(beta1), _in_float32(beta2)
        self._epsilon = epsilon

    def _create_slots(self, var_list: list[Variable]) -> None:
        for name, beta in (("beta1_power", self._beta1), ("beta2_power", self._beta2)):
            start = _in_float32(self._call_if_callable(beta))
            self._create_non_slot_variable(start, name, var_list[0])
        for var in var_list:
            self._zeros_slot(var, "m", self._name)
            self._zeros_slot(var, "v", self._name)

    def _get_beta_accumulators(self) -> tuple[Variable, Variable]:
        made = self._state(get_default_graph()).non_slots
        return made["beta1_power"], made["beta2_power"]

    def _fused_update(self, grad: Tensor, var: Variable, **attrs: Any) -> Operation:
        scalars = self._scalars(
            var, *self._get_beta_accumulators(), self._lr, self._beta1, self._beta2, self._epsilon
        )
        slots = self.get_slot(var, "m"), self.get_slot(var, "v")
        return updates.ApplyAdam.write(var, *slots, *scalars, grad, **attrs).op

    def _finish(self, update_ops: list[Any], name_scope: str) -> Operation:
        powers = self._get_beta_accumulators()
        betas = self._scalars(powers[0], self._beta1, self._beta2)
        with control_dependencies(update_ops):
            advanced = [x.assign(x * beta) for x, beta in zip(powers, betas, strict=True)]
        return sources.group(*update_ops, *advanced, name=name_scope)


class AdagradOptimizer(FusedOptimizer):
    """``accumulator += grad ** 2``, then ``var -= learning_rate * grad / sqrt(accumulator)``.

    Parameters
    ----------
    learning_rate : float, scalar Tensor, or a function that returns one
    initial_accumulator_value : float
        What the slot ``"accumulator"`` starts at. It must be positive.
    use_locking : bool
        A hint that is ignored.
    name : str

    Examples
    --------
    >>> x = sn.Variable(3.0, name="x")
    >>> optimizer = sn.train.AdagradOptimizer(0.1)
    >>> step = optimizer.minimize(x * x)
    >>> optimizer.get_slot_names()
    ['accumulator']
    """

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if not initial_accumulator_value > 0:
            raise ValueError(
                f"initial_accumulator_value must be positive: {initial_accumulator_value}"
            )
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate
        self._initial_accumulator_value = initial_accumulator_value

    def _create_slots(self, var_list: list[Variable]) -> None:
        for var in var_list:
            self._filled_slot(var, self._initial_accumulator_value, "accumulator", self._name)

    def _fused_update(self, grad: Tensor, var: Variable, **attrs: Any) -> Operation:
        (rate,) = self._scalars(var, self._learning_rate)
        squares = self.get_slot(var, "accumulator")
        return updates.ApplyAdagrad.write(var, squares, rate, grad, **attrs).op


class RMSPropOptimizer(FusedOptimizer):
    """Divides the gradient by the root of a moving average of its square, which starts at one.

    The slots are ``"rms"``, ``"momentum"`` and, if it is centered, ``"mg"``.

    Parameters
    ----------
    learning_rate, decay, momentum, epsilon : float, scalar Tensor, or a function that returns one
        `epsilon` is added under the root.
    use_locking : bool
        A hint that is ignored.
    centered : bool
        Use the variance of the gradient instead of its mean square.
    name : str

    Examples
    --------
    >>> x = sn.Variable(3.0, name="x")
    >>> optimizer = sn.train.RMSPropOptimizer(0.1, centered=True)
    >>> step = optimizer.minimize(x * x)
    >>> optimizer.get_slot_names()
    ['mg', 'momentum', 'rms']
    """

    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate, self._decay = learning_rate, decay
        self._momentum, self._epsilon = momentum, epsilon
        self._centered = centered

    def _create_slots(self, var_list: list[Variable]) -> None:
        for var in var_list:
            self._filled_slot(var, 1, "rms", self._name)
            if self._centered:
                self._zeros_slot(var, "mg", self._name)
            self._zeros_slot(var, "momentum", self._name)

    def _fused_update(self, grad: Tensor, var: Variable, **attrs: Any) -> Operation:
        rule = updates.ApplyCenteredRMSProp if self._centered else updates.ApplyRMSProp
        names = ["mg", "rms", "momentum"] if self._centered else ["rms", "momentum"]
        slots = [self.get_slot(var, name) for name in names]
        scalars = self._scalars(
            var, self._learning_rate, self._decay, self._momentum, self._epsilon
        )
        return rule.write(var, *slots, *scalars, grad, **attrs).op


def _in_float32(value: Any) -> Any:
    if isinstance(value, Operand):
        return logic.cast(value, dtypes.float32)
    return value if callable(value) else np.float32(value)
