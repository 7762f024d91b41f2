"""What all optimizers share: taking gradients, keeping slots, and grouping the updates."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from slimnet._base.collector import collector_paused
from slimnet._base.dtypes import DType
from slimnet._graph.autodiff import gradients
from slimnet._graph.graph import Graph, GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_default_graph, graph_of
from slimnet._ops import logic, sources, state
from slimnet._ops.indexed_slices import IndexedSlices
from slimnet._training.replica_sums import one_of_several, summed
from slimnet._training.slots import create_filled_slot, create_slot
from slimnet._training.variable_lists import flat_variables
from slimnet._variables.scope import variable_scope
from slimnet._variables.variable import Variable

Pairs = Iterable[tuple[Any, Variable]]

UPDATE_BUILDER: ContextVar[Callable[[Optimizer, Tensor, Variable], Any]] = ContextVar(
    "update builder", default=lambda optimizer, grad, var: optimizer._apply(grad, var)
)
"""Builds one variable's update. Through it a wrapper reaches any optimizer that another calls."""


@dataclass
class _State:
    """What one optimizer has made in one graph."""

    slots: dict[tuple[Operation, str], Variable] = field(default_factory=dict)
    non_slots: dict[str, Variable] = field(default_factory=dict)
    # The hyperparameters as tensors, for the `apply_gradients` call under way.
    scalars: dict[tuple[int, DType], tuple[Any, Tensor]] = field(default_factory=dict)


