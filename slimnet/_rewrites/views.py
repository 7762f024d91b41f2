"""Moves views out from between a product and the passes over its result.

A dense layer takes sequences as one matrix, and a convolution takes them as images one pixel high.
The ops that follow work as well in that shape, and only there can they be fused or pipelined.
"""

from __future__ import annotations

from collections.abc import Sequence

from slimnet._graph.op_def import REGISTRY
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import shaping
from slimnet._ops.families import Elementwise, known_sizes
from slimnet._ops.gated import GeluGrad
from slimnet._ops.norm import ChannelMoments, ChannelPass
from slimnet._rewrites.plan_graph import PlanGraph, Rule

Outputs = Sequence[Tensor] | None


def _source(x: Tensor) -> Tensor:
    return x.op.inputs[0] if x.op.definition.view else x


def skip_inner_view(op: Operation) -> Outputs:
    """Look straight at what a view of a view shows."""
    (y,), x = op.outputs, op.inputs[0]
    return [shaping.reshape(x, y.sizes)] if x.op.definition.view else None


def take_shape_of_source(op: Operation) -> Outputs:
    """Do an op that knows only rows of channels in the shape in which its operand was made."""
    sizes = max(map(known_sizes, (*op.inputs, *op.outputs)), key=lambda s: (len(s), s))
    if len(sizes) < 2 or 0 in sizes or not any(x.op.definition.view for x in op.inputs):
        return None
    whole = [x for x in op.inputs if x.sizes == sizes]
    if any(set(known_sizes(x)[:-1]) - {1} for x in op.inputs if x not in whole):
        return None
    made = [x for x in map(_source, whole) if x.op.inputs and known_sizes(x)[-1:] == sizes[-1:]]
    # Images come first, since only they go through pipelines.
    lead = max(made, key=lambda x: (len(known_sizes(x)) == 4, x.op.position), default=None)
    if lead is None or lead.sizes == sizes or len(known_sizes(lead)) < 2:
        return None
    inputs = [
        shaping.reshape(x, lead.sizes if x in whole else known_sizes(x)[-1:]) for x in op.inputs
    ]
    moved = op.definition.create(*inputs, **op.attrs).outputs
    return [shaping.reshape(new, old.sizes) for old, new in zip(op.outputs, moved, strict=True)]


def sink_views(graph: PlanGraph) -> None:
    """Apply both rules."""
    rules: dict[str, Sequence[Rule]] = {}
    for name, definition in REGISTRY.items():
        if definition.view:
            rules[name] = [skip_inner_view]
        elif isinstance(definition, Elementwise | GeluGrad | ChannelPass | ChannelMoments):
            rules[name] = [] if definition.has_effects else [take_shape_of_source]
    graph.rewrite(rules)
