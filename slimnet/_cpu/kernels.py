"""The CPU as a device: what the ops' binders call to get their steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.epilogue import Epilogue
from slimnet._base.gru_arrays import GruCell, GruGradients, GruSteps
from slimnet._base.heads import Heads
from slimnet._base.kernels import Kernels
from slimnet._base.recurrence import Backward, Cell, Forward
from slimnet._base.windows import Window
from slimnet._cpu import (
    attention,
    batched,
    convolution_rules,
    gru,
    indexed_rows,
    isa,
    layer_norm,
    lstm,
    norms,
    reductions,
    rows,
    stateful,
    strided,
)
from slimnet._cpu.arrays import aligned_empty
from slimnet._cpu.chunking import Chunking
from slimnet._cpu.loop import PythonStep, Step
from slimnet._cpu.pipeline import Pipeline
from slimnet._cpu.products import MatMul
from slimnet._cpu.threads import thread_count, threads_for

# About how many cycles an element takes, where that is more than moving it.
_MAP_CYCLES = {"Pow": 30, "Softplus": 4, "Log": 2, "Tanh": 2, "Sigmoid": 2, "Exp": 1, "Elu": 1}
_MAP_CYCLES |= {"Sin": 2, "Cos": 2, "Tan": 3, "Log1p": 3, "Expm1": 1}
_MAP_CYCLES |= dict.fromkeys(("Gelu", "GeluGrad", "CubicGelu", "CubicGeluGrad"), 2)
_MAP_CYCLES |= {"Swish": 1, "SwishGrad": 2}
_MAP_CYCLES |= dict.fromkeys(
    ("Asin", "Acos", "Atan", "Atan2", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Erf", "Erfc"), 30
)
_STREAMING_CYCLES = 0.4
# A matrix product that takes this long is worth a step, and all the threads, of its own.
_LARGE_PRODUCT_CYCLES = 1_000_000


def _are_floats(*arrays: Array) -> bool:
    """Tell whether the arrays hold floats, and none is empty."""
    return all(array.dtype.kind == "f" and array.size for array in arrays)


def _are_indices(array: Array) -> bool:
    return array.dtype in (np.int32, np.int64)


def _bytes_by_row(array: Array, n_rows: int) -> Array:
    return array.reshape(n_rows, -1).view(np.uint8)


class CpuKernels(Kernels):
    """Makes the CPU's steps."""

    xp = np
    _chunking: Chunking | None = None

    def __init__(self, threads: int = 0) -> None:
        self.threads = thread_count(threads)

    def __str__(self) -> str:
        return f"the CPU ({isa.selected()}, {self.threads} threads)"

    def empty(self, sizes: tuple[int, ...], dtype: Any) -> Array:
        return aligned_empty(sizes, dtype)

    def call(self, function: Callable[[], None]) -> Step:
        return PythonStep(function)

    def asarray(self, array: Array) -> Array:
        return np.asarray(array, order="C")

    def to_host(self, array: Array) -> Array:
        return array.copy()

    def _threads(self, array: Array, cycles_each: float = _STREAMING_CYCLES) -> int:
        return threads_for(array.size * cycles_each, self.threads)

    def copy(self, out: Array, source: Array) -> Step | None:
        if out.dtype.hasobject:
            return None
        if out.itemsize in (4, 8) and out.size:
            _, out_stride, source_stride = strided.merged_axes([out, source])[-1]
            if out_stride == 1 and source_stride in (0, 1):
                identity, table = isa.MAPS["Identity"], isa.table(out.itemsize)
                bits = [x.view(f"f{x.itemsize}") for x in (out, source)]
                return strided.Map(table, identity, bits, 0, self._threads(out), None)
        return strided.Move([out, source], self._threads(out, 1))

    def select(self, out: Array, condition: Array, chosen: Array, other: Array) -> Step | None:
        arrays = [out, condition, chosen, other]
        return None if out.dtype.hasobject else strided.Select(arrays, self._threads(out, 2))

    def cast(self, out: Array, source: Array) -> Step | None:
        if source.dtype == bool:
            source = source.view(np.uint8)
        # C leaves it undefined what integer a NaN or a huge float becomes.
        truncates = source.dtype.kind == "f" and out.dtype.kind != "f"
        if truncates or source.dtype not in strided.NUMBERS or out.dtype not in strided.NUMBERS[:4]:
            return None
        return strided.Scalar("Cast", [out, source], self._threads(out))

    def elementwise(
        self, name: str, out: Array, inputs: Sequence[Array], alpha: float = 0.0
    ) -> Step | None:
        dtype = inputs[0].dtype
        if dtype.kind == "f" and name in isa.MAPS:
            threads = self._threads(out, _MAP_CYCLES.get(name, _STREAMING_CYCLES))
            table, arrays = isa.table(out.itemsize), [out, *inputs]
            return strided.Map(table, isa.MAPS[name], arrays, alpha, threads, self._chunking)
        if dtype.kind == "b" and name in ("LogicalAnd", "LogicalOr"):
            name, inputs = (
                "Minimum" if name == "LogicalAnd" else "Maximum",
                [x.view(np.uint8) for x in inputs],
            )
        if (
            inputs[0].dtype in strided.NUMBERS
            and name in strided.COMPARISONS + strided.INTEGER_MAPS
        ):
            return strided.Scalar(name, [out, *inputs], self._threads(out, 2))
        return None

    def gather(self, out: Array, source: Array, indices: Array, axis: int) -> Step | None:
        if not (out.size and source.size and _are_indices(indices)) or out.dtype.hasobject:
            return None
        outer = math.prod(source.shape[:axis])
        pairs = (out, indices.size), (source, source.shape[axis])
        target, table = (x.reshape(outer, n, -1).view(np.uint8) for x, n in pairs)
        return indexed_rows.Gather(target, table, indices.reshape(-1))

    def gather_from_parts(
        self, out: Array, parts: Sequence[Array], indices: Array
    ) -> list[Step] | None:
        *starts, n_rows = accumulate(map(len, parts), initial=0)
        if not (out.size and n_rows and _are_indices(indices)) or out.dtype.hasobject:
            return None
        rows, flat = _bytes_by_row(out, indices.size), indices.reshape(-1)
        return [
            indexed_rows.GatherFromPart(rows, _bytes_by_row(part, len(part)), flat, start, n_rows)
            for part, start in zip(parts, starts, strict=True)
            if len(part)
        ]

    def gather_gradient(self, out: Array, grad: Array, indices: Array, axis: int) -> Step | None:
        if not (_are_floats(out, grad) and _are_indices(indices)):
            return None
        outer, n = math.prod(out.shape[:axis]), out.shape[axis]
        sums, terms = out.reshape(outer, n, -1), grad.reshape(outer, indices.size, -1)
        threads = max(self._threads(out), self._threads(grad, 1))
        return indexed_rows.SumByIndex(sums, None, terms, indices.reshape(-1), n, n, threads)

    def sum_rows(
        self, out: Array, distinct: Array, values: Array, indices: Array, n_rows: int, limit: int
    ) -> Step | None:
        if not (_are_floats(out, values) and _are_indices(indices)):
            return None
        sums, terms = (x.reshape(1, len(x), -1) for x in (out, values))
        threads = self._threads(values, 1)
        return indexed_rows.SumByIndex(sums, distinct, terms, indices, n_rows, limit, threads)

    def scatter_rows(self, table: Array, rows: Array, indices: Array) -> Step | None:
        if not (table.size and rows.size and _are_indices(indices)) or table.dtype.hasobject:
            return None
        pairs = (table, len(table)), (rows, indices.size)
        whole, new = (_bytes_by_row(*pair) for pair in pairs)
        return indexed_rows.ScatterRows(whole, new, indices.reshape(-1))

    def reduce(self, name: str, out: Array, x: Array, axes: Sequence[int]) -> list[Step] | None:
        if name not in ("Sum", "Mean", "Max", "Min") or not _are_floats(x):
            return None
        flagged = [(axis in axes, size) for axis, size in enumerate(x.shape) if size > 1]
        runs = [
            (flag, math.prod(n for _, n in run)) for flag, run in groupby(flagged, lambda p: p[0])
        ]
        places = [place for place, (flag, _) in enumerate(runs) if flag]
        sizes = [size for _, size in runs]
        if not places:
            places, sizes = [0], [1, *sizes]
        steps: list[Step] = []
        for place in reversed(places):
            x = x.reshape(math.prod(sizes[:place]), sizes.pop(place), -1)
            result = out if place == places[0] else aligned_empty((x.size // x.shape[1],), x.dtype)
            if name in ("Sum", "Mean"):
                divisor, table = x.shape[1] if name == "Mean" else 1, isa.table(x.itemsize)
                threads = self._threads(x)
                steps.append(reductions.Sum(table, result, x, divisor, threads, self._chunking))
            else:
                sign = 1 if name == "Max" else -1
                steps.append(reductions.Extreme(result, x, sign, self._threads(x, 2)))
            x = result
        return steps

    def weighted_sum(self, out: Array, x: Array, weights: Array) -> Step:
        return strided.WeightedSum(out, x, weights)

    def cumsum(self, out: Array, x: Array, exclusive: bool) -> Step | None:
        return strided.Cumsum(out, x, exclusive, self._threads(x, 3)) if _are_floats(x) else None

    def global_norm(self, out: Array, arrays: Sequence[Array]) -> Step:
        threads = threads_for(sum(x.size for x in arrays) * _STREAMING_CYCLES, self.threads)
        return reductions.GlobalNorm(isa.table(4), isa.table(8), out, arrays, threads)

    def check_finite(self, x: Array) -> Step:
        return reductions.CheckFinite(isa.table(x.itemsize), x)

    def check_true(self, condition: Array) -> Step:
        return reductions.CheckTrue(condition)

    def matmul(
        self, out: Array, a: Array, b: Array, epilogue: Epilogue, steady: bool
    ) -> Step | None:
        if not _are_floats(a, b):
            return None
        table = isa.table(out.itemsize, out.shape[1])
        # Loading the weights takes as long as multiplying a few rows by them.
        cycles = (len(a) + 3) * len(b) * table.cost(out.shape[1]) / 2
        return MatMul(table, out, a, b, epilogue, steady, threads_for(cycles, self.threads))

    def batch_matmul(self, out: Array, a: Array, b: Array) -> Step | list[Step | None] | None:
        if not _are_floats(a, b):
            return None
        table, stack = isa.table(out.itemsize, out.shape[-1]), out.shape[:-2]
        cycles = (a.shape[-2] + 3) * a.shape[-1] * table.cost(out.shape[-1]) / 2
        if cycles > _LARGE_PRODUCT_CYCLES:
            return [self.matmul(out[i], a[i], b[i], Epilogue(), False) for i in np.ndindex(stack)]
        threads = threads_for(cycles * math.prod(stack), self.threads)
        return batched.BatchMatMul(table, out, a, b, threads)

    def convolve(
        self, out: Array, x: Array, filters: Array, window: Window, epilogue: Epilogue, *,
        depthwise: bool, transposed: bool, steady: bool,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(out, x, filters):
            return None
        return convolution_rules.convolve(
            out, x, filters, window, epilogue, self.threads, self._chunking, depthwise=depthwise,
            transposed=transposed, steady=steady,
        )  # fmt: skip

    def filter_gradient(
        self, out: Array, x: Array, grad: Array, window: Window, *, depthwise: bool
    ) -> Step | None:
        if not _are_floats(out, x, grad):
            return None
        return convolution_rules.filter_gradient(
            out, x, grad, window, self.threads, self._chunking, depthwise=depthwise
        )

    def pool(self, name: str, out: Array, x: Array, window: Window) -> Step | None:
        if not _are_floats(out, x):
            return None
        table, threads = isa.table(x.itemsize, x.shape[3]), self._threads(x, 1)
        return rows.Pool(table, window, name == "MaxPool", x, out, threads, self._chunking)

    def pool_gradient(
        self,
        out: Array,
        grad: Array,
        window: Window,
        x: Array | None = None,
        pooled: Array | None = None,
    ) -> Step | None:
        if not _are_floats(out, grad):
            return None
        table, threads = isa.table(out.itemsize, out.shape[3]), self._threads(out, 1)
        return rows.Pool(
            table, window, x is not None, x, pooled, threads, self._chunking, grad, out
        )

    def moments(self, mean: Array, variance: Array, x: Array) -> Step | None:
        if not _are_floats(x):
            return None
        return norms.Moments(isa.table(x.itemsize), mean, variance, x, self._threads(x))

    def normalize(
        self, out: Array, x: Array, mean: Array, variance: Array, scale: Array, epsilon: float,
        epilogue: Epilogue,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(x):
            return None
        table, threads = isa.table(x.itemsize), self._threads(x)
        return norms.Normalize(
            table, out, x, mean, variance, scale, epsilon, epilogue, threads, self._chunking
        )

    def normalize_sums(
        self, by_scale: Array, by_offset: Array, grad: Array, x: Array, mean: Array,
        variance: Array, epsilon: float,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(x):
            return None
        return norms.NormalizeSums(
            isa.table(x.itemsize), by_scale, by_offset, grad, x, mean, variance, epsilon,
            self._threads(x), self._chunking,
        )  # fmt: skip

    def normalize_gradient(
        self, by_x: Array, grad: Array, x: Array, mean: Array, variance: Array, scale: Array,
        by_scale: Array, by_offset: Array, epsilon: float,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(x):
            return None
        return norms.NormalizeGradient(
            by_scale, by_offset, isa.table(x.itemsize), by_x, x, mean, variance, scale, epsilon,
            Epilogue(addend=grad), self._threads(x), self._chunking,
        )  # fmt: skip

    def layer_norm(
        self, out: Array, x: Array, scale: Array, offset: Array | None, epsilon: float
    ) -> Step | None:
        if not _are_floats(x):
            return None
        table, threads = isa.table(x.itemsize, x.shape[1]), self._threads(x, 1)
        return layer_norm.LayerNorm(table, out, x, scale, offset, epsilon, threads)

    def layer_norm_gradient(
        self, by_x: Array, by_scale: Array, by_offset: Array | None, grad: Array, x: Array,
        scale: Array, epsilon: float,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(x):
            return None
        table, threads = isa.table(x.itemsize, x.shape[1]), self._threads(x, 2)
        return layer_norm.LayerNormGradient(
            table, by_x, by_scale, by_offset, grad, x, scale, epsilon, threads
        )

    def _attending(self, heads: Heads) -> tuple[isa.Table, int]:
        """Return the table and the threads for a pass of attention."""
        (_, n_queries, _, size), keys = heads.queries.shape, heads.keys
        table = isa.table(keys.itemsize, min(n_queries, size))
        cycles = keys.size // size * table.cost(n_queries) * (size + 12)
        return table, threads_for(cycles, self.threads)

    def attention(self, out: Array, heads: Heads) -> Step | None:
        if not _are_floats(*heads[:3]):
            return None
        table, threads = self._attending(heads)
        return attention.Attention(table, out, heads, threads)

    def attention_gradient(
        self, by_queries: Array, by_keys: Array, by_values: Array, grad: Array, heads: Heads
    ) -> Step | None:
        if not _are_floats(*heads[:3]):
            return None
        table, threads = self._attending(heads)
        return attention.AttentionGradient(
            table, by_queries, by_keys, by_values, grad, heads, threads
        )

    def softmax(self, out: Array, logits: Array, log: bool) -> Step | None:
        if not _are_floats(logits):
            return None
        return rows.Softmax(isa.table(out.itemsize), out, logits, self._threads(out, 4), log)

    def cross_entropy(
        self, loss: Array, by_logits: Array, logits: Array, labels: Array
    ) -> Step | None:
        if not (_are_floats(logits) and (_are_floats(labels) or _are_indices(labels))):
            return None
        table, threads = isa.table(logits.itemsize), self._threads(logits, 4)
        return rows.Softmax(table, by_logits, logits, threads, loss=loss, labels=labels)

    def random(self, name: str, out: Array, state: Array) -> Step:
        if name == "RandomUniform":
            return stateful.Uniform(isa.table(out.itemsize), out, state, self._threads(out, 3))
        bound = 2 if name == "TruncatedNormal" else math.inf
        return stateful.Normal(isa.table(8), out, state, self._threads(out, 100), bound)

    def dropout_mask(self, out: Array, keep: Array, state: Array) -> Step:
        return stateful.Uniform(isa.table(out.itemsize), out, state, self._threads(out, 3), keep)

    def update(
        self, rule: str, values: Sequence[Array], grad: Array, scale: Array | None,
        scalars: Sequence[Any], skips_zero: bool,
    ) -> Step:  # fmt: skip
        table, threads = isa.table(grad.itemsize), self._threads(grad, 0.4 * len(values))
        return stateful.Update(table, rule, values, grad, scale, scalars, skips_zero, threads)

    def update_rows(
        self, rule: str, values: Sequence[Array], grad: Array, rows: Array,
        scalars: Sequence[Array], skips_zero: bool,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(values[0], grad):
            return None
        threads = self._threads(values[0] if rule == "ApplyAdam" else grad, 0.4 * len(values))
        table = isa.table(grad.itemsize)
        return stateful.UpdateRows(table, rule, values, grad, rows, scalars, skips_zero, threads)

    def _recurrence(self, gates: Array, n_gates: int, depth: int) -> tuple[isa.Table, int]:
        """Return the table and the threads for a pass of a recurrent layer."""
        table = isa.table(gates.itemsize, gates.shape[2] // n_gates)
        cycles = gates.size * (depth + 30) * table.vector_cost / table.lanes / 2
        return table, threads_for(cycles, self.threads)

    def lstm_forward(
        self, out: Forward, driven: Array, h: Array, c: Array, cell: Cell, steady: bool
    ) -> Step | None:
        if not _are_floats(driven, h):
            return None
        table, threads = self._recurrence(driven, 4, len(cell.recurrent))
        return lstm.LstmForward(table, out, driven, h, c, cell, steady, threads)

    def lstm_backward(
        self, out: Backward, gates: Array, y: Array, earlier_c: Array, by_y: Array, by_h: Array,
        by_c: Array, cell: Cell,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(gates, y):
            return None
        table, threads = self._recurrence(gates, 4, len(cell.recurrent))
        return lstm.LstmBackward(table, out, gates, y, earlier_c, by_y, by_h, by_c, cell, threads)

    def gru_forward(
        self, out: GruSteps, driven_gates: Array, driven_candidate: Array, h: Array, cell: GruCell,
        steady: bool,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(driven_gates):
            return None
        table, threads = self._recurrence(driven_gates, 2, 3 * h.shape[1] // 2)
        return gru.GruForward(table, out, driven_gates, driven_candidate, h, cell, steady, threads)

    def gru_backward(
        self, out: GruGradients, forward: GruSteps, by_y: Array, by_h: Array, cell: GruCell
    ) -> Step | None:
        if not _are_floats(by_y):
            return None
        table, threads = self._recurrence(forward.gates, 2, 3 * by_h.shape[1] // 2)
        return gru.GruBackward(table, out, forward, by_y, by_h, cell, threads)


class PipelineKernels(CpuKernels):
    """Makes the stages of one pipeline, from the methods whose kernels can be stages."""

    _chunking: Chunking

    def __init__(self, chunking: Chunking) -> None:
        self.threads, self._chunking = chunking.threads, chunking

    def _threads(self, array: Array, cycles_each: float = _STREAMING_CYCLES) -> int:
        return self.threads

    def pipeline(
        self, stages: Sequence[Step], slabs: Array, tensors: Sequence[tuple[Array, bool]]
    ) -> Step:
        """Return the step that runs the stages."""
        return Pipeline(stages, self._chunking, slabs, tensors)
