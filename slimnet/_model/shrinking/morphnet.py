"""`shrink` by MorphNet's regularizer, with a strength that is steered towards the budget."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._model.budget import Budget
from slimnet._model.predictor import open_session
from slimnet._model.shrinking.schedule import Schedule
from slimnet._model.state import State
from slimnet._network.inference import BATCH_NORM
from slimnet._network.network import Network
from slimnet._ops import joining, reductions, slicing, sources
from slimnet._pruning.morph.handlers import BatchNormSourceOpHandler, outside_branches
from slimnet._pruning.morph.manager import OpRegularizerManager
from slimnet._pruning.morph.regularizers import group_lasso

# The share of the run that is regularized, and the share of that in which the goal falls.
_REGULARIZED, _FALLING = 1 / 3, 0.8
# A channel is dead below this share of the median penalty that its family had at the start.
_DEAD = 0.25
# The term is scaled to start at 1, so these strengths are in the units of the loss. Weights
# fall no faster than the learning rate lets them, so a greater strength would only drown the data.
_WEAKEST, _FIRST, _STRONGEST = np.log([1e-3, 0.3, 3])
# Over the regularized steps, a cost e times the goal would raise the log of the strength by this.
_GAIN = 20


class MorphNetSchedule(Schedule):
    """Regularizes the first third of a run, then cuts the channels with the least penalties.

    The term is MorphNet's: each group's penalty times what the group costs, among the channels
    that are alive. The penalty is the largest gamma if every group has one, and else the largest
    group lasso. The strength rises while the channels that are alive cost more than a goal, which
    falls to the budget, and sinks while they cost less. The cut then meets the budget exactly.

    Attributes
    ----------
    scores : array
        The square of each group's penalty.
    """

    method, is_exact = "morphnet", True

    def __init__(
        self,
        state: State,
        budget: Budget,
        keep: Sequence[str],
        multiple: int | None,
        quantize: bool,
    ) -> None:
        super().__init__(state, budget, keep, multiple, quantize)
        self.sites = self._sites = []
        binding = [each for each in self.constraints if each.share < 1]
        self._ceilings = [each.ceiling(1, self.surgery.alive) for each in binding]
        self._is_regularized = bool(binding)
        self._strength, self._n_observed, self._n_regularized = _FIRST, 0, 1
        self._thresholds, self._scale = np.zeros(self.channels.n_groups), 1.0
        if not self._is_regularized:
            return
        network = state.network.copied()
        with network.graph.as_default(), open_session(network, state) as session:
            first = session.run(self._penalties(network)).astype(float)
        family = self.pricing.family
        medians = np.array([np.median(first[family == each]) for each in range(family.max() + 1)])
        self._thresholds = _DEAD * medians[family]
        self.scores = np.square(first)
        self._scale = 1 / max(self._prices(self.pricing.full) @ first, 1e-30)

    def _penalties(self, network: Network) -> Tensor:
        """Build the penalty of each group, in a copy of the uncut network."""
        parts = self._gammas(network) or self._lassos(network)
        groups = np.concatenate([groups for _, groups in parts])
        joined = joining.concat([vector for vector, _ in parts], 0)
        # Row i lists the places of group i, padded with its last: the largest of them counts.
        order = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
        counts = np.bincount(groups[order])[:, None]
        places = (
            np.cumsum(counts)[:, None] - counts + np.minimum(np.arange(counts.max()), counts - 1)
        )
        return reductions.reduce_max(slicing.gather(joined, order[places]), 1)

    def _gammas(self, network: Network) -> list[tuple[Tensor, Array]]:
        """Return each layer's gamma penalties and groups; nothing unless every group has some."""
        manager = OpRegularizerManager(
            [y.op for y in network.outputs.values()], {BATCH_NORM: BatchNormSourceOpHandler(0)}
        )
        gammas = (op.inputs[1] for op in manager.ops if op.type == BATCH_NORM)
        if any(outside_branches(gamma).op.type in ("Const", "Fill") for gamma in gammas):
            return []
        parts = []
        for name in self.channels.layers:
            groups = self.channels.of_layer(name)
            if np.any(groups >= 0):
                op = network.graph.get_operation_by_name(self.channels.output_of(name).op.name)
                if (regularizer := manager.get_regularizer(op)) is None:
                    return []
                parts.append((regularizer.regularization_vector, groups))
        covered = np.concatenate([groups for _, groups in parts])
        return parts if len(np.unique(covered[covered >= 0])) == self.channels.n_groups else []

    def _lassos(self, network: Network) -> list[tuple[Tensor, Array]]:
        parts = []
        for site in self.channels.sites:
            op = network.graph.get_operation_by_name(site.op.name)
            weights = op.inputs[site.op.inputs.index(site.weights)]
            axis = site.writes % len(weights.sizes or ())
            if site.kind != "depthwise":
                vector = group_lasso(weights, axis, 0, 0).regularization_vector
                parts.append((vector, self.channels.groups(site.weights, axis)))
        return parts

    def _alive_counts(self) -> Array:
        counts: Array = np.maximum(self.pricing.counts(self.scores > self._thresholds**2), 1)
        return counts

    def _prices(self, counts: Array) -> Array:
        shares = [price.slopes(counts) / max(price.full, 1) for price, _ in self._ceilings]
        prices: Array = np.sum(shares, 0)[self.pricing.family]
        return prices

    def share_at_once(self, n_steps: int) -> float:
        return 0

    def timetable(self, n_steps: int, is_trained: bool) -> tuple[list[int], set[int]]:
        last = int(_REGULARIZED * (n_steps - 1))
        self._n_regularized = last + 1
        return [last], set(range(last + 1)) if self._is_regularized else set()

    def steering(self, network: Network) -> tuple[Tensor, Tensor] | None:
        if not self._is_regularized:
            return None
        penalties = self._penalties(network)
        self._fed_prices = sources.placeholder(penalties.dtype, penalties.sizes, "prices")
        return reductions.reduce_sum(self._fed_prices * penalties), penalties

    def feeds(self) -> dict[Tensor, Any]:
        if not self._is_regularized:
            return {}
        prices = np.exp(self._strength) * self._scale * self._prices(self._alive_counts())
        return {self._fed_prices: prices.astype(self._fed_prices.dtype.numpy)}

    def observe(self, gates: Array, decay: float = 0) -> None:
        """Take in each group's penalty, and steer."""
        self.scores = np.square(gates, dtype=float)
        self._n_observed += 1
        way = min(self._n_observed / (_FALLING * self._n_regularized), 1)
        counts, full = self._alive_counts(), self.pricing.full
        # The goal's share of each ceiling falls from that of the whole network to 1.
        excess = np.log(max(c.use(counts) / c.use(full) ** (1 - way) for c in self._ceilings))
        change = np.clip(_GAIN / self._n_regularized * excess, -1, 1)
        self._strength = np.clip(self._strength + change, _WEAKEST, _STRONGEST)

    def cut(self, progress: float, scores: Array | None = None) -> bool:
        was_regularized, self._is_regularized = self._is_regularized, False
        if not was_regularized:
            return False
        # The step is built anew even if no channel goes, so that it loses its term.
        return super().cut(progress, scores) or was_regularized

    def arrays(self) -> dict[str, Array]:
        steering = [self._strength, self._scale, self._n_observed, self._is_regularized]
        return super().arrays() | {"steering": np.array(steering), "thresholds": self._thresholds}

    def restore(self, arrays: dict[str, Array]) -> None:
        super().restore(arrays)
        self._thresholds = arrays["thresholds"]
        self._strength, self._scale, n_observed, is_regularized = arrays["steering"]
        self._n_observed, self._is_regularized = int(n_observed), bool(is_regularized)
