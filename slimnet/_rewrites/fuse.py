"""Rules that merge ops, so that a plan passes over its tensors less often."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._graph.op_def import REGISTRY, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import logic, reductions, shaping, unary
from slimnet._ops.activations import Relu
from slimnet._ops.families import Binary, Product, known_sizes
from slimnet._ops.fused import STAGES, Fused, is_clipped
from slimnet._ops.norm import Normalize
from slimnet._ops.updates import RowUpdate, Update
from slimnet._rewrites.plan_graph import PlanGraph, Rule, release, replace
from slimnet._rewrites.swish import gather_swishes
from slimnet._rewrites.views import sink_views

Outputs = Sequence[Tensor] | None

# Below so many elements, a pass over them takes no longer than a few more steps would.
_MANY = 8192


def _open_for(tensor: Tensor, stage: str) -> dict[str, Any] | None:
    """Return the fused attributes of the product that `tensor` is, if it can take a stage."""
    op = tensor.op
    if not tensor.dtype.is_floating or (stage != "moments" and len(tensor.readers) > 1):
        return None
    if isinstance(op.definition, Product):
        return Fused.attrs | {"product": op}
    if op.type != Fused.type:
        return None
    last = op.definition.fused_stages(op)[-1]
    return op.attrs if STAGES.index(last) < STAGES.index(stage) else None


def _extended(tensor: Tensor, stage: str, extra: Tensor) -> Outputs:
    attrs = _open_for(tensor, stage)
    if attrs is None:
        return None
    extras = (*attrs["extras"], stage)
    return [Fused.apply(*tensor.op.inputs, extra, **(attrs | {"extras": extras}))]


def add_into_product(op: Operation) -> Outputs:
    """Add a bias, or a tensor of the same shape, in the epilogue of a product."""
    sizes = known_sizes(op.outputs[0])
    # The later of two products takes the sum, so that the earlier need not wait for it.
    for x, other in sorted([op.inputs, op.inputs[::-1]], key=lambda pair: -pair[0].op.position):
        if x.sizes != sizes or not sizes:
            continue
        is_bias = known_sizes(other)[-1:] == sizes[-1:] and shapes.count(other.sizes) == sizes[-1]
        if is_bias and _open_for(x, "bias"):
            return _extended(x, "bias", shaping.reshape(other, [-1]))
        if other.sizes == sizes and _open_for(x, "addend"):
            return _extended(x, "addend", other)
    return None


def add_into_normalize(op: Operation) -> Outputs:
    """Add a residual connection in the pass that normalizes."""
    for x, other in sorted([op.inputs, op.inputs[::-1]], key=lambda pair: -pair[0].op.position):
        norm = x.op
        is_plain = norm.type == Normalize.type and not norm.definition.fused_stages(norm)
        if is_plain and len(x.readers) == 1 and other.sizes == x.sizes:
            return [Normalize.apply(*norm.inputs, other, **norm.attrs)]
    return None


def clip_into_producer(op: Operation) -> Outputs:
    """Apply a ReLU in the pass that makes its input."""
    (x,), definition = op.inputs, op.definition
    assert isinstance(definition, Relu)
    bounds = dict(zip(("low", "high"), definition.bounds, strict=True))
    if x.op.type == Normalize.type and len(x.readers) == 1 and not is_clipped(x.op):
        return [Normalize.apply(*x.op.inputs, **(x.op.attrs | bounds))]
    attrs = _open_for(x, "clip")
    return None if attrs is None else [Fused.apply(*x.op.inputs, **(attrs | bounds))]


def gate_into_product(op: Operation) -> Outputs:
    """Apply the gradient of a ReLU in the epilogue of the product that brings the gradient."""
    grad, activations = op.inputs
    return _extended(grad, "gate", activations) if grad.sizes == activations.sizes else None


def gate_before_unpooling(op: Operation) -> Outputs:
    """Apply the gradient of a ReLU to a max pool's gradient, which is smaller than its input's.

    Only the maxima get any gradient, and each is positive just where the pool's result is.
    """
    grad, activations = op.inputs
    unpool = grad.op
    if unpool.type != "MaxPoolGrad" or unpool.inputs[0] is not activations or len(grad.readers) > 1:
        return None
    _, pooled, by_pooled = unpool.inputs
    gated = _extended(by_pooled, "gate", pooled) or [op.definition.apply(by_pooled, pooled)]
    return [unpool.definition.apply(activations, pooled, *gated, **unpool.attrs)]


def moments_into_product(op: Operation) -> Outputs:
    """Take a batch norm's statistics from each block of a convolution while it is in the cache."""
    (x,) = op.inputs
    attrs = _open_for(x, "moments")
    if attrs is None or len(known_sizes(x)) != 4:
        return None
    fused = Fused.create(*x.op.inputs, **(attrs | {"moments": True}))
    fused.name = x.op.name
    replace(x, fused.outputs[0])
    return fused.outputs[1:]


