"""Runs the finders over a graph."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from contextlib import suppress

from slimnet._graph.operation import Operation
from slimnet._network.raising import activations, attention, gru, norms, softmax
from slimnet._network.raising.facts import Facts, Match, NoMatchError, require

Finder = Callable[[Facts, Operation], Match]

FINDERS: dict[str, dict[str, Finder]] = {
    "Attention": {"BatchMatMulV2": attention.find_attention, "Attention": attention.find_detours},
    "Gelu": dict.fromkeys(activations.CURVES, activations.find_gelu),
    "LayerNorm": dict.fromkeys(norms.ROOTS, norms.find_norm),
    "SequenceGRU": {"Tanh": gru.find_unrolled, "Scan": gru.find_scanned},
    "Sigmoid": {"Exp": activations.find_sigmoid},
    "Softmax": {"Sum": softmax.find_softmax},
}
"""For each type of single op, its finders by the type of op that they start from."""


def find_matches(facts: Facts, types: Container[str]) -> Iterator[tuple[Match, set[Operation]]]:
    """Yield, in order, what can be raised to these types, each with the ops that it stands for."""
    taken: set[Operation] = set()
    tables = [table for name, table in FINDERS.items() if name in types]
    for op in facts.operations:
        for find in (table[op.type] for table in tables if op.type in table):
            if op in taken:
                break
            with suppress(NoMatchError):
                facts.probe = 0
                match = find(facts, op)
                interior = facts.interior(match)
                # The steps of a loop that cannot be raised need not each be tried again.
                taken.update(y.op for y in match.core)
                require(op in interior and not any(inner.control_inputs for inner in interior))
                require(facts.serves_only(match.core, set(match.outputs), set(match.inputs)))
                if facts.has_second_probe:
                    facts.probe = 1
                    require(find(facts, op) == match)
                yield match, interior
