"""The parts of TensorFlow Lite's schema that slimnet reads and writes."""

from __future__ import annotations

IDENTIFIER = b"TFL3"
VERSION = 3

TABLES = {
    "Model": """0 version:uint32 1 operator_codes:[OperatorCode] 2 subgraphs:[SubGraph]
        3 description:string 4 buffers:[Buffer] 6 metadata:[Metadata]
        7 signatures:[SignatureDef]""",
    "SubGraph": "0 tensors:[Tensor] 1 inputs:[int32] 2 outputs:[int32] 3 operators:[Operator]",
    "Tensor": """0 shape:[int32] 1 type:int8 2 buffer:uint32 3 name:string
        4 quantization:Quantization 5 is_variable:bool 6 sparsity:Sparsity 7 shape_signature:[int32]
        10 external_buffer:uint32""",
    "Quantization": "2 scale:[float32] 3 zero_point:[int64] 4 details_type:uint8 6 axis:int32",
    "Sparsity": "0 order:[int32] 1 block_axes:[int32] 2 levels:[Level]",
    "Level": """0 is_compressed:int8 1 size:int32 2 segments_type:uint8 3 segments:union
        4 indices_type:uint8 5 indices:union""",
    "Operator": """0 opcode_index:uint32 1 inputs:[int32] 2 outputs:[int32] 3 options_type:uint8
        4 options:union 5 custom_options:bytes 8 intermediates:[int32]""",
    "OperatorCode": "0 short_code:int8 1 custom_code:string 2 version:int32=1 3 code:int32",
    "Buffer": "0 data:bytes 1 offset:uint64 2 size:uint64",
    "Metadata": "0 name:string 1 buffer:uint32",
    "SignatureDef": "0 inputs:[TensorMap] 1 outputs:[TensorMap] 2 key:string 4 subgraph:uint32",
    "TensorMap": "0 name:string 1 index:uint32",
}

# Each of these lists is in the order of the numbers that stand for its items.
_TYPES = """float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128
    uint64 resource variant uint32 uint16 int4 bfloat16"""
_OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM
    CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
    SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM
    CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE
    SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
    ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK
    REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
    LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS
    WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG
    REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT"""
TYPES, OPERATORS = _TYPES.split(), _OPERATORS.split()
INDEX_VECTORS = ["", *(f"0 values:[{kind}]" for kind in ("int32", "uint16", "uint8"))]
PADDINGS = ["SAME", "VALID"]
ACTIVATIONS = ["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH"]

_WINDOW = "0 padding:int8 1 stride_w:int32 2 stride_h:int32"
_POOL = 5, f"{_WINDOW} 3 filter_w:int32 4 filter_h:int32 5 activation:int8"
_ACTIVATION = "0 activation:int8"
_REDUCTIONS = "MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"

OPTIONS: dict[str, tuple[int, str]] = {
    "ADD": (11, _ACTIVATION),
    "ARG_MAX": (40, "0 output_type:int8"),
    "ARG_MIN": (57, "0 output_type:int8"),
    "AVERAGE_POOL_2D": _POOL,
    "BATCH_MATMUL": (101, "0 adj_x:bool 1 adj_y:bool"),
    "CONCATENATION": (10, "0 axis:int32 1 activation:int8"),
    "CONV_2D": (1, f"{_WINDOW} 3 activation:int8 4 dilation_w:int32=1 5 dilation_h:int32=1"),
    "CUMSUM": (102, "0 exclusive:bool 1 reverse:bool"),
    "DEPTHWISE_CONV_2D": (
        2,
        f"{_WINDOW} 3 multiplier:int32 4 activation:int8 5 dilation_w:int32=1 6 dilation_h:int32=1",
    ),
    "DEPTH_TO_SPACE": (94, "0 block_size:int32"),
    "DIV": (29, _ACTIVATION),
    "FULLY_CONNECTED": (8, "0 activation:int8 1 weights_format:int8 2 keep_num_dims:bool"),
    "GATHER": (23, "0 axis:int32 1 batch_dims:int32"),
    "GELU": (116, "0 approximate:bool"),
    "L2_NORMALIZATION": (12, _ACTIVATION),
    "LEAKY_RELU": (75, "0 alpha:float32"),
    "LOCAL_RESPONSE_NORMALIZATION": (
        13,
        "0 radius:int32 1 bias:float32 2 alpha:float32 3 beta:float32",
    ),
    "MAX_POOL_2D": _POOL,
    "MIRROR_PAD": (77, "0 is_symmetric:int8"),
    "MUL": (21, _ACTIVATION),
    "ONE_HOT": (61, "0 axis:int32"),
    "PACK": (59, "0 count:int32 1 axis:int32"),
    "RESHAPE": (17, "0 new_shape:[int32]"),
    "RESIZE_BILINEAR": (15, "2 align_corners:bool 3 half_pixel_centers:bool"),
    "RESIZE_NEAREST_NEIGHBOR": (74, "0 align_corners:bool 1 half_pixel_centers:bool"),
    "SHAPE": (55, "0 out_type:int8"),
    "SOFTMAX": (9, "0 beta:float32"),
    "SPACE_TO_DEPTH": (19, "0 block_size:int32"),
    "SPLIT": (35, "0 count:int32"),
    "SPLIT_V": (79, "0 count:int32"),
    "SQUEEZE": (30, "0 axes:[int32]"),
    "STRIDED_SLICE": (
        32,
        """0 begin_mask:int32 1 end_mask:int32 2 ellipsis_mask:int32 3 new_axis_mask:int32
        4 shrink_axis_mask:int32 5 offset:bool""",
    ),
    "SUB": (28, _ACTIVATION),
    "TRANSPOSE_CONV": (49, f"{_WINDOW} 3 activation:int8"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (
        71,
        """0 gate_activation:int8 1 cell_clip:float32 2 proj_clip:float32 3 time_major:bool
        5 is_diagonal:bool""",
    ),
    "UNPACK": (64, "0 count:int32 1 axis:int32"),
    "WHILE": (93, "0 cond:int32 1 body:int32"),
    **dict.fromkeys(_REDUCTIONS, (27, "0 keep_dims:bool")),
}
"""For each operator that has options, the number of their table and its fields."""
