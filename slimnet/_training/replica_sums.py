"""Gradients within `Strategy.run`, where each replica holds one term of the whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slimnet._graph.operation import Tensor
from slimnet._graph.replicas import ReplicaContext, current_replica
from slimnet._graph.scopes import control_dependencies
from slimnet._ops import sources


def one_of_several() -> ReplicaContext | None:
    """Return the replica that the caller builds, if it has others beside it."""
    replica = current_replica()
    return replica if replica is not None and replica.num_replicas_in_sync > 1 else None


def summed(terms: Sequence[Any], are_combined: bool = False) -> list[Any]:
    """Return the sum over all replicas of each gradient; None where no replica has one.

    If they `are_combined` already, the first replica's stand for the sums.
    """
    replica = one_of_several()
    if replica is None:
        return list(terms)
    known = [term if are_combined else getattr(term, "sum_over_replicas", None) for term in terms]
    own = [
        None if term is None or total is not None else sources.identity(term)
        for term, total in zip(terms, known, strict=True)
    ]

    def add(strategy: Any, parts: list[Any], totals: list[Any], pending: Any) -> list[Any]:
        # The sums wait for whatever any replica waits for, such as its batch norms' updates.
        with control_dependencies(strategy.experimental_local_results(pending)):
            sums = strategy._sum_each(parts)
            shared = strategy.experimental_local_results(totals)[0]
            return [
                new if old is None else sources.identity(old)
                for new, old in zip(sums, shared, strict=True)
            ]

    return list(replica.merge_call(add, [own, known, sources.no_op()]))


def note_sum(term: Tensor, total: Tensor) -> None:
    """Note what a replica's term adds up to, which saves sending it to the others again."""
    term.sum_over_replicas = total  # type: ignore[attr-defined]
