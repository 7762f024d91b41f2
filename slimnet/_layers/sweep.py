"""One pass of a recurrent cell over a batch of sequences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from slimnet._base import nest
from slimnet._base.shapes import TensorShape
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._ops import joining, logic, shaping, sources
from slimnet._ops.scan_tracing import scan
from slimnet._variables.scope import get_variable_scope, variable_scope


def has_sequence_op(cell: Any) -> bool:
    """Tell whether a cell, or one within it, can take all the steps in one op."""
    return bool(getattr(cell, "_has_sequence_op", False))


def stacked(steps: Sequence[Any], axis: int = 0) -> Any:
    """Turn a list of nested tensors into nested stacks."""
    columns = zip(*map(nest.flatten, steps), strict=True)
    return nest.pack_like(steps[0], [joining.stack(column, axis) for column in columns])


def unstacked(stacks: Any, axis: int = 0) -> list[Any]:
    """Undo `stacked`."""
    columns = [joining.unstack(stack, axis=axis) for stack in nest.flatten(stacks)]
    return [nest.pack_like(stacks, step) for step in zip(*columns, strict=True)]


def _where(taken: Tensor, new: Tensor, old: Tensor | None = None) -> Tensor:
    """Choose along the leading axes that `taken` has. A scalar belongs to no example."""
    if new.sizes is None:
        raise ValueError(f"with sequence_length, the rank of {new.name} must be known")
    if not new.sizes:
        return new
    for _ in new.sizes[len(taken.sizes or ()) :]:
        taken = shaping.expand_dims(taken, -1)
    return logic.where_v2(taken, new, sources.zeros([], new.dtype) if old is None else old)


def _finite_padding(taken: Tensor, x: Tensor) -> Tensor:
    """Replace NaN and infinity past an example's end, which a gradient of zero cannot cancel."""
    if not (x.dtype.is_floating and x.sizes):
        return x
    # Finite padding stays, since a cell may not be defined at zero.
    return _where(taken, x, logic.where_v2(logic.is_finite(x), x, 0))


def _one_step(cell: Any, inputs: Any, state: Any, taken: Tensor | None) -> tuple[Any, Any]:
    if taken is not None:
        inputs = nest.map_leaves(lambda x: _finite_padding(taken, x), inputs)
    outputs, new_state = nest.map_leaves(convert_to_tensor, tuple(cell(inputs, state)))
    olds, news = nest.flatten(state), nest.flatten(new_state)
    if len(olds) != len(news):
        raise ValueError(
            f"{type(cell).__name__} was given a state of {len(olds)} tensors, but gave {len(news)}"
        )
    if taken is None:
        return outputs, new_state
    kept = [_where(taken, new, old) for new, old in zip(news, olds, strict=True)]
    return nest.map_leaves(lambda y: _where(taken, y), outputs), nest.pack_like(new_state, kept)


@dataclass(frozen=True)
class Sweep:
    """How to pass over the sequences. Inputs, outputs and states are tensors, or nests of them.

    Attributes
    ----------
    lengths : Tensor or None
        From this step on, an example's output is zero and its state stays.
    reverse : bool
        Whether the steps run from the last to the first. Each output stays beside its input.
    unrolls : bool
        Whether a cell without a sequence op is called for each step, or once for a `Scan`.
    time_axis : {0, 1}
    """

    lengths: Tensor | None
    reverse: bool
    unrolls: bool
    time_axis: int = 0

    def run(self, cell: Any, inputs: Any, state: Any) -> tuple[Any, Any]:
        """Return the outputs at all steps, and the last state."""
        if has_sequence_op(cell) and isinstance(inputs, Tensor):
            outputs, state = cell._sweep(inputs, state, self)
        elif self.unrolls or nest.flatten(inputs)[0]._is_eager:
            steps, state = self.unroll(cell, unstacked(inputs, self.time_axis), state)
            outputs = stacked(steps, self.time_axis)
        else:
            outputs, state = self._scan(cell, inputs, state)
        return outputs, state

    def unroll(self, cell: Any, steps: Sequence[Any], state: Any) -> tuple[list[Any], Any]:
        """Call a cell on each of a list of inputs."""
        outputs, scope = list(steps), get_variable_scope()
        for count, t in enumerate(range(len(steps))[:: -1 if self.reverse else 1]):
            taken = None if self.lengths is None else t < self.lengths
            with variable_scope(scope, reuse=count > 0, auxiliary_name_scope=False):
                outputs[t], state = _one_step(cell, steps[t], state, taken)
        return outputs, state

    def step_shape(self, x: Tensor) -> TensorShape:
        """Return the shape of one step of a sequence."""
        return TensorShape(x.sizes and (x.sizes[1 - self.time_axis], *x.sizes[2:]))

    def zeroed(self, outputs: Tensor) -> Tensor:
        """Set to zero what lies beyond each example's length."""
        if self.lengths is None:
            return outputs
        return _where(self._swap_time(self._taken(self.lengths, outputs)), outputs)

    def _taken(self, lengths: Tensor, sequence: Tensor) -> Tensor:
        times = sources.arange(shaping.shape(sequence)[self.time_axis])
        return shaping.expand_dims(times, 1) < lengths

    def _swap_time(self, x: Tensor) -> Tensor:
        if not self.time_axis:
            return x
        if x.sizes is None:
            raise ValueError(f"unless time_major is true, the rank of {x.name} must be known")
        return shaping.transpose(x, [1, 0, *range(2, len(x.sizes))])

    def _scan(self, cell: Any, inputs: Any, state: Any) -> tuple[Any, Any]:
        traced: list[Any] = []

        def step(slices: list[Tensor], carries: list[Tensor]) -> tuple[list[Any], list[Any]]:
            taken = None if self.lengths is None else slices[-1]
            given = nest.pack_like(inputs, slices), nest.pack_like(state, carries)
            traced.extend(_one_step(cell, *given, taken))
            return nest.flatten(traced[0]), nest.flatten(traced[1])

        leaves = nest.flatten(inputs)
        masks = [] if self.lengths is None else [self._taken(self.lengths, leaves[0])]
        sequences = [*map(self._swap_time, leaves), *masks]
        outputs, last = scan(step, sequences, nest.flatten(state), self.reverse)
        batches = map(self._swap_time, outputs)
        return nest.pack_like(traced[0], batches), nest.pack_like(traced[1], last)
