"""The fields of each kernel's struct, in their order. The compiler checks them (`structs`)."""

from collections.abc import Sequence

from slimnet._cuda.structs import Array, Divisor, Enum, Kernel, Number, Pointer, Struct, Type

FLOATS, INTEGERS = ("float32", "float64"), ("int32", "int64", "uint8")
NUMBERS = FLOATS + INTEGERS
# For kernels that only move elements.
SIZES = ("uint8", "uint16", "uint32", "uint64")

T, DOUBLE, FLOAT, BOOL = Number(), Number("float64"), Number("float32"), Number("bool")
INT, UNSIGNED, INT64, UINT64 = map(Number, ("int32", "uint32", "int64", "uint64"))
DIVISOR = Divisor()

KERNELS: dict[str, Kernel] = {}


def reads(target: Number) -> Pointer:
    return Pointer(target, is_const=True)


def writes(target: Number | None) -> Pointer:
    return Pointer(target, is_const=False)


def declare(name: str, file: str, elements: Sequence[str], /, **fields: Type) -> None:
    KERNELS[name] = Kernel(file, elements, Struct("Job", **fields))


IN, OUT, FLAG = reads(T), writes(T), writes(INT)

# fmt: off
EPILOGUE = Struct("Epilogue<T>", bias=IN, addend=IN, gate=IN, low=T, high=T)
WALK = Struct("Walk", size=INT, rank=INT, sizes=Array(DIVISOR, 8), strides=Array(INT, 32))
FOLD = Struct(
    "Fold", n_outputs=INT, n_terms=INT, width=INT, depth=INT, along_terms=INT,
    n_neighbours=DIVISOR, n_blocks=DIVISOR, parts=writes(DOUBLE), tickets=writes(UNSIGNED),
)

HEADS = Struct(
    "Heads<T>", queries=IN, keys=IN, values=IN, masks=IN, mask_starts=reads(INT),
    mask_query_stride=INT, mask_key_stride=INT, n_queries=INT, n_keys=INT, n_heads=DIVISOR,
    size=DIVISOR, value_size=DIVISOR, scale=T, fill=T, is_causal=INT, empty_is_zero=INT,
)
declare("Attention", "attention.cu", FLOATS, out=OUT, heads=HEADS, n_tiles=DIVISOR)
declare(
    "AttentionByQueries", "attention.cu", FLOATS, by_queries=OUT, summaries=OUT, grad=IN,
    heads=HEADS, n_tiles=DIVISOR,
)
declare(
    "AttentionByKeys", "attention.cu", FLOATS, by_keys=OUT, by_values=OUT, summaries=IN, grad=IN,
    heads=HEADS, n_tiles=DIVISOR,
)

FUNCTION = Enum("Function", """
    Neg Abs Sign Square Sqrt Rsqrt Reciprocal Exp Log Floor Ceil Round
    Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Log1p Expm1 Erf Erfc Atan2
    Relu Relu6 LeakyRelu Elu Sigmoid Tanh Softplus Gelu CubicGelu Swish HardSwish
    AddV2 Sub Mul RealDiv DivNoNan FloorDiv FloorMod Maximum Minimum SquaredDifference Pow
    ReluGrad Relu6Grad LeakyReluGrad EluGrad SigmoidGrad TanhGrad GeluGrad CubicGeluGrad
    SwishGrad HardSwishGrad
""")
INTEGER_FUNCTION = Enum(
    "IntegerFunction", "Neg Abs Sign Square AddV2 Sub Mul FloorDiv FloorMod Maximum Minimum Pow"
)
PREDICATE = Enum("Predicate", """
    Equal NotEqual Less LessEqual Greater GreaterEqual
    LogicalAnd LogicalOr LogicalNot IsNan IsInf IsFinite
""")
TYPE = Enum("Type", "float32 float64 int32 int64 uint8 boolean")
declare("Map", "elementwise.cu", FLOATS, out=OUT, a=IN, b=IN, function=FUNCTION, alpha=T, walk=WALK)
declare(
    "IntegerMap", "elementwise.cu", INTEGERS, out=OUT, a=IN, b=IN, failed=FLAG,
    function=INTEGER_FUNCTION, walk=WALK,
)
declare(
    "Compare", "elementwise.cu", NUMBERS, out=writes(BOOL), a=IN, b=IN, function=PREDICATE,
    walk=WALK,
)
declare("Cast", "elementwise.cu", NUMBERS, out=writes(None), source=IN, type=TYPE, size=INT)
declare("CheckFinite", "elementwise.cu", FLOATS, failed=FLAG, x=IN, size=INT)
declare("CheckTrue", "elementwise.cu", ["bool"], failed=FLAG, x=IN, size=INT)