def fold_normalize_into_weights(op: Operation) -> Outputs:
    """Turn a batch norm with given statistics into a factor on the weights, and a bias."""
    x, mean, variance, scale, offset = op.inputs
    attrs = _open_for(x, "addend")
    if attrs is None:
        return None
    product, operands = attrs["product"], x.op.inputs[: len(attrs["product"].inputs)]
    factor = scale * unary.rsqrt(variance + op.attrs["epsilon"])
    centre = mean - x.op.inputs[-1] if attrs["extras"] else mean
    operands[1] *= shaping.reshape(factor, product.definition.per_output_channel(product))
    return [Fused.apply(*operands, offset - centre * factor, **(attrs | {"extras": ("bias",)}))]


def broadcast_into_reader(op: Operation) -> Outputs:
    """Let an elementwise op repeat an operand itself, as the gradient of a mean needs."""
    for index, x in enumerate(op.inputs):
        if x.op.type == "BroadcastTo" and op.inputs[1 - index].sizes == op.outputs[0].sizes:
            operands = list(op.inputs)
            operands[index] = x.op.inputs[0]
            return [op.definition.apply(*operands, **op.attrs)]
    return None


def squares_into_norm(op: Operation) -> Outputs:
    """Sum the squares of many numbers, as a penalty on weights does, without storing them."""
    squares, total = op.inputs[0], op.outputs[0]
    if squares.op.type != "Square" or len(squares.readers) > 1 or shapes.count(total.sizes) != 1:
        return None
    # The norm is a float64, so that squaring it again loses nothing of a float32.
    if squares.dtype is not dtypes.float32 or (shapes.count(squares.sizes) or 0) < _MANY:
        return None
    norm = reductions.GlobalNorm.apply(squares.op.inputs[0])
    return [shaping.reshape(logic.cast(unary.square(norm), total.dtype), total.sizes)]


def _constant_factor(op: Operation) -> tuple[Any, Tensor] | None:
    """Return the operands of an op that multiplies a tensor by a known number."""
    for factor, x in (op.inputs, op.inputs[::-1]) if op.type == "Mul" else ():
        value = constant_value(factor.op.inputs[0] if factor.op.type == "BroadcastTo" else factor)
        if value is not None and value.size == 1 and x.sizes == op.outputs[0].sizes:
            return value.reshape(()), x
    return None


def doubling_into_factor(op: Operation) -> Outputs:
    """Turn ``c * (2 * x)``, the gradient of such a penalty, into one pass with the same result."""
    outer = _constant_factor(op)
    inner = outer and _constant_factor(outer[1].op)
    if not outer or not inner or inner[0] != 2 or len(outer[1].readers) > 1 or abs(outer[0]) > 1:
        return None
    return [inner[1] * (outer[0] * inner[0])]


def scale_into_update(op: Operation) -> Outputs:
    """Multiply a gradient by a scalar, as clipping does, in the pass that applies it."""
    assert isinstance(op.definition, Update)
    index = op.definition.grad
    scaled = op.inputs[index]
    if scaled.op.type != "Mul" or op.definition.fused_stages(op):
        return None
    for grad, factor in (scaled.op.inputs, scaled.op.inputs[::-1]):
        if factor.sizes == ():
            op.inputs[index] = grad
            op.inputs.append(factor)
            grad.readers.append(op)
            factor.readers.append(op)
            scaled.readers.remove(op)
            release(scaled.op)
            break
    return None


def fuse(graph: PlanGraph) -> None:
    """Apply every rule."""
    rules: dict[str, Sequence[Rule]] = {
        "AddV2": [add_into_product, add_into_normalize],
        "Relu": [clip_into_producer],
        "Relu6": [clip_into_producer],
        "ReluGrad": [gate_into_product, gate_before_unpooling],
        "Sum": [squares_into_norm],
        "Mul": [doubling_into_factor],
        "_Moments": [moments_into_product],
        "_Normalize": [fold_normalize_into_weights],
    }
    for name, definition in REGISTRY.items():
        if isinstance(definition, Update) and not isinstance(definition, RowUpdate):
            rules[name] = [scale_into_update]
        elif isinstance(definition, Binary):
            rules[name] = [*rules.get(name, ()), broadcast_into_reader]
    gather_swishes(graph)
    sink_views(graph)
    graph.rewrite(rules)
