"""A training step in two halves, between which the replicas' gradients are added up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._model.fitting.step import Step
from slimnet._model.state import State
from slimnet._network.network import Network
from slimnet._ops import joining, logic, shaping, sources
from slimnet._ops.indexed_slices import dense_parts, from_dense_parts
from slimnet._runtime.session import Session, run_at_once
from slimnet._variables.variable import Variable


class Share(NamedTuple):
    """A replica's part in a step."""

    # The replica's place among those of this process.
    place: int
    feeds: Mapping[Any, Any]
    # How much of the batch it is.
    fraction: float
    # Its random ops draw what they would after so many runs.
    n_draws: int


def _flat(tensors: list[Tensor], like: Tensor) -> Tensor:
    return joining.concat([shaping.reshape(logic.cast(x, like.dtype), [-1]) for x in tensors], 0)


def _like(flat: Tensor, variable: Variable) -> Tensor:
    return logic.cast(shaping.reshape(flat, variable.shape), variable.dtype)


def _op_of(element: Tensor | Operation) -> Operation:
    return element.op if isinstance(element, Tensor) else element


class SharedStep(Step):
    """All that a replica adds to a step is one flat buffer: gradients, losses, gate gradients.

    Replicas take turns in `session`, unless `spread` has given each a session on its own GPU.
    """

    def __init__(self, state: State, *arguments: Any) -> None:
        *others, regularize = arguments

        def share_of_steering(network: Network) -> tuple[Tensor, ...] | None:
            parts = regularize(network) if regularize else None
            return None if parts is None else tuple(map(self._own_part, parts))

        parts: list[Any] = [state, *others, share_of_steering]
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
        self._twins: list[Session] = []
        operations = self.network.graph.get_operations()
        for op in operations:
            if op.definition.random and not (op.attrs["seed"] or op.attrs["seed2"]):
                # Noise that an optimizer adds must be the same on every replica.
                op.attrs.update(seed=state.seed % 2**31, seed2=op.position + 1)
        self._draws = any(op.definition.random for op in operations)
        self._update_draws = any(op.definition.random for op in ancestors([_op_of(self._apply)]))

    def spread(self, gpus: Sequence[int]) -> None:
        """Move the started step to the first GPU, and copy it to the others if any differs."""
        self.session._move_to_gpu(gpus[0])
        if len(set(gpus)) > 1:
            self._twins = [self.session._twin_on_gpu(number) for number in gpus[1:]]

    def close_twins(self) -> None:
        """Free what `spread` has taken on the other GPUs."""
        while self._twins:
            self._twins.pop().close()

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
        self._gradients = [part for grad, _ in pairs for part in dense_parts(grad)]
        counts = [shapes.count(part.sizes) or 0 for part in self._gradients]
        self._n_weights = sum(counts)
        dtype = max((grad.dtype for grad in self._gradients), key=lambda kind: kind.size)
        self._sums = sources.placeholder(dtype, [self._n_weights], "summed_gradients")
        pieces = iter(joining.split(self._sums, counts))
        return [
            None if grad is None else from_dense_parts(grad, _like(next(pieces), variable), pieces)
            for grad, variable in zip(grads, self.variables, strict=True)
        ]

    def no_term(self, is_scored: bool) -> Array:
        """Return the buffer of a replica that has no examples."""
        flat = self._terms[is_scored][0]
        return np.zeros(flat.shape.as_list(), flat.dtype.numpy)

    def terms(self, shares: Sequence[Share], is_scored: bool) -> Iterator[Array]:
        """Yield the buffer of each share."""
        fetches, sessions = self._terms[is_scored], [self.session, *self._twins]
        feeds = [{**share.feeds, self._share: share.fraction} for share in shares]
        if self._twins:
            ready = [self._drawing(sessions[share.place], share.n_draws) for share in shares]
            yield from (results[0] for results in run_at_once(ready, fetches, feeds))
        else:
            for share, own in zip(shares, feeds, strict=True):
                yield self._drawing(self.session, share.n_draws).run(fetches, own)[0]

    def _drawing(self, session: Session, n_draws: int) -> Session:
        if self._draws:
            session._seek_streams(n_draws)
        return session

    def apply(self, total: Array, feeds: Mapping[Any, Any], n_draws: int) -> list[Any]:
        """Update by the sum of the buffers, and return its losses and then its gate gradients."""
        feeds = {**feeds, self._sums: total[: self._n_weights]}
        sessions = [self.session, *self._twins]
        for session in sessions if self._update_draws else ():
            session._seek_streams(n_draws)
        if self._twins:
            run_at_once(sessions, [self._apply], [feeds] * len(sessions))
        else:
            self.session.run(self._apply, feeds)
        rest = total[self._n_weights :]
        return [*rest[: self._n_losses], rest[self._n_losses :]]
