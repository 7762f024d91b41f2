"""Training on one task at a time, without disturbing the variables of the others."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from slimnet._base import nest
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import control_dependencies
from slimnet._ops import logic, reductions, sources, state
from slimnet._ops.indexed_slices import IndexedSlices, stored_values
from slimnet._training.optimizer import UPDATE_BUILDER, Optimizer, Pairs
from slimnet._training.optimizers import FusedOptimizer
from slimnet._variables.variable import Variable

# The methods by which a subclass changes an update.
_RULES = (
    "_apply_dense",
    "_apply_sparse",
    "_apply_sparse_duplicate_indices",
    "_resource_apply_sparse",
)


class MultitaskOptimizerWrapper(Optimizer):
    """Makes an optimizer leave a variable and its slots alone when its gradient is all zeros.

    Otherwise momentum keeps moving the head of a task that the batch has no example of. What all
    variables share still advances: the global step, and Adam's powers of its betas.

    Parameters
    ----------
    opt : Optimizer
        It is not changed, and shares its slots with the wrapper.

    Examples
    --------
    >>> x, grad = sn.Variable(0.0), sn.placeholder(sn.float32, [])
    >>> optimizer = sn.train.MultitaskOptimizerWrapper(sn.train.MomentumOptimizer(1.0, 0.9))
    >>> step = optimizer.apply_gradients([(grad, x)])
    >>> with sn.Session() as session:
    ...     session.run(sn.global_variables_initializer())
    ...     session.run(step, {grad: 2.0})
    ...     session.run(step, {grad: 0.0})
    ...     print(session.run(x))
    -2.0
    """

    def __init__(self, opt: Optimizer) -> None:
        if not isinstance(opt, Optimizer):
            raise TypeError(f"only an Optimizer can be wrapped, not {opt!r:.80}")
        super().__init__(False, opt.get_name())
        self._opt = opt

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_opt"), name)

    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Variable]]:
        """Return the wrapped optimizer's gradients."""
        return self._opt.compute_gradients(*args, **kwargs)

    def apply_gradients(
        self,
        grads_and_vars: Pairs,
        global_step: Variable | None = None,
        name: str | None = None,
        skip_gradients_aggregation: bool = False,
    ) -> Operation:
        """Create the op that updates those variables whose gradients are not all zeros."""
        # An optimizer of the user's may not know the argument.
        options = {"skip_gradients_aggregation": True} if skip_gradients_aggregation else {}
        token = UPDATE_BUILDER.set(_UpdatesUnlessZero().build)
        try:
            return self._opt.apply_gradients(
                grads_and_vars, global_step=global_step, name=name, **options
            )
        finally:
            UPDATE_BUILDER.reset(token)

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """Return the wrapped optimizer's slot."""
        return self._opt.get_slot(var, name)

    def get_slot_names(self) -> list[str]:
        """Return the names of the wrapped optimizer's slots."""
        return self._opt.get_slot_names()

    def variables(self) -> list[Variable]:
        """Return the wrapped optimizer's variables."""
        return self._opt.variables()


class _UpdatesUnlessZero:
    """Builds the updates of one `apply_gradients` call."""

    def __init__(self) -> None:
        # For a variable that several updates write, such as a counter, the last write so far.
        self._last_write: dict[Operation, Tensor] = {}

    def build(self, optimizer: Optimizer, grad: Tensor, var: Variable) -> Any:
        rules, own = _RULES if isinstance(grad, IndexedSlices) else _RULES[:1], type(optimizer)
        if all(getattr(own, x, None) is getattr(FusedOptimizer, x, None) for x in rules):
            assert isinstance(optimizer, FusedOptimizer)
            return optimizer._fused_update(grad, var, skip_zero_gradient=True)
        # Any other update is done and then undone. With `cond`, each variable's gradient would be
        # computed once more to choose a plan, and each set of idle variables would need its own.
        is_active = reductions.reduce_any(logic.not_equal(stored_values(grad), 0))
        start = var.graph.version
        update = sources.group(*nest.flatten(optimizer._apply(grad, var)))
        written = dict.fromkeys(_written_by(update, start))
        return sources.group(update, *(self._undo(x, update, is_active) for x in written))

    def _undo(self, variable: Operation, update: Operation, is_active: Tensor) -> Tensor:
        (reference,) = variable.outputs
        old = sources.identity(self._last_write.get(variable, reference))
        with control_dependencies([update]):
            kept = logic.where_v2(is_active, sources.identity(reference), old)
        self._last_write[variable] = state.assign(reference, kept)
        return self._last_write[variable]


def _written_by(update: Operation, start: int) -> Iterator[Operation]:
    """Yield the variables that are written by those ops of an update that date from `start` on."""
    seen, unvisited = {update}, [update]
    while unvisited:
        op = unvisited.pop()
        yield from filter(None, map(state.holder, op.inputs[: op.definition.writes]))
        for before in (*(x.op for x in op.inputs), *op.control_inputs):
            if before.position >= start and before not in seen:
                seen.add(before)
                unvisited.append(before)