class Optimizer:
    """The base of the optimizers. One object can serve several graphs.

    A subclass overrides what it would in TensorFlow: ``_apply_dense(grad, var)``, and if need be
    ``_create_slots(var_list)``, ``_prepare()`` and ``_finish(update_ops, name_scope)``.
    `IndexedSlices` go to ``_apply_sparse(grad, var)`` with one row for each index, or to
    ``_apply_dense`` if there is none.

    Parameters
    ----------
    use_locking : bool
        A hint that is ignored: runs of a session never overlap.
    name : str
        Names the update, and the slots in checkpoints.
    use_own_namescope_for_non_slot_vars : bool
        Put `name` before that of a variable that is no slot, such as Adam's ``beta1_power``.

    Examples
    --------
    >>> class SignDescent(sn.train.Optimizer):
    ...     def _apply_dense(self, grad, var):
    ...         return var.assign_sub(0.5 * sn.sign(grad))
    >>> x = sn.Variable(3.0)
    >>> step = SignDescent(False, "SignDescent").minimize(x * x)
    >>> with sn.Session() as session:
    ...     session.run(x.initializer)
    ...     session.run(step)
    ...     print(session.run(x))
    2.5
    """

    GATE_NONE, GATE_OP, GATE_GRAPH = 0, 1, 2

    def __init__(
        self, use_locking: bool, name: str, use_own_namescope_for_non_slot_vars: bool = False
    ) -> None:
        if not name:
            raise ValueError("an optimizer must have a name")
        self._use_locking = use_locking
        self._name = name
        self._non_slot_scope = None
        if use_own_namescope_for_non_slot_vars:
            with variable_scope(None, name) as scope:
                self._non_slot_scope = f"{scope.name}/"
        self._slot_names: set[str] = set()

    def get_name(self) -> str:
        """Return the optimizer's name."""
        return self._name

    def minimize(
        self,
        loss: Any,
        global_step: Variable | None = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Operation:
        """Create the op that takes one step: `compute_gradients`, then `apply_gradients`."""
        pairs = self.compute_gradients(
            loss,
            var_list=var_list,
            gate_gradients=gate_gradients,
            aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
            grad_loss=grad_loss,
        )
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Variable]]:
        """Build the gradient of a loss by each variable.

        Parameters
        ----------
        loss : Tensor, or a function that returns one
        var_list : sequence of Variable, optional
            The default is the trainable variables.
        gate_gradients, aggregation_method, colocate_gradients_with_ops
            Hints that cannot change a result here. They are ignored.
        grad_loss : Tensor, optional
            A weight for each element of the loss.

        Returns
        -------
        list of (Tensor or None, Variable)
            None stands for a variable that the loss does not depend on.
        """
        if gate_gradients not in (self.GATE_NONE, self.GATE_OP, self.GATE_GRAPH):
            raise ValueError(
                f"gate_gradients is GATE_NONE, GATE_OP or GATE_GRAPH, not {gate_gradients!r}"
            )
        loss = convert_to_tensor(loss() if callable(loss) else loss)
        if var_list is None:
            var_list = loss.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)
        variables = flat_variables(var_list)
        if not variables:
            raise ValueError("No variables to optimize.")
        grads = gradients(loss, variables, grad_loss)
        if not loss.dtype.is_floating:
            raise ValueError(f"a loss is float32 or float64, but this is {loss!r}")
        return list(zip(grads, variables, strict=True))

    def apply_gradients(
        self,
        grads_and_vars: Pairs,
        global_step: Variable | None = None,
        name: str | None = None,
        skip_gradients_aggregation: bool = False,
    ) -> Operation:
        """Create the op that updates the variables by these gradients.

        Within a strategy's `run`, that is one update by the sum of all replicas' gradients.

        Parameters
        ----------
        grads_and_vars : iterable of (Tensor or None, Variable)
            A variable whose gradient is None is left alone.
        global_step : Variable, optional
            Gets one added to it.
        name : str, optional
        skip_gradients_aggregation : bool
            The replicas' gradients are combined already, so take the first's and not their sum.

        Returns
        -------
        Operation
        """
        if replica := one_of_several():
            terms = list(grads_and_vars)
            own = [None if g is None else _as_gradient(g, v) for g, v in terms]
            sums = summed(own, are_combined=skip_gradients_aggregation)
            whole = [(total, variable) for total, (_, variable) in zip(sums, terms, strict=True)]
            return replica._once(lambda: Optimizer.apply_gradients(self, whole, global_step, name))
        pairs = _with_gradients(list(grads_and_vars))
        graph = graph_of(variable for _, variable in pairs)
        with graph.as_default(), collector_paused():
            with graph.control_dependencies(None):
                self._create_slots([variable for _, variable in pairs])
            self._state(graph).scalars.clear()
            with graph.name_scope(name or self._name) as scope:
                self._prepare()
                updates = []
                for grad, variable in pairs:
                    with graph.name_scope(f"update_{variable.op.name}"):
                        tensor = _as_gradient(grad, variable)
                        updates.append(UPDATE_BUILDER.get()(self, tensor, variable))
                if global_step is None:
                    step = self._finish(updates, scope)
                else:
                    with graph.control_dependencies([self._finish(updates, "update")]):
                        step = state.assign_add(global_step, 1, name=scope).op
            graph.add_to_collection(GraphKeys.TRAIN_OP, step)
        return step

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """Return a variable's slot, such as ``"momentum"``, or None if it has none."""
        return self._state(var.graph).slots.get((var.op, name))

    def get_slot_names(self) -> list[str]:
        """Return the names of the slots made so far, sorted."""
        return sorted(self._slot_names)

    def variables(self) -> list[Variable]:
        """Return the variables that it has made in the default graph, sorted by name."""
        made = self._state(get_default_graph())
        return sorted([*made.slots.values(), *made.non_slots.values()], key=lambda v: v.name)

    def _apply(self, grad: Tensor, var: Variable) -> Any:
        if isinstance(grad, IndexedSlices):
            return self._apply_sparse_duplicate_indices(grad, var)
        return self._apply_dense(grad, var)

    # What a subclass overrides.

    def _create_slots(self, var_list: list[Variable]) -> None:
        """Make the slots of these variables."""

    def _prepare(self) -> None:
        """Build what the updates of all variables share."""

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        """Build the update of one variable."""
        return self._resource_apply_dense(grad, var)

    def _resource_apply_dense(self, grad: Tensor, var: Variable) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must override _apply_dense(grad, var)")

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Any:
        return self._apply_sparse(grad._summed(), var)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        """Build the update of some rows of one variable. No index occurs twice."""
        if hasattr(self, "_resource_apply_sparse"):
            return self._resource_apply_sparse(grad.values, var, grad.indices)
        return self._apply_dense(grad, var)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Operation:
        """Return the op, named `name_scope`, that runs the updates and whatever follows them."""
        return sources.group(*update_ops, name=name_scope)

    # What a subclass calls.

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        return self._filled_slot(var, 0, slot_name, op_name)

    def _filled_slot(self, var: Variable, number: float, slot_name: str, op_name: str) -> Variable:
        return self._slot(var, slot_name, lambda: create_filled_slot(var, op_name, number))

    def _get_or_make_slot(self, var: Variable, val: Any, slot_name: str, op_name: str) -> Variable:
        return self._slot(var, slot_name, lambda: create_slot(var, op_name, lambda: val))

    def _get_or_make_slot_with_initializer(
        self, var: Variable, initializer: Any, shape: Any, dtype: Any, slot_name: str, op_name: str
    ) -> Variable:
        return self._slot(
            var, slot_name, lambda: create_slot(var, op_name, lambda: initializer(shape, dtype))
        )

    def _create_non_slot_variable(
        self, initial_value: Any, name: str, colocate_with: Variable
    ) -> Variable:
        made = self._state(colocate_with.graph).non_slots
        if name not in made:
            scope = self._non_slot_scope
            with colocate_with.graph.name_scope(scope) if scope else nullcontext():
                made[name] = Variable(initial_value, trainable=False, name=name)
        return made[name]

    def _get_non_slot_variable(self, name: str, graph: Graph | None = None) -> Variable | None:
        return self._state(graph or get_default_graph()).non_slots.get(name)

    def _call_if_callable(self, param: Any) -> Any:
        return param() if callable(param) else param

    def _scalars(self, like: Variable, *values: Any) -> list[Tensor]:
        """Return hyperparameters (numbers, tensors or functions) in the type of a variable."""
        made = self._state(like.graph).scalars
        for value in values:
            if (id(value), like.dtype) not in made:
                scalar = self._call_if_callable(value)
                convert = logic.cast if isinstance(scalar, Operand) else convert_to_tensor
                # Holding the value keeps its id from going to another object.
                made[id(value), like.dtype] = value, convert(scalar, like.dtype)
        return [made[id(value), like.dtype][1] for value in values]

    def _slot(self, var: Variable, slot_name: str, create: Callable[[], Variable]) -> Variable:
        slots = self._state(var.graph).slots
        if (var.op, slot_name) not in slots:
            slots[var.op, slot_name] = create()
            self._slot_names.add(slot_name)
        return slots[var.op, slot_name]

    def _state(self, graph: Graph) -> _State:
        # The graph holds this, not the optimizer, which may outlive any number of graphs.
        holder: list[_State] = graph.get_collection_ref(("optimizer state", self))
        if not holder:
            holder.append(_State())
        return holder[0]


def _with_gradients(pairs: list[tuple[Any, Variable]]) -> list[tuple[Any, Variable]]:
    if not pairs:
        raise ValueError("No variables provided.")
    for _, variable in pairs:
        if not isinstance(variable, Variable):
            raise TypeError(f"an optimizer updates variables, not {variable!r:.80}")
    present = [(grad, variable) for grad, variable in pairs if grad is not None]
    if not present:
        names = ", ".join(variable.op.name for _, variable in pairs)
        raise ValueError(f"No gradients provided for any variable: the loss ignores {names:.400}")
    return present


def _as_gradient(grad: Any, variable: Variable) -> Tensor:
    if not variable.dtype.is_floating:
        raise ValueError(f"only float32 and float64 variables can be trained, not {variable!r}")
    if isinstance(grad, IndexedSlices):
        return grad._fitted(variable.shape)
    return convert_to_tensor(grad, None if isinstance(grad, Operand) else variable.dtype)
