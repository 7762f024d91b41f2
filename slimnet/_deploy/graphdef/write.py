"""Writes a frozen graph as a ``.pb`` file, in TensorFlow's own ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from slimnet._deploy.exporting import lowering
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.graphdef.graph_util import graph_def_of
from slimnet._deploy.importing.variables import valid_name
from slimnet._formats.graph_messages import write_attr
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import joining

OUTPUT_ATTR = "_slimnet_output"
"""On the input's node, which comes first, the name of the output's. TensorFlow ignores it."""

_TYPES = """
    Abs Acos Acosh AddN AddV2 All Any ArgMax ArgMin Asin Asinh Atan Atan2 Atanh AvgPool
    BatchMatMulV2 BiasAdd BroadcastTo Cast Ceil ConcatV2 Const Conv2D Conv2DBackpropInput Cos
    Cosh Cumsum DepthwiseConv2dNative DivNoNan Elu Equal Erf Erfc Exp ExpandDims Expm1 Fill Floor
    FloorDiv FloorMod GatherV2 Greater GreaterEqual IsFinite IsInf IsNan LeakyRelu Less LessEqual
    Log Log1p LogSoftmax LogicalAnd LogicalNot LogicalOr MatMul Max MaxPool Maximum Mean Min
    Minimum Mul Neg NotEqual OneHot OnesLike Pack Pad PadV2 Placeholder Pow Prod Range Rank
    RealDiv Reciprocal Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor Round Rsqrt Select
    SelectV2 Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Split SplitV Sqrt Square
    SquaredDifference Squeeze StridedSlice Sub Sum Tan Tanh Tile Transpose Unpack Where ZerosLike"""
TENSORFLOW_TYPES = frozenset(_TYPES.split())


def _depthwise(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor] | None:
    """TensorFlow's CPU kernel takes no dilation, and one stride for both axes."""
    _, rows, columns, _ = op.attrs["strides"]
    if rows == columns:
        return lowering.undilated(op, inputs, frozen)
    attrs = op.attrs | {"strides": (1, 1, 1, 1), "padding": "VALID", "explicit_paddings": ()}
    padded = joining.pad(inputs[0], lowering.paddings_of(op), name=op.name + "/pad")
    return [op.definition.apply(padded, inputs[1], name=op.name, **attrs)[:, ::rows, ::columns]]


_RULES: dict[str, lowering.Rule] = {
    **dict.fromkeys(("Gelu", "GroupedConv2D", "HardSwish", "Scan"), lowering.by_definition),
    "Conv2DBackpropInput": lowering.undilated,
    "DepthwiseConv2dNative": _depthwise,
    "PaddedMaxPool": lowering.padded_max_pool,
    "SequenceGRU": lowering.by_definition,
    "SequenceLSTM": lowering.unrolled_lstm,
}
SUPPORTED = TENSORFLOW_TYPES.union(_RULES)


def encode(frozen: Frozen) -> bytes:
    """Return the bytes of a GraphDef of one input and one output."""
    frozen = lowering.lowered(frozen, _RULES)
    lowering.check_supported(frozen, TENSORFLOW_TYPES, "TensorFlow's")
    first, last = (
        valid_name(name.removesuffix(":0")) for name in frozen.input_names + frozen.output_names
    )
    last += "_" * (last == first)
    graph_def = graph_def_of(replace(frozen, input_names=(first,), output_names=(last,)))
    graph_def.node.sort(key=lambda node: node.name != first)
    write_attr(graph_def.node[0].attr[OUTPUT_ATTR], last)
    data: bytes = graph_def.SerializeToString(deterministic=True)
    return data
