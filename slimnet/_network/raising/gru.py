"""Finds a GRU's steps, whether they are unrolled or the body of a `Scan`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from slimnet._graph.op_def import static
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.raising.facts import Facts, Lookup, NoMatchError, kind, require
from slimnet._network.raising.polynomial import OPERATIONS, Polynomial
from slimnet._network.raising.views import picked_from, ranges_of
from slimnet._ops import joining, loop_body, sources
from slimnet._ops.families import is_filled_with, layout_is_known
from slimnet._ops.gru import GruInputs, sequence_gru

_MOST_DEPTH = 6


class _Columns(NamedTuple):
    """Some of the last axis of a tensor and, for weights, some of their rows."""

    tensor: Tensor
    columns: range
    rows: range | None = None

    def built(self, lookup: Lookup) -> Tensor:
        x = lookup(self.tensor)
        spans = [span for span in (self.rows, self.columns) if span is not None]
        is_whole = tuple(map(len, spans)) == x.sizes
        return x if is_whole else x[tuple(slice(span.start, span.stop) for span in spans)]


class _Sum(NamedTuple):
    """Products of tensors and weights, biases, and other such sums times a gate."""

    products: tuple[tuple[Tensor, _Columns], ...] = ()
    biases: tuple[_Columns, ...] = ()
    gated: tuple[tuple[_Sum, _Sum], ...] = ()


class _Gate(NamedTuple):
    """The weights by which the input and the state make a gate or the candidate, and its biases."""

    by_x: _Columns
    by_h: _Columns
    biases: tuple[_Columns, ...]


class _Cell(NamedTuple):
    """`inner_biases` is None if the reset gate comes first. A `flipped` z weighs the candidate."""

    gates: tuple[_Gate, _Gate, _Gate]
    inner_biases: tuple[_Columns, ...] | None
    flipped: bool

    @property
    def tensors(self) -> list[Tensor]:
        parts = [part for gate in self.gates for part in (gate.by_x, gate.by_h, *gate.biases)]
        return [part.tensor for part in (*parts, *(self.inner_biases or ()))]

    def layer(self, lookup: Lookup, x: Tensor, h: Tensor, reverse: bool = False) -> list[Tensor]:
        """Build the op on a sequence with time first."""

        def total(biases: Sequence[_Columns]) -> Any:
            vectors = [bias.built(lookup) for bias in biases]
            zeros = [] if vectors else [sources.zeros([len(self.gates[0].by_h.columns)], x.dtype)]
            return sum(vectors[1:], (vectors + zeros)[0])

        blocks = [
            [
                joining.concat([gate.by_x.built(lookup), gate.by_h.built(lookup)], 0),
                total(gate.biases),
            ]
            for gate in self.gates
        ]
        blocks[0] = [-block for block in blocks[0]] if self.flipped else blocks[0]
        kernel, bias = (joining.concat(list(parts), -1) for parts in zip(*blocks, strict=True))
        inner_bias = None if self.inner_biases is None else total(self.inner_biases)
        return sequence_gru(GruInputs(x, h, kernel, bias, inner_bias), reverse=reverse)


class Step(NamedTuple):
    """From the input `x` and the state `h` to the next state `y`."""

    cell: _Cell
    x: Tensor
    h: Tensor
    y: Tensor
    candidate: Tensor


def _all_of(x: Tensor) -> _Columns:
    require(x.shape.rank in (1, 2) and x.shape[-1])
    return _Columns(x, range(x.shape[-1] or 0))


def _origin(part: _Columns) -> _Columns:
    """Return the same columns in the tensor that they are sliced from."""
    y, columns, rows = part
    source = picked_from(y)
    if source is None or source.shape.rank != y.shape.rank or y.op.control_inputs:
        return part
    if kind(y) == "Identity":
        # Every step reads a variable through the same tensor, which tells when it is read.
        return part if kind(source) == "VariableV2" else _origin(part._replace(tensor=source))
    with suppress(NoMatchError):
        require(not y.op.definition.view and kind(y) != "Transpose")
        ranges, last = ranges_of(y), len(y.shape) - 1
        taken = ranges.get(last, range(0))
        require(ranges.keys() == {last} and taken.step == 1 and len(taken) == y.shape[-1])
        return _origin(_Columns(source, taken[columns.start : columns.stop], rows))
    return part


def _gate(facts: Facts, part: _Columns, depth: int) -> _Sum:
    part = _origin(part)
    require(kind(part.tensor) == "Sigmoid")
    return _sum(facts, part._replace(tensor=part.tensor.op.inputs[0]), depth + 1)


def _sum(facts: Facts, part: _Columns, depth: int = 0) -> _Sum:
    y, columns, _ = part = _origin(part)
    if y.shape.rank == 1:
        return _Sum(biases=(part,))
    require(depth < _MOST_DEPTH and y.shape.rank == 2)
    if kind(y) == "MatMul" and not any(y.op.attrs.values()):
        x, weights = y.op.inputs
        require(weights.shape.is_fully_defined())
        return _Sum(((x, _origin(_Columns(weights, columns, range(weights.shape[0] or 0)))),))
    require(kind(y) in ("AddV2", "Mul") and all(x.shape[-1:] == y.shape[-1:] for x in y.op.inputs))
    parts = [_Columns(x, columns) for x in y.op.inputs]
    if kind(y) == "AddV2":
        first, second = (_sum(facts, each, depth + 1) for each in parts)
        return _Sum(*(ours + theirs for ours, theirs in zip(first, second, strict=True)))  # type: ignore[arg-type]
    gate, other = sorted(parts, key=lambda each: kind(_origin(each).tensor) != "Sigmoid")
    return _Sum(gated=((_gate(facts, gate, depth), _sum(facts, other, depth + 1)),))


def _products(total: _Sum) -> list[tuple[Tensor, _Columns]]:
    """Return the two products of a sum, which may be written as one of tensors side by side."""
    require(not total.gated and len(total.products) in (1, 2))
    if len(total.products) == 2:
        return list(total.products)
    ((x, weights),) = total.products
    require(kind(x) == "ConcatV2" and len(x.op.inputs) == 3 and layout_is_known(x.op))
    first, second, axis = x.op.inputs
    require(static(axis) in (1, -1) and first.shape[1] and second.shape[1])
    rows = weights.rows or range(0)
    halves = rows[: first.shape[1]], rows[first.shape[1] :]
    return [
        (y, weights._replace(rows=half)) for y, half in zip((first, second), halves, strict=True)
    ]


def _is_zero(x: Tensor) -> bool:
    return kind(x) in ("Const", "Fill") and is_filled_with(x, 0)


def _is_same(first: Tensor, second: Tensor) -> bool:
    """Converters write a first state of zeros in several shapes."""
    return first is second or (_is_zero(first) and _is_zero(second))


def _gate_of(total: _Sum, x: Tensor, h: Tensor) -> tuple[_Gate, Tensor]:
    """Return a gate's weights, and the state as it reads that."""
    (first, by_x), (second, by_h) = sorted(_products(total), key=lambda pair: pair[0] is not x)
    require(first is x and _is_same(second, h))
    return _Gate(by_x, by_h, total.biases), second


