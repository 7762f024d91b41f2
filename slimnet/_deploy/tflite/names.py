"""The operators that are one of our ops, on the same inputs, under another name."""

from __future__ import annotations


def _pairs(text: str) -> dict[str, str]:
    """Read words such as ``Sigmoid:LOGISTIC``, or ``Tanh`` where only the case differs."""
    parts = (word.partition(":") for word in text.split())
    return {ours: theirs or ours.upper() for ours, _, theirs in parts}


PLAIN = _pairs("""
    Abs AddN:ADD_N Atan2
    BroadcastTo:BROADCAST_TO Ceil Cos Elu Equal Exp Floor FloorDiv:FLOOR_DIV
    FloorMod:FLOOR_MOD Greater GreaterEqual:GREATER_EQUAL HardSwish:HARD_SWISH Less
    LessEqual:LESS_EQUAL Log LogSoftmax:LOG_SOFTMAX LogicalAnd:LOGICAL_AND LogicalNot:LOGICAL_NOT
    LogicalOr:LOGICAL_OR Maximum Minimum Neg NotEqual:NOT_EQUAL Pad PadV2 Pow Relu Relu6 Round Rsqrt
    Select SelectV2:SELECT_V2 Sigmoid:LOGISTIC Sign Sin Slice Sqrt Square
    SquaredDifference:SQUARED_DIFFERENCE Tanh Tile TopKV2:TOPK_V2 Transpose""")
ARITHMETIC = _pairs("AddV2:ADD Mul RealDiv:DIV Sub")
REDUCTIONS = _pairs(
    "All:REDUCE_ALL Any:REDUCE_ANY Max:REDUCE_MAX Mean Min:REDUCE_MIN Prod:REDUCE_PROD Sum"
)
POOLS = _pairs("AvgPool:AVERAGE_POOL_2D MaxPool:MAX_POOL_2D")
RENAMED_OPTIONS = {
    "BatchMatMulV2": ("BATCH_MATMUL", {"adj_x": "adj_x", "adj_y": "adj_y"}),
    "Cumsum": ("CUMSUM", {"exclusive": "exclusive", "reverse": "reverse"}),
    "Gelu": ("GELU", {"approximate": "approximate"}),
    "LeakyRelu": ("LEAKY_RELU", {"alpha": "alpha"}),
    "OneHot": ("ONE_HOT", {"axis": "axis"}),
    "Split": ("SPLIT", {"num_split": "count"}),
    "SplitV": ("SPLIT_V", {"num_split": "count"}),
    "Unpack": ("UNPACK", {"num": "count", "axis": "axis"}),
    **{
        ours: (theirs, {name: name for name in ("align_corners", "half_pixel_centers")})
        for ours, theirs in _pairs(
            "ResizeBilinear:RESIZE_BILINEAR ResizeNearestNeighbor:RESIZE_NEAREST_NEIGHBOR"
        ).items()
    },
    **{ours: (theirs, {"keep_dims": "keep_dims"}) for ours, theirs in REDUCTIONS.items()},
}
"""For each such op that has attributes: its operator, and the option that holds each."""

LSTM_GATES = [0, 2, 1, 3]
"""Reorders our gates i, j, f, o as TensorFlow Lite's i, f, j, o, and back."""
