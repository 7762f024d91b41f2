"""When `shrink` scores channels, when it cuts, and how far each cut goes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._model.budget import Budget, limits_of
from slimnet._model.fitting.step import Probe
from slimnet._model.memory import memory_of
from slimnet._model.shrinking.memory import Bytes
from slimnet._model.shrinking.resources import check_reachable, constraints_of
from slimnet._model.state import State
from slimnet._network.layers import Layer
from slimnet._network.network import Network
from slimnet._ops import reductions
from slimnet._ops.attention import Attention
from slimnet._ops.families import layout_is_known
from slimnet._pruning.channels import FIXED, Channels
from slimnet._pruning.constraints import cut_towards
from slimnet._pruning.pricing import Pricing
from slimnet._pruning.surgery import Surgery

# The shares of the run at which cutting starts, if the model is not trained yet, and ends.
_FIRST_CUT, _LAST_CUT = 0.1, 0.4
_MAX_CUTS = 20
# Each cut plans the step anew, and scores need some batches to settle.
_LEAST_STEPS_PER_CUT = 8
_SCORED_STEPS = 64
_SCORE_DECAY = 0.98
# With fewer steps than this, times the share that goes, all of them are needed at the final size.
_STEPS_TO_CUT_SLOWLY = 1000
BEFORE_ALL = -1


def _gate(x: Tensor, grad: Tensor | None, axis: int | None) -> Tensor:
    others = [other for other in range(len(x.sizes or ())) if other != axis]
    return reductions.reduce_sum(x * (0.0 if grad is None else grad), others)


class Schedule(Probe):
    """Lowers a network's cost to a budget, geometrically, during the first part of a run.

    Channels are analysed once, and every cut is made in the original graph.

    Attributes
    ----------
    constraints : list of Constraint
    surgery : Surgery
        All the cuts so far.
    scores : array
        For each group, a decaying sum of its squared gate gradient: a first-order estimate of how
        much the loss would change without it.
    sites : list of Layer
        The layers that are left, and read channels which can be cut.
    statistics : list
        The reductions that are left, and run over such channels, each with that axis.
    queries : list of Tensor
        Those of the attentions that are left and can be narrowed. No layer reads them.
    """

    method, is_exact = "taylor", False

    def __init__(
        self,
        state: State,
        budget: Budget,
        keep: Sequence[str],
        multiple: int | None,
        quantize: bool,
    ) -> None:
        self.original = state
        self.channels = channels = Channels(state.network, keep, self.is_exact)
        self.pricing = Pricing(channels, multiple)
        self.budget = budget
        self.constraints = constraints_of(budget, state, self.pricing, quantize)
        self._whole_cost = self.pricing.cost(self.pricing.full)
        # Sites that share a tensor of weights share its gradient, which must count once.
        self._sites: list[Layer] = list({
            (site.weights, site.reads): site
            for site in channels.sites
            if site.reads is not None and np.any(channels.grid(site.weights, site.reads) >= 0)
        }.values())  # fmt: skip
        self._statistics = [
            (op, axis)
            for op in state.network.per_example
            if isinstance(op.definition, reductions.Reduction) and layout_is_known(op)
            for axis in reductions.reduced_axes(op)
            if np.any(channels.grid(op.inputs[0], axis) >= 0)
        ]
        self._attentions = [
            op
            for op in state.network.per_example
            if isinstance(op.definition, Attention)
            and np.any(channels.places(op.inputs[0], -1) >= 0)
        ]
        self._is_trained = False
        self.scores = np.zeros(channels.n_groups)
        self.set_alive(np.ones(channels.n_groups, bool))

    @property
    def depth(self) -> float:
        """The share that must go of whichever resource must lose the most."""
        return 1 - min(each.share for each in self.constraints)

    @property
    def is_within_limits(self) -> bool:
        """Whether the FLOPs and the parameters are."""
        return not np.greater(self.cost, limits_of(self.budget, self._whole_cost)).any()

    @property
    def has_gates(self) -> bool:
        """Whether there is anything to score."""
        return bool(self.sites or self.statistics or self.queries)

    def excess(self, alive: Array) -> float:
        """Return how far the prices of these groups are over their limits, in shares of all."""
        ceilings = [each.ceiling(1, self.surgery.alive) for each in self.constraints]
        counts = self.pricing.counts(alive)
        return sum(max(x.price(counts) - x.amount, 0) / max(x.price.full, 1) for x in ceilings)

    def is_met_by(self, result: State) -> bool:
        """Tell whether a network of the present widths is within the limits on memory.

        If not, the next cut goes further. Raise ValueError if none can.
        """
        limits = [each for each in self.constraints if isinstance(each, Bytes)]
        if not limits:
            return True
        memory = memory_of(result)
        unmet = [each for each in limits if not each.is_met_by(self.surgery.alive, memory)]
        for each in unmet:
            check_reachable(each)
        return not unmet

    def plan(self, n_steps: int, is_recovering: bool) -> dict[int, float]:
        """Return how far towards the budget to cut after each of some steps, and `BEFORE_ALL`."""
        cuts, self._scored = self.timetable(n_steps, is_recovering)
        self._is_trained = is_recovering
        start = self.share_at_once(n_steps) if is_recovering else 0
        if start == 1:
            return self.without_later_cuts()
        ahead = np.linspace(start, 1, len(cuts) + 1)[1:].tolist()
        return ({BEFORE_ALL: start} if start else {}) | dict(zip(cuts, ahead, strict=True))

    def without_later_cuts(self) -> dict[int, float]:
        """Return the plan that goes all the way before the first step, and score no step."""
        self._scored = set()
        return {BEFORE_ALL: 1}

    def share_at_once(self, n_steps: int) -> float:
        """Return how far at least to cut a model that knows the task before its first step."""
        return 1 if n_steps * self.depth < _STEPS_TO_CUT_SLOWLY else 0.5

    def is_due(self, index: int) -> bool:
        return index in self._scored

    def timetable(self, n_steps: int, is_trained: bool) -> tuple[list[int], set[int]]:
        """Return the steps after which to cut, and the steps on which to score."""
        first, last = (0 if is_trained else _FIRST_CUT * n_steps), _LAST_CUT * n_steps
        n_cuts = min(max(int((last - first) / _LEAST_STEPS_PER_CUT), 3), _MAX_CUTS)
        cuts = sorted({int(step) for step in np.linspace(first, last, n_cuts + 1)[1:]})
        scored = {step for cut in cuts for step in range(cut - _SCORED_STEPS + 1, cut + 1)}
        return cuts, scored if self.has_gates else set()

    def set_alive(self, alive: Array) -> None:
        """Make these the groups that are left."""
        self.surgery = Surgery(self.channels, alive)
        self.cost = self.pricing.cost(self.pricing.counts(alive))
        self.sites = [site for site in self._sites if self.surgery.has(site.op)]
        self.statistics = [(op, axis) for op, axis in self._statistics if self.surgery.has(op)]
        axes = [(site.weights, site.reads or 0) for site in self.sites]
        axes += [(op.inputs[0], axis) for op, axis in self.statistics]
        self.queries = [op.inputs[0] for op in self._attentions if self.surgery.has(op)]
        axes += [(x, -1) for x in self.queries]
        read = [self.channels.grid(*each)[:, self.surgery.mask(*each)] for each in axes]
        # A head is scored by its results alone.
        for grid in read[len(read) - len(self.queries) :]:
            grid[0] = FIXED
        # One more bin, the first, takes the channels that cannot be cut.
        self._bins = np.hstack([np.empty((2, 0), np.intp), *read]).ravel() + 1

    def arrays(self) -> dict[str, Array]:
        """Return what a resumed run needs."""
        return {"scores": self.scores, "alive": self.surgery.alive}

    def restore(self, arrays: dict[str, Array]) -> None:
        """Go back to where `arrays` was called."""
        # The first release knew only the groups that can be cut exactly, which come first.
        missing = 0, self.channels.n_groups - len(arrays["alive"])
        self.scores = np.pad(arrays["scores"], missing)
        self.set_alive(np.pad(arrays["alive"], missing, constant_values=True))

    def watched(self, network: Network) -> list[Tensor]:
        """Return the weights of each site, the result of each statistic, and then the queries."""
        ops = [network.graph.get_operation_by_name(site.op.name) for site in self.sites]
        pairs = zip(ops, self.sites, strict=True)
        others = [*(op.outputs[0] for op, _ in self.statistics), *self.queries]
        results = [network.graph.get_tensor_by_name(x.name) for x in others]
        return [op.inputs[site.op.inputs.index(site.weights)] for op, site in pairs] + results

    def observed(self, network: Network, grads: Sequence[Tensor | None]) -> list[Tensor]:
        """Build the loss's derivative by an imaginary factor on each channel that is read."""
        pairs = zip(self.watched(network), grads, strict=True)
        gates = [_gate(*next(pairs), site.reads) for site in self.sites]
        for (_, axis), (y, grad) in zip(self.statistics, pairs, strict=False):
            x = y.op.inputs[0]
            # The others stand in for a channel that leaves a mean or an extreme.
            change = x if y.op.type == "Sum" else x - reductions.reduce_mean(x, axis, True)
            by_x = None if grad is None else y.op.definition.gradient(y.op, grad)[0]
            gates.append(_gate(change, by_x, axis))
        return gates + [_gate(x, grad, len(x.shape) - 1) for x, grad in pairs]

    def observe(self, gates: Array, decay: float = _SCORE_DECAY) -> None:
        """Take in one batch's gate gradients, in the order of `observed`."""
        self.scores *= decay
        sums = np.bincount(self._bins, np.tile(gates, 2), len(self.scores) + 1)
        self.scores += np.square(sums[1:])

    def cut(self, progress: float, scores: Array | None = None) -> bool:
        """Cut to this share of the way to the budget, and tell whether any channel went."""
        scores = self.scores if scores is None else scores
        alive = cut_towards(
            self.constraints, self.surgery.alive, scores, progress, self._is_trained
        )
        changed = not np.array_equal(alive, self.surgery.alive)
        self.set_alive(alive)
        return changed
