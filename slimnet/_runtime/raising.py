"""Gives a plan single ops for what the user's graph spells out, in its gradients too.

The user's graph stays as it was written. The program first has all of its ops, and then some of
its tensors are replaced by others of the same value, which leaves the spellings unread.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from slimnet._base.dtypes import Array
from slimnet._graph.autodiff import gradients
from slimnet._graph.backward_pass import BackwardPass
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors, redirect
from slimnet._network.raising.facts import Facts, Match
from slimnet._network.raising.finding import FINDERS, find_matches
from slimnet._ops import arithmetic, shaping, sources
from slimnet._rewrites.specialize import Program, specialize
from slimnet._runtime.phases import underlying


def _inlined(graph: Graph, function: Callable[..., Sequence[Any]], *inputs: Tensor) -> list[Any]:
    """Add to a plan what a function builds where ops stay as written, which `gradients` needs."""
    with Graph().as_default():
        stand_ins = [sources.placeholder(x.dtype, x.sizes) for x in inputs]
        results = function(*stand_ins)
    copies = dict(zip(stand_ins, inputs, strict=True))
    for op in ancestors([y.op for y in results if y is not None], control=False):
        if op.type != "Placeholder":
            copy = graph.add_op(op.definition, "", [copies[x] for x in op.inputs], op.attrs)
            copies.update(zip(op.outputs, copy.outputs, strict=True))
    return [None if y is None else copies[y] for y in results]


class _Raised(NamedTuple):
    match: Match
    interior: set[Operation]
    facts: Facts

    @property
    def inputs(self) -> list[Tensor]:
        return list(dict.fromkeys(self.match.inputs))

    def forward(self, *given: Tensor) -> Sequence[Tensor]:
        """Build the outputs on other inputs."""
        return self.match.build(self.facts, dict(zip(self.inputs, given, strict=True)).__getitem__)

    def backward(self, seeded: Container[Tensor], *given: Tensor) -> Sequence[Tensor | None]:
        """Build the gradients by other inputs, after which come those of the `seeded` outputs."""
        xs, seeds = given[: len(self.inputs)], given[len(self.inputs) :]
        pairs = zip(self.match.outputs, self.forward(*xs), strict=True)
        return gradients([new for y, new in pairs if y in seeded], xs, seeds)


class _Gradients:
    """The terms of one pass of autodiff, as single ops take the place of those that gave them."""

    def __init__(self, program: Program, record: BackwardPass) -> None:
        self.graph, self.copies, self.record = program.graph, program.copies, record
        # For each tensor that has new terms: the plan's tensors, each with the op that it is from.
        self.changed: dict[Tensor, list[tuple[Operation | None, Tensor]]] = {}

    def wanted(self, raised: _Raised) -> list[Tensor]:
        """Return the inputs whose gradients the plan needs and the spelling has a part in."""
        terms, totals = self.record.terms, self.record.totals
        return [
            x
            for x in raised.inputs
            if totals.get(x) in self.copies and any(op in raised.interior for op, _ in terms[x])
        ]

    def allows(self, raised: _Raised) -> bool:
        """Tell whether gradients enter a spelling only at its outputs, and pass all through it."""
        if not (wanted := self.wanted(raised)):
            return True
        made = {y for op in raised.interior for y in op.outputs}
        ends = {*raised.match.outputs, *wanted}
        return self.record.stops.isdisjoint(made) and all(
            op in raised.interior or (y in ends and term in self.copies)
            for y in made | ends
            for op, term in self.record.terms.get(y, ())
        )

    def _from_outside(self, y: Tensor, raised: _Raised) -> list[tuple[Operation | None, Tensor]]:
        if y in self.changed:
            return [pair for pair in self.changed[y] if pair[0] not in raised.interior]
        terms = self.record.terms.get(y, ())
        return [(op, self.copies[term]) for op, term in terms if op not in raised.interior]

    def take_through(self, raised: _Raised) -> None:
        """Build a single op's gradients. Those of the ops after it come first."""
        if not (wanted := self.wanted(raised)):
            return
        outputs = raised.match.outputs
        self.graph.source = min(
            (self.record.totals[x].op for x in wanted), key=lambda op: op.position
        )
        seeds = {y: _total(terms) for y in outputs if (terms := self._from_outside(y, raised))}
        operands = [self.copies[x] for x in raised.inputs]
        found = _inlined(self.graph, partial(raised.backward, seeds), *operands, *seeds.values())
        for x, term in zip(raised.inputs, found, strict=True):
            if x in wanted and term is not None:
                self.changed[x] = [*self._from_outside(x, raised), (outputs[-1].op, term)]

    def totals(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each of the user's gradients that has changed, and what stands for it."""
        for x, terms in self.changed.items():
            self.graph.source = self.record.totals[x].op
            yield self.record.totals[x], _total(terms)


def _total(terms: Sequence[tuple[Operation | None, Tensor]]) -> Tensor:
    return arithmetic.add_n([term for _, term in terms])


def _substitutes(
    program: Program, found: Sequence[_Raised], passes: Sequence[_Gradients]
) -> Iterator[tuple[Tensor, Tensor]]:
    for raised in found:
        outputs, operands = raised.match.outputs, (program.copies[x] for x in raised.inputs)
        program.graph.source = outputs[-1].op
        yield from zip(outputs, _inlined(program.graph, raised.forward, *operands), strict=True)
    for each in passes:
        for raised in reversed(found):
            each.take_through(raised)
        yield from each.totals()


def _raise(program: Program, fetches: Sequence[Tensor], types: Container[str]) -> bool:
    """Replace what can be. Return False, and spoil the program, if an op then waits for itself."""
    graph, copies = program.graph, program.copies
    records = program.operations[0].graph.backward_passes if program.operations else []
    passes = [
        _Gradients(program, x) for x in records if not copies.keys().isdisjoint(x.totals.values())
    ]
    forward = [
        op for op in program.operations if not any(op.position in x.record.made for x in passes)
    ]
    facts = Facts(forward, fetches, lambda: [copies], is_plan=True)
    found = [
        raised
        for raised in (_Raised(*pair, facts) for pair in find_matches(facts, types))
        if program.read_after_writes.isdisjoint(raised.inputs)
        and all(underlying(copies[y]).op.inputs for y in raised.match.outputs)
        and all(each.allows(raised) for each in passes)
    ]
    if not found:
        return True
    graph.start_rewriting()
    pairs = []
    with graph.as_default():
        for tensor, new in _substitutes(program, found, passes):
            old = underlying(copies[tensor])
            pairs.append((old, shaping.reshape(new, old.sizes)))
    for old, new in pairs:
        redirect(old, new)
    ends = {graph.results, *graph.effects}
    return ends.issubset(ancestors(ends, control=False))


def program_for(
    fetches: Sequence[Tensor],
    targets: Sequence[Operation],
    feeds: Mapping[Tensor, tuple[int, ...]],
    known: Mapping[Tensor, Array],
    initialized: Container[str],
) -> Program:
    """Do `specialize`, with single ops."""
    # A tensor that is fed in place of its op no longer has the value that the ops around it imply.
    is_as_written = all(x.op.type.startswith("Placeholder") for x in feeds)
    for allowed in (FINDERS, FINDERS.keys() - {"SequenceGRU"}) if is_as_written else ():
        program = specialize(fetches, targets, feeds, known, initialized)
        if _raise(program, fetches, allowed):
            return program
    return specialize(fetches, targets, feeds, known, initialized)
