"""A training step in two halves, between which the replicas' gradients are added up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._data.examples import Batch, Part
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._model.fitting.replicas import Replicas
from slimnet._model.fitting.step import Step, StepResult
from slimnet._model.state import State
from slimnet._ops import joining, logic, shaping, sources
from slimnet._ops.indexed_slices import dense_parts, from_dense_parts
from slimnet._runtime.session import Session, run_at_once
from slimnet._variables.variable import Variable


def _flat(tensors: list[Tensor], like: Tensor) -> Tensor:
    return joining.concat([shaping.reshape(logic.cast(x, like.dtype), [-1]) for x in tensors], 0)


def _like(flat: Tensor, variable: Variable) -> Tensor:
    return logic.cast(shaping.reshape(flat, variable.shape), variable.dtype)


def _op_of(element: Tensor | Operation) -> Operation:
    return element.op if isinstance(element, Tensor) else element


class SharedStep(Step):
    """All that a replica adds to a step is one flat buffer: gradients, losses, observations.

    Replicas take turns in `session`, unless each has a session on its own GPU.
    """

    def _build(self, state: State) -> None:
        self._share = sources.placeholder(self.dtype, (), "share_of_batch")
        super()._build(state)
        self._terms: dict[bool, list[Any]] = {
            observes: [
                _flat([*self._gradients, *self._losses, *observed], self._sums),
                *self.network.updates,
            ]
            for observes, observed in ((False, []), (True, self._observed))
        }
        self._twins: list[Session] = []
        operations = self.network.graph.get_operations()
        for op in operations:
            if op.definition.random and not (op.attrs["seed"] or op.attrs["seed2"]):
                # Noise that an optimizer adds must be the same on every replica.
                op.attrs.update(seed=state.seed % 2**31, seed2=op.position + 1)
        self._draws = any(op.definition.random for op in operations)
        self._update_draws = any(op.definition.random for op in ancestors([_op_of(self._update)]))

    def start(self, own: Mapping[str, Array] | None, n_draws: int, replicas: Replicas) -> None:
        super().start(own, n_draws, replicas)
        if gpus := replicas.gpus:
            self.session._move_to_gpu(gpus[0])
        if len(set(gpus)) > 1:
            self._twins = [self.session._twin_on_gpu(number) for number in gpus[1:]]

    def close(self) -> None:
        while self._twins:
            self._twins.pop().close()
        super().close()

    def values(self) -> dict[str, Array]:
        if self.network.updates and self._replicas.n_processes > 1:
            # What the network itself updates has followed each rank's own examples.
            names, session = self.network.variables.keys() - self.network.trainable, self.session
            session._write_values(self._replicas.once(lambda: session._read_values(names)))
        return super().values()

    def _own_part(self, whole: Tensor) -> Tensor:
        # Each replica counts its share of a penalty, which may depend on its examples.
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

    def _buffers(self, batch: Batch, first_draw: int, observes: bool) -> Iterator[Array]:
        """Yield the buffer of each of this process's replicas; zeros if none has an example."""
        fetches, sessions = self._terms[observes], [self.session, *self._twins]
        feeds = [self.feeds(part) | {self._share: part.size / batch.size} for part in batch.parts]

        def ready(part: Part) -> Session:
            session = sessions[part.replica if self._twins else 0]
            if self._draws:
                # What a replica draws does not depend on which process it is in.
                session._seek_streams(first_draw + part.replica)
            return session

        if not batch.parts:
            yield np.zeros(fetches[0].shape.as_list(), fetches[0].dtype.numpy)
        elif self._twins:
            yield from (each[0] for each in run_at_once([*map(ready, batch.parts)], fetches, feeds))
        else:
            for part, own in zip(batch.parts, feeds, strict=True):
                yield ready(part).run(fetches, own)[0]

    def take(self, batch: Batch, rate: float, n_draws: int, observes: bool) -> StepResult:
        first_draw = n_draws * self._replicas.share.n_replicas
        buffers = self._buffers(batch, first_draw, observes)
        total = next(buffers)
        with np.errstate(all="ignore"):
            for buffer in buffers:
                total += buffer
        self._replicas.strategy._add_up(total)
        feeds = {self._rate: rate, self._sums: total[: self._n_weights]}
        sessions = [self.session, *self._twins]
        for session in sessions if self._update_draws else ():
            session._seek_streams(first_draw)
        if self._twins:
            run_at_once(sessions, [self._update], [feeds] * len(sessions))
        else:
            self.session.run(self._update, feeds)
        losses, observed = np.split(total[self._n_weights :], [len(self._losses)])
        return self._result(batch.size, list(losses), observed if len(observed) else None)