SORTED_VALUES = Struct(
    "SortedValues<T>", values=IN, entries=reads(UINT64), n_indices=INT, inner=DIVISOR, chunk=DIVISOR
)
declare(
    "SortRuns", "indexed_rows.cu", ["int32", "int64"], entries=writes(UINT64), indices=IN,
    failed=FLAG, size=INT, n_rows=INT, limit=INT,
)
declare("MergeRuns", "indexed_rows.cu", ["uint64"], out=OUT, entries=IN, size=INT, length=INT)
declare(
    "ListRows", "indexed_rows.cu", ["uint64"], rows=writes(INT64), starts=writes(INT),
    counts=writes(INT), entries=IN, size=INT, n_rows=INT, n_places=INT,
)
declare(
    "SumChunks", "indexed_rows.cu", FLOATS, chunks=writes(DOUBLE), sorted=SORTED_VALUES, size=INT,
    n_chunks=DIVISOR,
)
declare(
    "SumRows", "indexed_rows.cu", FLOATS, out=OUT, rows=reads(INT64), starts=reads(INT),
    chunks=reads(DOUBLE), sorted=SORTED_VALUES, size=INT, n_rows=INT, is_packed=INT,
    n_places=DIVISOR,
)
declare(
    "ScatterRows", "indexed_rows.cu", SIZES, table=OUT, rows=IN, entries=reads(UINT64),
    n_indices=INT, n_rows=INT, inner=DIVISOR,
)
N_PARTS = 16
declare(
    "GatherFromParts", "indexed_rows.cu", SIZES, out=OUT, parts=Array(IN, N_PARTS),
    narrow_indices=reads(INT), wide_indices=reads(INT64), failed=FLAG,
    edges=Array(INT64, N_PARTS + 1), n_rows=INT64, size=INT, inner=DIVISOR,
)

NORMED_ROWS = Struct(
    "NormedRows<T>", x=IN, scale=IN, epsilon=DOUBLE, centres=INT, n_rows=INT, width=INT, depth=INT
)
declare("LayerNorm", "layer_norm.cu", FLOATS, out=OUT, offset=IN, rows=NORMED_ROWS)
declare(
    "LayerNormGradient", "layer_norm.cu", FLOATS, by_x=OUT, scale_parts=OUT, offset_parts=OUT,
    grad=IN, rows=NORMED_ROWS,
)

declare("Move", "moves.cu", SIZES, out=OUT, chosen=IN, other=IN, condition=reads(BOOL), walk=WALK)
declare(
    "Gather", "moves.cu", SIZES, out=OUT, source=IN, narrow_indices=reads(INT),
    wide_indices=reads(INT64), failed=FLAG, size=INT, n_rows=INT, n_indices=DIVISOR, inner=DIVISOR,
)
declare("Receive", "moves.cu", SIZES, out=OUT, addresses=reads(UINT64), size=INT, row_size=DIVISOR)

declare("Moments", "norms.cu", FLOATS, mean=OUT, variance=OUT, x=IN, fold=FOLD)
COLUMNS = Struct("Columns", size=INT, step=INT, channels=DIVISOR)
declare(
    "Normalize", "norms.cu", FLOATS, out=OUT, x=IN, mean=IN, variance=IN, scale=IN, epsilon=T,
    columns=COLUMNS, epilogue=EPILOGUE,
)
declare(
    "NormalizeSums", "norms.cu", FLOATS, by_scale=OUT, by_offset=OUT, grad=IN, x=IN, mean=IN,
    variance=IN, epsilon=DOUBLE, fold=FOLD,
)
declare(
    "NormalizeGradient", "norms.cu", FLOATS, by_x=OUT, by_scale=IN, by_offset=IN, grad=IN, x=IN,
    mean=IN, variance=IN, scale=IN, epsilon=T, row_share=T, columns=COLUMNS,
)

LINEAR = Struct("Linear", start=UNSIGNED, steps=Array(UNSIGNED, 3))
MIXED_RADIX = Struct(
    "MixedRadix", size=INT, n_middle=DIVISOR, n_minor=DIVISOR, image=LINEAR, y=LINEAR, x=LINEAR,
    other=LINEAR,
)
declare(
    "Product", "products.cu", FLOATS, out=OUT, image=IN, right=IN, rows=MIXED_RADIX,
    terms=MIXED_RADIX, height=INT, width=INT, n_columns=INT, column_stride=INT, part_terms=INT,
    part_size=INT, n_column_tiles=DIVISOR, n_row_tiles=DIVISOR, n_parts=DIVISOR, batch=WALK,
    epilogue=EPILOGUE,
)

declare("Uniform", "random.cu", FLOATS, out=OUT, state=reads(INT64), keep=IN, failed=FLAG, size=INT)
declare("Normal", "random.cu", FLOATS, out=OUT, state=reads(INT64), bound=DOUBLE, size=INT)

