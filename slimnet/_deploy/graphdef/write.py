"""Writes a frozen graph as a ``.pb`` file, in TensorFlow's own ops."""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np

from slimnet._base import dtypes
from slimnet._deploy.constants import VARIABLE_ATTR, valid_name
from slimnet._deploy.exporting import derivatives, formulas, lowering, types
from slimnet._deploy.exporting.lowering import Built
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.graphdef import loops
from slimnet._deploy.graphdef.nodes import graph_def_of
from slimnet._deploy.interface import Interface
from slimnet._deploy.naming import distinct
from slimnet._formats.graph_messages import write_attr
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import blocks, joining

OUTPUT_ATTR = "_slimnet_output"
"""On the first input's node, which comes first, the outputs' names. TensorFlow ignores it."""
INTERFACE_ATTR = "_slimnet_interface"
"""Beside it, where the ends have the examples, unless all have them first."""

_ONES = 1, 1, 1, 1
_TYPES = """
    Abs Acos Acosh AddN AddV2 All Any ArgMax ArgMin Asin Asinh Atan Atan2 Atanh AvgPool
    BatchMatMulV2 BatchToSpaceND BiasAdd BroadcastTo Cast Ceil ConcatV2 Const Conv2D
    Conv2DBackpropInput Cos Cosh Cumsum DepthwiseConv2dNative DivNoNan Elu Equal Erf Erfc Exp
    ExpandDims Expm1 Fill Floor FloorDiv FloorMod GatherV2 Greater GreaterEqual IsFinite IsInf IsNan
    LeakyRelu Less LessEqual Log Log1p LogSoftmax LogicalAnd LogicalNot LogicalOr MatMul Max MaxPool
    Maximum Mean Min Minimum Mul Neg NotEqual OneHot OnesLike Pack Pad PadV2 Placeholder Pow Prod
    Range Rank RealDiv Reciprocal Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor Round
    Rsqrt Select SelectV2 Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus SpaceToBatchND
    Split SplitV Sqrt Square SquaredDifference Squeeze StridedSlice Sub Sum Tan Tanh Tile TopKV2
    Transpose Unpack Where ZerosLike"""
TENSORFLOW_TYPES = frozenset(_TYPES.split())


def _depthwise(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """TensorFlow's CPU kernel takes no dilation, and one stride for both axes."""
    (_, rows, columns, _), rates = op.attrs["strides"], op.attrs["dilations"][1:3]
    if rows == columns and rates == (1, 1):
        return None
    if rows == columns > 1 or (rates != (1, 1) and None in ranked(inputs[0])[1:3]):
        return lowering.undilated(op, inputs, frozen)
    (x, filters), paddings = inputs, np.array(lowering.paddings_of(op))
    attrs = op.attrs | {"strides": _ONES, "dilations": _ONES}
    attrs |= {"padding": "VALID", "explicit_paddings": ()}
    if rates == (1, 1):
        x = joining.pad(x, paddings.tolist(), name=op.name + "/pad")
        y = op.definition.apply(x, filters, name=op.name, **attrs)
    else:
        crops = np.outer(-(paddings[1:3].sum(1) + ranked(x)[1:3]) % rates, [0, 1])
        x = blocks.SpaceToBatchND.apply(x, rates, (paddings[1:3] + crops).tolist())
        y = op.definition.apply(x, filters, name=op.name, **attrs)
        y = blocks.BatchToSpaceND.apply(y, rates, crops.tolist())
    return [y if rows == columns else y[:, ::rows, ::columns]]


def _recurrent(unrolled: lowering.Rule) -> lowering.Rule:
    return lambda op, inputs, frozen: (loops.time_major if loops.has_open_steps(op) else unrolled)(
        op, inputs, frozen
    )


_RULES: dict[str, lowering.Rule] = {
    **lowering.COMPOSITES,
    **derivatives.RULES,
    **dict.fromkeys(("GroupedConv2D", "HardSwish", "Scan"), lowering.by_definition),
    "Conv2DBackpropInput": lowering.undilated,
    "DepthwiseConv2dNative": _depthwise,
    "FloorDiv": lowering.formula(formulas.floor_divide, *types.FLOATS),
    "GatherV2": types.with_indices(1, dtypes.int32, dtypes.int64),
    "Gelu": lowering.spelled_out,
    "OneHot": types.with_indices(0, dtypes.int32, dtypes.int64),
    "PaddedMaxPool": lowering.padded_max_pool,
    # TensorFlow's gives float32, whatever it takes.
    "ResizeBilinear": lowering.for_types(lowering.by_definition, "float64", *types.INTEGERS),
    "ResizeNearestNeighbor": lowering.for_types(lowering.by_definition, "uint32", "uint64"),
    "SequenceGRU": _recurrent(lowering.spelled_out),
    "SequenceLSTM": _recurrent(lowering.unrolled_lstm),
}
_KERNELS = types.kernels({
    "float32 float64 int32 int64": """Abs BatchMatMulV2 MatMul Neg Pow Range Sign Square
        SquaredDifference""",
    "float32 float64 int32 int64 uint64 bool": "Tile",
})  # fmt: skip
_RETYPING = types.retyping(_KERNELS, "TensorFlow")
SUPPORTED = TENSORFLOW_TYPES.union(_RULES)


def _lowered(frozen: Frozen) -> Frozen:
    frozen = lowering.lowered(frozen, _RULES, _RETYPING)
    lowering.check_supported(frozen, TENSORFLOW_TYPES.union(loops.LAYERS), "TensorFlow's")
    return frozen


def encode(frozen: Frozen) -> bytes:
    """Return the bytes of a GraphDef."""
    frozen = _lowered(frozen)
    ends = *frozen.input_names, *frozen.output_names
    names = tuple(distinct(valid_name(name.removesuffix(":0")) for name in ends))
    inputs, outputs = names[: len(frozen.inputs)], names[len(frozen.inputs) :]
    graph_def = graph_def_of(replace(frozen, input_names=inputs, output_names=outputs))
    for node, op in zip(list(graph_def.node), frozen.operations, strict=False):
        if op.type == "Const" and (variable := frozen.variable_of(op.outputs[0])) is not None:
            write_attr(node.attr[VARIABLE_ATTR], variable)
        elif op.type in loops.LAYERS:
            loops.write_as_loop(graph_def, node, op, _lowered)
    graph_def.node.sort(key=lambda node: (*inputs, node.name).index(node.name))
    write_attr(graph_def.node[0].attr[OUTPUT_ATTR], outputs if outputs[1:] else outputs[0])
    if not (interface := frozen.interface).is_plain:
        layout = Interface(
            dict(zip(inputs, map(interface.input, frozen.input_names), strict=True)),
            dict(zip(outputs, map(interface.output, frozen.output_names), strict=True)),
        )
        write_attr(graph_def.node[0].attr[INTERFACE_ATTR], json.dumps(layout.as_json()))
    data: bytes = graph_def.SerializeToString(deterministic=True)
    return data