def _candidate(facts: Facts, n: Tensor) -> tuple[Tensor, Tensor, _Gate, _Sum, Any]:
    """Return a candidate's input, state and weights, its reset gate, and its inner biases."""
    total = _sum(facts, _all_of(n.op.inputs[0]))
    if total.gated:
        require(len(total.gated) == len(total.products) == 1)
        ((reset, inner),), ((x, by_x),) = total.gated, total.products
        require(len(inner.products) == 1 and not inner.gated)
        ((h, by_h),) = inner.products
        return x, h, _Gate(by_x, by_h, total.biases), reset, inner.biases
    products = _products(total)
    for (x, by_x), (recalled, by_h) in (products, products[::-1]):
        factors = recalled.op.inputs if kind(recalled) == "Mul" else []
        for gate, h in (factors, factors[::-1]) if factors else ():
            with suppress(NoMatchError):
                reset = _gate(facts, _all_of(gate), 0)
                return x, h, _Gate(by_x, by_h, total.biases), reset, None
    raise NoMatchError


def _expanded(facts: Facts, y: Tensor, h: Tensor, depth: int = 0) -> Polynomial:
    if _is_same(y, h):
        return Polynomial() if _is_zero(h) else Polynomial.symbol(h)
    if (number := facts.number(y)) is not None:
        return Polynomial.number(number)
    if kind(y) not in OPERATIONS or depth > 2:
        return Polynomial.symbol(y)
    return OPERATIONS[kind(y)](*(_expanded(facts, x, h, depth + 1) for x in y.op.inputs))


def _mixtures(facts: Facts, n: Tensor, h: Tensor) -> Iterator[tuple[Tensor, Tensor, bool]]:
    """Yield each ``z * h + (1 - z) * n``, its `z`, and whether that is really ``1 - z``."""
    layer, (state, new) = [n], (_expanded(facts, x, h) for x in (h, n))
    for _ in range(3):
        layer = [op.outputs[0] for x in layer for op in facts.readers(x) if op.outputs]
        layer = [y for y in layer if kind(y) in OPERATIONS and y.sizes == n.sizes]
        for y in layer:
            value = _expanded(facts, y, h)
            for z in value.symbols - {h, n}:
                for flipped, (kept, other) in enumerate([(state, new), (new, state)]):
                    if value.is_close(other + Polynomial.symbol(z) * (kept - other)):
                        yield y, z, bool(flipped)  # type: ignore[misc]