SEQUENCES = Struct("Sequences", lengths=reads(INT), reverse=INT, n_steps=INT, n_examples=INT)
CELL = Struct(
    "Cell<T>", recurrent=IN, peepholes=Array(IN, 3), projection=IN, projection_bias=IN,
    forget_bias=T, cell_clip=T, proj_clip=T, n_units=INT, n_outputs=INT,
)
declare(
    "LstmForward", "lstm.cu", FLOATS, gates=OUT, y=OUT, last_h=OUT, last_c=OUT,
    earlier_h=OUT, earlier_c=OUT, unprojected=OUT, driven=IN, first_h=IN, first_c=IN, cell=CELL,
    sequences=SEQUENCES,
)
declare(
    "LstmBackward", "lstm.cu", FLOATS, by_gates=OUT, by_h=OUT, by_c=OUT, by_projected=OUT,
    by_vectors=OUT, gates=IN, y=IN, earlier_c=IN, by_y=IN, by_last_h=IN, by_last_c=IN,
    cell=CELL, sequences=SEQUENCES,
)
GRU_CELL = Struct("GruCell<T>", to_gates=IN, to_candidate=IN, inner_bias=IN, n_units=INT)
declare(
    "GruForward", "gru.cu", FLOATS, gates=OUT, candidate=OUT, recalled=OUT, earlier_h=OUT,
    y=OUT, last_h=OUT, driven_gates=IN, driven_candidate=IN, first_h=IN, cell=GRU_CELL,
    sequences=SEQUENCES,
)
declare(
    "GruBackward", "gru.cu", FLOATS, by_gates=OUT, by_candidate=OUT, by_recalled=OUT,
    by_h=OUT, gates=IN, candidate=IN, recalled=IN, earlier_h=IN, by_y=IN, by_last_h=IN,
    cell=GRU_CELL, sequences=SEQUENCES,
)

REDUCTION = Enum("Reduction", "Sum Mean Max Min")
declare(
    "Reduce", "reductions.cu", FLOATS, out=OUT, x=IN, kind=REDUCTION, inner=DIVISOR,
    channels=DIVISOR, fold=FOLD, epilogue=EPILOGUE,
)
declare(
    "IntegerReduce", "reductions.cu", INTEGERS, out=OUT, x=IN, kind=REDUCTION, inner=DIVISOR,
    fold=FOLD,
)
declare(
    "FindExtreme", "reductions.cu", ["float32", "float64", "int32", "uint8"],
    narrow_out=writes(INT), wide_out=writes(INT64), x=IN, sign=INT, inner=DIVISOR, fold=FOLD,
)
declare("WeightedSum", "reductions.cu", FLOATS, out=OUT, x=IN, weights=IN, walk=WALK, fold=FOLD)
declare(
    "Cumsum", "reductions.cu", FLOATS, out=OUT, x=IN, walk=WALK, length=INT, out_stride=INT,
    x_stride=INT, exclusive=INT, depth=INT,
)
declare("Norm", "reductions.cu", FLOATS, wide=writes(DOUBLE), narrow=writes(FLOAT), x=IN, size=INT)

declare(
    "Softmax", "softmax.cu", FLOATS, out=OUT, loss=OUT, logits=IN, dense_labels=IN,
    narrow_labels=reads(INT), wide_labels=reads(INT64), failed=FLAG, takes_log=INT, n_rows=INT,
    width=INT, depth=INT,
)

RULE = Enum("Rule", """
    ApplyGradientDescent ApplyMomentum ApplyMomentumNesterov ApplyAdam ApplyAdagrad ApplyRMSProp
    ApplyCenteredRMSProp
""")
declare("FindNonzero", "updates.cu", FLOATS, found=writes(INT), grad=IN, scale=IN, size=INT)
declare(
    "Update", "updates.cu", FLOATS, values=Array(OUT, 4), grad=IN, scale=IN, scalars=Array(IN, 6),
    found=reads(INT), rows=reads(INT64), n_found=INT, n_rows=INT, width=DIVISOR, rule=RULE,
    size=INT,
)

SLIDE = Struct("Slide", size=INT, taps=INT, stride=INT, dilation=INT, pad=INT, steps=INT)
WINDOWS = Struct(
    "Windows", down=SLIDE, along=SLIDE, size=INT, height=DIVISOR, width=DIVISOR, channels=DIVISOR,
    down_stride=DIVISOR, along_stride=DIVISOR,
)
declare(
    "Depthwise", "windows.cu", FLOATS, out=OUT, x=IN, filters=IN, transposed=INT, windows=WINDOWS,
    epilogue=EPILOGUE,
)
declare(
    "DepthwiseFilterGradient", "windows.cu", FLOATS, out=OUT, x=IN, grad=IN, windows=WINDOWS,
    n_lines=DIVISOR, n_stretches=DIVISOR, fold=FOLD,
)
declare("Pool", "windows.cu", FLOATS, out=OUT, x=IN, is_max=INT, windows=WINDOWS)
declare("PoolGradient", "windows.cu", FLOATS, out=OUT, grad=IN, x=IN, pooled=IN, windows=WINDOWS)
# fmt: on
