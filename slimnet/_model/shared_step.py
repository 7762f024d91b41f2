"""A training step in two halves, between which the replicas' gradients are added up."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._model.step import Step
from slimnet._ops import joining, logic, shaping, sources
from slimnet._rewrites.network import Network
from slimnet._variables.variable import Variable


def _flat(tensors: list[Tensor], like: Tensor) -> Tensor:
    return joining.concat([shaping.reshape(logic.cast(x, like.dtype), [-1]) for x in tensors], 0)


def _like(flat: Tensor, variable: Variable) -> Tensor:
    return logic.cast(shaping.reshape(flat, variable.shape), variable.dtype)


class SharedStep(Step):
    """All that a replica adds to a step is one flat buffer: gradients, losses, gate gradients."""

    def __init__(self, *arguments: Any) -> None:
        *others, regularize = arguments

        def share_of_steering(network: Network) -> tuple[Tensor, ...] | None:
            parts = regularize(network) if regularize else None
            return None if parts is None else tuple(map(self._own_part, parts))

        parts: list[Any] = [*others, share_of_steering]
        super().__init__(*parts)
        self._n_losses = 1 + bool(self.network.penalties)
        losses, self._apply = self.fetches[: self._n_losses], self.fetches[self._n_losses]
        with self.network.graph.as_default():
            self._terms: dict[bool, list[Any]] = {
                is_scored: [
                    _flat([*self._gradients, *losses, *gates], self._sums),
                    *self.network.updates,
                ]
                for is_scored, gates in ((False, []), (True, self.fetches_with_gates[-1:]))
            }
        self._draws = any(op.definition.random for op in self.network.operations)

    def _penalty(self) -> list[Tensor]:
        # Each replica counts its share of the penalty, which may depend on its examples.
        self._share = sources.placeholder(self.inputs.dtype, (), "share_of_batch")
        return [self._own_part(term) for term in super()._penalty()]

    def _own_part(self, whole: Tensor) -> Tensor:
        return whole * logic.cast(self._share, whole.dtype)

    def _combined(self, grads: list[Any]) -> list[Any]:
        pairs: list[tuple[Tensor, Variable]] = [
            (g, v) for g, v in zip(grads, self.variables, strict=True) if g is not None
        ]
        if not pairs:
            return grads
        self._gradients = [grad for grad, _ in pairs]
        counts = [shapes.count(variable.shape.sizes) or 0 for _, variable in pairs]
        self._n_weights = sum(counts)
        dtype = max((grad.dtype for grad in self._gradients), key=lambda kind: kind.size)
        self._sums = sources.placeholder(dtype, [self._n_weights], "summed_gradients")
        pieces = iter(joining.split(self._sums, counts))
        return [
            None if grad is None else _like(next(pieces), variable)
            for grad, variable in zip(grads, self.variables, strict=True)
        ]

    def no_term(self, is_scored: bool) -> Array:
        """Return the buffer of a replica that has no examples."""
        flat = self._terms[is_scored][0]
        return np.zeros(flat.shape.as_list(), flat.dtype.numpy)

    def term(self, feeds: Mapping[Any, Any], share: float, n_draws: int, is_scored: bool) -> Array:
        """Return a replica's buffer. Its random ops draw what they would after `n_draws` runs."""
        if self._draws:
            self.session._seek_streams(n_draws)
        flat: Array = self.session.run(self._terms[is_scored], {**feeds, self._share: share})[0]
        return flat

    def apply(self, total: Array, feeds: Mapping[Any, Any]) -> list[Any]:
        """Update by the sum of the buffers, and return its losses and then its gate gradients."""
        self.session.run(self._apply, {**feeds, self._sums: total[: self._n_weights]})
        rest = total[self._n_weights :]
        return [*rest[: self._n_losses], rest[self._n_losses :]]