def _find_step(facts: Facts, op: Operation) -> Step:
    """Return the step whose candidate a `Tanh` gives."""
    (n,) = op.outputs
    x, h, candidate, reset, inner_biases = _candidate(facts, n)
    mixtures = list(_mixtures(facts, n, h))
    require(mixtures)
    # A converter may leave the sum with a state of zeros, which is then the next state.
    y, z, flipped = mixtures[-1]
    (update_gate, h), (reset_gate, _) = (
        _gate_of(total, x, h) for total in (_gate(facts, _all_of(z), 0), reset)
    )
    gates = update_gate, reset_gate, candidate
    require(all(len(gate.by_h.columns) == h.shape[1] == n.shape[1] for gate in gates))
    return Step(_Cell(gates, inner_biases, flipped), x, h, y, n)


class UnrolledMatch(NamedTuple):
    steps: tuple[Step, ...]

    @property
    def inputs(self) -> Sequence[Tensor]:
        first = self.steps[0]
        return list(dict.fromkeys([*(step.x for step in self.steps), first.h, *first.cell.tensors]))

    @property
    def outputs(self) -> Sequence[Tensor]:
        return [step.y for step in self.steps]

    @property
    def core(self) -> Sequence[Tensor]:
        return [step.candidate for step in self.steps]

    def build(self, facts: Facts, lookup: Lookup) -> Sequence[Tensor]:
        first, steps = self.steps[0], [lookup(step.x) for step in self.steps]
        x = joining.restacked(steps, 0, "stack")
        y, _ = first.cell.layer(lookup, joining.stack(steps) if x is None else x, lookup(first.h))
        return joining.unstack(y, len(steps))


def find_unrolled(facts: Facts, op: Operation) -> UnrolledMatch:
    """Return the steps of one cell that follow on from that whose candidate a `Tanh` gives."""
    steps = [_find_step(facts, op)]
    n_examples = facts.sizes(steps[0].h)[0]
    while True:
        near, following = [steps[-1].y], None
        for _ in range(2 * _MOST_DEPTH):
            readers = dict.fromkeys(reader for y in near for reader in facts.readers(y))
            for reader in (reader for reader in readers if reader.type == "Tanh"):
                with suppress(NoMatchError):
                    step = _find_step(facts, reader)
                    require(step.h is steps[-1].y and step.cell == steps[0].cell)
                    following = step
            near = [y for reader in readers if reader.type != "Tanh" for y in reader.outputs][:64]
            if following:
                break
        if following is None:
            require(len(steps) > 1 and all(facts.sizes(x.x)[0] == n_examples for x in steps))
            return UnrolledMatch(tuple(steps))
        steps.append(following)


class ScanMatch(NamedTuple):
    op: Operation
    cell: _Cell

    @property
    def inputs(self) -> Sequence[Tensor]:
        return list(dict.fromkeys(self.op.inputs))

    @property
    def outputs(self) -> Sequence[Tensor]:
        return self.op.outputs[:2]

    @property
    def core(self) -> Sequence[Tensor]:
        return self.op.outputs[2:]

    def build(self, facts: Facts, lookup: Lookup) -> Sequence[Tensor]:
        inputs = list(map(lookup, self.op.inputs))
        given = dict(zip(loop_body.decode(self.op.attrs["body"]).parameters, inputs, strict=True))
        y, h = self.cell.layer(given.__getitem__, inputs[0], inputs[1], self.op.attrs["reverse"])
        return [h, y]


def find_scanned(facts: Facts, op: Operation) -> ScanMatch:
    """Return the GRU that is all of a `Scan`'s body."""
    body = loop_body.decode(op.attrs["body"])
    require(op.attrs["n_sequences"] == op.attrs["n_carries"] == 1 and len(body.results) == 2)
    candidates = [inner for inner in body.operations if inner.type == "Tanh"]
    require(len(candidates) == 1)
    given = {
        x: facts.value(outer) for x, outer in zip(body.parameters[2:], op.inputs[2:], strict=True)
    }
    step = _find_step(Facts(body.operations, body.results, given=given), candidates[0])
    require([step.x, step.h] == body.parameters[:2] and body.results == [step.y] * 2)
    require({*step.cell.tensors} <= {*body.parameters[2:]})
    require(facts.sizes(op.inputs[0])[1] == facts.sizes(op.inputs[1])[0])
    return ScanMatch(op, step.cell)
