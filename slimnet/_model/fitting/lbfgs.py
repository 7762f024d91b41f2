"""``optimizer="lbfgs"``: each step is one iteration of L-BFGS on all the examples.

`scipy.optimize.minimize` would want the loop for itself. Its parts, the inverse Hessian and the
line search, leave the loop to `Run`, so that hooks can validate, cut and resume as in any run.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Arrays, Batch, Examples, Part, as_arrays, with_role
from slimnet._graph.autodiff import gradients
from slimnet._graph.operation import Tensor
from slimnet._graph.traversal import descendants
from slimnet._model.fitting.default_optimizer import summed_for_outputs
from slimnet._model.fitting.replicas import Replicas
from slimnet._model.fitting.step import Step, StepResult
from slimnet._model.fitting.units import Unit
from slimnet._network.inference import DROPOUT, training_batch_norms
from slimnet._network.network import Network
from slimnet._network.pieces import weight_variables
from slimnet._ops import reductions, shaping, sources, unary
from slimnet._ops.families import is_filled_with, known_sizes
from slimnet._variables.variable import Variable

# It remembers so many steps, or for a large network as many as make so many numbers.
_MOST_PAIRS, _LEAST_PAIRS, _REMEMBERED_ELEMENTS = 50, 5, 1 << 23
# The examples go through in parts whose largest tensor has so many elements.
_PART_ELEMENTS = 1 << 20
_MOST_ELEMENTS_TO_LOAD = 1 << 27
# A channel's score is the spread of its gradient among batches. That of all examples is about 0.
_OBSERVED_EXAMPLES = 32
# One search narrows its step by a factor of about a thousand, and the next goes on from there.
_REACHES = 1, 1e-3, 1e-6, 1e-9
_MEMORY = "lbfgs/moves", "lbfgs/changes"
_PLAIN = Unit(np.ones(()))


def in_memory(examples: Examples) -> Examples:
    """Return the examples as arrays, or raise ValueError if there are too many for that."""
    if isinstance(examples, Arrays):
        return examples
    size = len(examples) * sum(array[0].size for array in examples.first.values())
    if size > _MOST_ELEMENTS_TO_LOAD:
        raise ValueError(
            f"optimizer='lbfgs' holds all examples in memory, and reads at most "
            f"{_MOST_ELEMENTS_TO_LOAD:,} numbers for that, not {size:,}; leave `optimizer` out"
        )
    chunks = [{key: np.array(x) for key, x in each.items()} for each in examples.chunks()]
    if len({tuple(x.shape[1:] for x in each.values()) for each in chunks}) > 1:
        raise ValueError("optimizer='lbfgs' makes one batch of all examples, which needs one shape")
    return Arrays({key: np.concatenate([each[key] for each in chunks]) for key in chunks[0]})


def check_is_steady(network: Network) -> None:
    """Raise ValueError unless the loss follows from the weights, as a line search needs."""
    for op in network.operations:
        is_off = op.type == DROPOUT and (
            not op.attrs["is_training"] or is_filled_with(op.inputs[1], 1)
        )
        if op.definition.writes or (op.definition.random and not is_off):
            what = "changes a variable" if op.definition.writes else "draws at random"
            raise ValueError(
                f"optimizer='lbfgs' needs the same loss each time, but {op.name} {what}"
            )


class _Point(NamedTuple):
    """What one pass over the examples finds. The gradient is by the move, and in its units."""

    objective: float
    gradient: Array
    losses: Array


class LbfgsStep(Step):
    """The weights move in the recipe's units, so the data's own do not matter."""

    shuffles = False
    _here: _Point

    def _own_part(self, whole: Tensor) -> Tensor:
        if not hasattr(self, "_share"):
            self._share = sources.placeholder(self.dtype, (), "share")
        part: Tensor = whole * self._share
        return part

    def _moves(self, flat: Tensor) -> dict[str, Tensor]:
        """Build, from one vector, what is added to each variable."""
        layers, units, moves = weight_variables(self.network), self._recipe.units, {}
        sizes = {each.op.name: known_sizes(each.value()) for each in self.variables}
        ends = accumulate(map(math.prod, sizes.values()))
        for (name, shape), end in zip(sizes.items(), ends, strict=True):
            move, unit = shaping.reshape(flat[end - math.prod(shape) : end], shape), units.get(name)
            moves[name] = unit.whitened(move) * unit.size if unit else move
        for name, layer in layers.items():
            centre, bias = units.get(name, _PLAIN).centre, layer.bias_variable
            if centre is not None and name in moves and bias in moves:
                moves[bias] -= summed_for_outputs(layer, moves[name] * centre, moves[bias])
        return moves

    def _decay(self) -> list[Tensor]:
        """Build the penalty whose gradient is `weight_decay` times the weights, in their units."""
        terms, layers = [], weight_variables(self.network) if self._options.weight_decay else {}
        for variable in self.variables:
            if variable.op.name in layers:
                size = self._recipe.units.get(variable.op.name, _PLAIN).size
                inverse = np.divide(1, size, out=np.zeros(size.shape), where=size > 0)
                squares = reductions.reduce_sum(unary.square(variable * inverse))
                terms.append(self._own_part(squares * (self._options.weight_decay / 2)))
        return terms

    def _updated(self, grads: list[Any], penalty: list[Tensor]) -> Any:
        self._size = sum(math.prod(known_sizes(each.value())) for each in self.variables)
        self._move = sources.placeholder(self.dtype, (self._size,), "move")
        # The variables hold the point that is being tried, and these the last one that was kept.
        self._kept = [Variable(each.value(), False, [], name="kept") for each in self.variables]
        moves = [*self._moves(self._move).values()]
        triples = zip(self.variables, self._kept, moves, strict=True)
        self._go = sources.group(*(now.assign(kept + move) for now, kept, move in triples))
        self._keep = sources.group(*(kept.initializer for kept in self._kept))
        total = sum([*penalty, *self._decay()], self._own_part(sources.zeros((), self.dtype)))
        total += self.objective
        slopes = gradients(total, self.variables, unconnected_gradients="zero")
        (slope,) = gradients(moves, self._move, [each._without_rows() for each in slopes])
        return [total, slope]

    def start(self, own: Mapping[str, Array] | None, n_draws: int, replicas: Replicas) -> None:
        self.session.run(self._keep)
        # What was learned of the curvature does not outlast a cut.
        fits = own is not None and own[_MEMORY[0]].shape[1] == self._size
        self._memory = [own[x] if own and fits else np.empty((0, self._size)) for x in _MEMORY]
        self._parts: list[dict[Any, Any]] = []

    def _divided(self, part: Part) -> list[dict[Any, Any]]:
        """Return the feeds for each part of the examples. One has all if they affect each other."""
        network, columns = self.network, as_arrays(part.columns)
        fed = descendants((x.op for x in network.inputs.values()), network.operations)
        sizes = {name: x.shape[1:] for name, x in with_role(columns, "input").items()}
        largest = max(
            math.prod(size or 1 for size in op.outputs[0].sizes or ())
            for op in network.at_batch_size(1, sizes).per_example
        )
        is_joint = training_batch_norms(network) or any(y.op in fed for y in network.penalties)
        count = part.size if is_joint else max(_PART_ELEMENTS // largest, 1)
        return [
            self.feeds(part._replace(columns={key: x[at:][:count] for key, x in columns.items()}))
            | {self._share: min(count, part.size - at) / part.size}
            for at in range(0, part.size, count)
        ]

    def _point(self, move: Array) -> _Point:
        with np.errstate(all="ignore"):
            moved = {self._move: move.astype(self.dtype.numpy)}
            fetches = [*self._update, *self._losses]
            self.session.run(self._go, moved)
            objective, gradient, losses = 0.0, np.zeros(self._size), np.zeros(len(self._losses))
            for feeds in self._parts:
                total, slope, *own = self.session.run(fetches, feeds | moved)
                objective += float(total)
                gradient += slope
                losses += own
        if math.isfinite(objective) and np.isfinite(gradient).all():
            return _Point(objective, gradient, losses)
        return _Point(math.inf, np.zeros(self._size), losses + math.nan)

    def _direction(self) -> Array:
        from scipy.optimize import LbfgsInvHessProduct

        (moves, changes), gradient = self._memory, self._here.gradient
        if not len(moves):
            return -gradient / float(np.linalg.norm(gradient))
        # SciPy starts from the identity, and this from the curvature that the last step met.
        scale = moves[-1] @ changes[-1] / (changes[-1] @ changes[-1])
        direction: Array = -scale * LbfgsInvHessProduct(moves / scale, changes).matvec(gradient)
        return direction

    def _search(self, direction: Array) -> tuple[Array, _Point]:
        """Return the move to the lowest point that a line search finds, and that point."""
        from scipy.optimize import line_search

        found = {0.0: self._here}

        def at(length: Array) -> _Point:
            if length[0] not in found:
                found[length[0]] = self._point(length[0] * direction)
            return found[length[0]]

        with warnings.catch_warnings(), np.errstate(all="ignore"):
            # At a kink no point may meet its conditions, but a lower one will do.
            warnings.filterwarnings("ignore", ".*line search")
            for reach in _REACHES:
                line_search(
                    lambda length: at(length).objective,
                    lambda length: at(length).gradient[None] @ direction,
                    np.zeros(1), np.full(1, reach),
                )  # fmt: skip
                if best := min(found, key=lambda length: found[length].objective):
                    break
        return best * direction, found[best]

    def _iterate(self) -> None:
        """Go to a lower point. Where the curvature leads to none, forget it and go downhill."""
        while self._here.gradient.any():
            move, point = self._search(self._direction())
            self.session.run(self._go, {self._move: move.astype(self.dtype.numpy)})
            if point is not self._here:
                self.session.run(self._keep)
                change, self._here = point.gradient - self._here.gradient, point
                if move @ change > 1e-10 * np.linalg.norm(move) * np.linalg.norm(change) > 0:
                    most = min(max(_REMEMBERED_ELEMENTS // self._size, _LEAST_PAIRS), _MOST_PAIRS)
                    pairs = zip(self._memory, (move, change), strict=True)
                    self._memory = [np.vstack([old[1 - most :], new]) for old, new in pairs]
                return
            if not len(self._memory[0]):
                break
            self._memory = [each[:0] for each in self._memory]
        self.has_converged = True

    def take(self, batch: Batch, rate: float, n_draws: int, observes: bool) -> StepResult:
        """Take one iteration, and return the losses at its end. Every batch is the same."""
        (part,), observed = batch.parts, None
        if not self._parts:
            self._parts = self._divided(part)
            self._here = self._point(np.zeros(self._size))
        if not self.has_converged:
            self._iterate()
        if observes and self._observed:
            rows = np.random.default_rng(n_draws).integers(part.size, size=_OBSERVED_EXAMPLES)
            few = {key: x[rows] for key, x in as_arrays(part.columns).items()}
            observed = self.session.run(self._observed[0], self.feeds(part._replace(columns=few)))
        return self._result(batch.size, self._here.losses.tolist(), observed)

    def slot_owners(self) -> dict[str, str]:
        return {}

    def values(self) -> dict[str, Array]:
        # Ctrl-C may have come while the variables were at a point that is only tried.
        kept = self.session.run(self._kept)
        return super().values() | {x.op.name: y for x, y in zip(self.variables, kept, strict=True)}

    def own_values(self) -> dict[str, Array]:
        return dict(zip(_MEMORY, self._memory, strict=True))
