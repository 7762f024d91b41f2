"""A loop over the first axis of some tensors, whose length need not be known until it runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import DType
from slimnet._graph.autodiff import gradients
from slimnet._graph.channel_flow import Cut, Flow
from slimnet._graph.graph import Graph
from slimnet._graph.layer_form import LayerForm
from slimnet._graph.op_def import REQUIRED, Gradients, OpDef, Shapes, constant_value, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._graph.traversal import ancestors
from slimnet._ops import joining, logic, loop_body, shaping, sources
from slimnet._ops.indexed_slices import IndexedSlices, flattened, from_rows

Item = TypeVar("Item")

# Channels are known by their tensors, so each loop must keep to one copy of its body.
_BODIES: WeakKeyDictionary[Operation, loop_body.Body] = WeakKeyDictionary()


def _parts(items: Sequence[Item], *counts: int) -> list[list[Item]]:
    """Cut a list into parts of these lengths, and the rest."""
    parts, rest = [], list(items)
    for count in counts:
        parts.append(rest[:count])
        del rest[:count]
    return [*parts, rest]


def _slices(sequence: Tensor) -> list[Tensor]:
    # Looking through a stack lets a plan share the gradient's forward steps with the loop's own.
    if sequence.op.type == "Pack" and sequence.op.attrs["axis"] == 0:
        return sequence.op.inputs[:]
    return joining.unstack(sequence)


class Scan(OpDef):
    """Applies `body` at each step: from the last to the first, if `reverse`.

    The inputs are the sequences, the first value of each carry, and any others that the body
    reads. The body takes the same, but one slice of each sequence, and gives the next carries and
    then the step's outputs. The op gives the last carries, each output's sequence, and the
    sequence of the carries that each step started from.

    A plan knows the length, and unrolls it. So does `lower` in any graph that knows it.
    """

    inputs = "inputs:any*"
    attrs = {"body": "", "n_sequences": REQUIRED, "n_carries": REQUIRED, "reverse": False}

    def _apart(self, op: Operation, items: Sequence[Item]) -> list[list[Item]]:
        return _parts(items, op.attrs["n_sequences"], op.attrs["n_carries"])

    def _n_steps(self, op: Operation) -> int | None:
        length: Any = None
        for sequence in self._apart(op, op.inputs)[0]:
            if sequence.sizes == ():
                raise ValueError(f"the sequence {sequence.name} is a scalar")
            length = shapes.merge(length, sequence.sizes and sequence.sizes[:1])
        return length[0] if length else None

    def _parameters(self, op: Operation) -> list[Tensor]:
        n_sequences = op.attrs["n_sequences"]
        return [loop_body.parameter(at, x, at < n_sequences) for at, x in enumerate(op.inputs)]

    def _built(self, op: Operation, folds_floats: bool) -> loop_body.Body:
        """Build the body on what is known of the inputs, in a graph of its own."""
        with Graph().as_default():
            arguments = self._parameters(op)
            for index in self._apart(op, range(len(arguments)))[2]:
                value = constant_value(op.inputs[index])
                if value is not None and (folds_floats or value.dtype.kind != "f"):
                    arguments[index] = sources.constant(value)
            results = loop_body.decode(op.attrs["body"])(arguments)
        return loop_body.Body(arguments, results, ancestors(y.op for y in results))

    def _one_step(self, op: Operation) -> list[Tensor]:
        return self._built(op, folds_floats=True).results

    def _own_body(self, op: Operation) -> loop_body.Body:
        if op not in _BODIES:
            _BODIES[op] = self._built(op, folds_floats=False)
        return _BODIES[op]

    def _products(self, op: Operation) -> Iterator[tuple[Operation, LayerForm, int | None]]:
        """Yield each form of the body's ops, and the input that is its weights, if one is."""
        body = self._own_body(op)
        others = {body.parameters[at]: at for at in self._apart(op, range(len(op.inputs)))[2]}
        for inner in body.operations:
            for form in inner.definition.layer_forms(inner):
                yield inner, form, others.get(inner.inputs[form.weights])

    def channels(self, op: Operation, flow: Flow) -> None:
        arguments, results, operations = self._own_body(op)
        firsts = self._apart(op, arguments)[1]
        pairs = [
            *zip(op.inputs, arguments, strict=True),
            *zip(op.outputs, results + firsts, strict=True),
            *zip(firsts, results, strict=False),
        ]
        for outer, inner in pairs:
            if outer.sizes is None or inner.sizes is None:
                flow.pin(outer)
                flow.pin(inner)
                continue
            for axis in range(-len(inner.sizes), 0):
                flow.tie_axes(outer, axis, inner, axis)
            if len(outer.sizes) > len(inner.sizes):
                flow.pin(outer, 0)
        for each in operations:
            if each.type != "Placeholder":
                each.definition.channels(each, flow)
        # A product of two activations has no weights through which to silence a channel.
        for each, _, weights in self._products(op):
            for tensor in each.inputs if weights is None else ():
                flow.pin(tensor)

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        if all(x.sizes is None or cut.sizes(x) == x.sizes for x in op.inputs):
            return None
        body, n_sequences = self._own_body(op), op.attrs["n_sequences"]
        with Graph().as_default():
            parameters = [
                loop_body.parameter(at, x, at < n_sequences) for at, x in enumerate(inputs)
            ]
            pairs = zip(body.parameters, parameters, strict=True)
            given = {old: new for old, new in pairs if old.op.type == "Placeholder"}
            text = loop_body.encode(parameters, cut.copied(body.results, given))
        return self.create(*inputs, name=op.name + "/", **op.attrs | {"body": text}).outputs

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        """A matrix of the body makes the channels of the first result that follows from it."""
        body, forms = self._own_body(op), dict[int, LayerForm]()
        slices = {x: at for at, x in enumerate(self._apart(op, body.parameters)[0])}
        results = sorted(enumerate(body.results), key=lambda pair: pair[1].op.position)
        for inner, form, weights in self._products(op):
            made = [at for at, y in results if y.sizes and inner in ancestors([y.op])]
            if weights is None or form.kind not in ("dense", "convolution") or not made:
                continue
            # The first rows of a cell's matrix read its input, as in an LSTM.
            x = inner.inputs[0]
            x = x.op.inputs[0] if x.op.type == "ConcatV2" else x
            data = slices.get(x) if (form.data, form.reads) == (0, 0) else None
            own = LayerForm("recurrent", data, weights, form.reads, form.writes, made[0])
            forms.setdefault(weights, own)
        return list(forms.values())

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        n_sequences, n_carries = op.attrs["n_sequences"], op.attrs["n_carries"]
        if n_sequences < 1 or not 0 <= n_carries <= len(op.inputs) - n_sequences:
            raise ValueError(f"it cannot have {n_sequences} sequences and {n_carries} carries")
        types = [y.dtype for y in loop_body.decode(op.attrs["body"]).results]
        if types[:n_carries] != [carry.dtype for carry in self._apart(op, op.inputs)[1]]:
            raise TypeError("a step must give a state of the types that it was given")
        return types + types[:n_carries]

    def infer(self, op: Operation) -> Shapes:
        n_steps, carries = self._n_steps(op), self._apart(op, op.inputs)[1]
        following, outputs = _parts(self._one_step(op), len(carries))
        last = []
        for before, after in zip(carries, following, strict=True):
            if not shapes.compatible(before.sizes, after.sizes):
                raise ValueError(f"a step turns a state of {before.shape} into {after.shape}")
            last.append(shapes.merge(before.sizes, after.sizes))
        each_step = [y.sizes for y in outputs] + last
        return last + [None if sizes is None else (n_steps, *sizes) for sizes in each_step]

    def flops(self, op: Operation) -> int:
        step = self._one_step(op)[0].graph.get_operations()
        return (self._n_steps(op) or 0) * sum(inner.definition.flops(inner) for inner in step)

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        n_steps, body = self._n_steps(op), loop_body.decode(op.attrs["body"])
        if n_steps is None:
            return None
        is_static = all(shapes.count(x.sizes) is not None for x in op.inputs)
        if is_static and any(shapes.count(y.sizes) is None for y in op.outputs):
            raise ValueError("the shapes within a step must follow from those of its inputs")
        sequences, carries, others = self._apart(op, op.inputs)
        stacks = op.outputs[len(carries) :]
        if not n_steps:
            return carries + [sources.zeros(ranked(y), y.dtype) for y in stacks]
        with name_scope(op.name + "/"):
            steps = [list(step) for step in zip(*map(_slices, sequences), strict=True)]
            for t in range(n_steps)[:: -1 if op.attrs["reverse"] else 1]:
                following, outputs = _parts(body(steps[t] + carries + others), len(carries))
                steps[t], carries = outputs + carries, following
            return carries + [joining.stack(column) for column in zip(*steps, strict=True)]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        """Scan the other way, carrying the gradients of the carries and the sums for the others."""
        n_sequences, n_carries = op.attrs["n_sequences"], op.attrs["n_carries"]
        sequences, _, others = self._apart(op, op.inputs)
        floats = [at for at, x in enumerate(op.inputs) if x.dtype.is_floating]
        sliced = [at for at in floats if at < n_sequences]
        carried = [at for at in floats if 0 <= at - n_sequences < n_carries]
        summed = [at for at in floats if at >= n_sequences + n_carries]
        seeded = [at for at in range(n_carries, len(grads)) if grads[at] is not None]
        by_last = sources.or_zeros(op, grads)
        groups = [
            sequences,
            op.outputs[len(op.outputs) - n_carries :],
            [grads[at] for at in seeded],
            [by_last[at - n_sequences] for at in carried],
            [sources.zeros_like(op.inputs[at]) for at in summed],
            others,
        ]
        inputs, n_scanned = [x for group in groups for x in group], sum(map(len, groups[:3]))

        with Graph().as_default():
            parameters = [loop_body.parameter(at, x, at < n_scanned) for at, x in enumerate(inputs)]
            xs, states, by_outputs, by_next, sums, rest = _parts(parameters, *map(len, groups[:5]))
            arguments = xs + states + rest
            results = loop_body.decode(op.attrs["body"])(arguments) + states
            ys = [results[at - n_sequences] for at in carried] + [results[at] for at in seeded]
            wanted = [arguments[at] for at in (*carried, *summed, *sliced)]
            slopes = gradients(ys, wanted, by_next + by_outputs, unconnected_gradients="zero")
            # The rows that the steps read of a table are stacked, not summed.
            tables = {}
            for index, (at, total) in enumerate(zip(summed, sums, strict=True), len(carried)):
                if isinstance(slope := slopes[index], IndexedSlices):
                    tables[at] = len(slopes), slope._is_padded
                    slopes += [slope._values, logic.cast(slope._indices, dtypes.int64)]
                slopes[index] = total if at in tables else slope + total
            body = loop_body.encode(parameters, slopes)
        backwards = Scan.create(
            *inputs, body=body, n_sequences=n_scanned, n_carries=len(carried) + len(summed),
            reverse=not op.attrs["reverse"],
        )  # fmt: skip
        by_input = dict(zip((*carried, *summed, *sliced), backwards.outputs, strict=False))
        for at, (place, is_padded) in tables.items():
            sizes, (values, indices) = shaping.shape(op.inputs[at]), backwards.outputs[place:][:2]
            by_input[at] = from_rows(*flattened(values, indices, sizes), sizes, is_padded)
        return [by_input.get(at) for at in range(len(op.inputs))]
