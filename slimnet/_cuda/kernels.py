"""The GPU as a device: what the ops' binders call to get their steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.epilogue import Epilogue
from slimnet._base.gru_arrays import GruCell, GruGradients, GruSteps
from slimnet._base.heads import Heads
from slimnet._base.kernels import Kernels
from slimnet._base.recurrence import Backward, Cell, Forward
from slimnet._base.shapes import ceil_div
from slimnet._base.windows import Window
from slimnet._cuda import attention, geometry, indexed_rows, products
from slimnet._cuda import depthwise as by_channel
from slimnet._cuda.declarations import (
    FUNCTION,
    INTEGER_FUNCTION,
    KERNELS,
    NUMBERS,
    PREDICATE,
    REDUCTION,
    RULE,
    TYPE,
)
from slimnet._cuda.driver import Gpu, download
from slimnet._cuda.launch import (
    HostStep,
    Launch,
    Step,
    Strided,
    blocks_for,
    epilogue_fields,
    launch,
    power_of_two,
)
from slimnet._cuda.recurrence import over_sequences
from slimnet._cuda.sources import THREADS

# Blocks that each leave one number for a later kernel to read, and the elements for each thread.
_MAX_SHARES, _SHARE_PER_THREAD = 64, 8


def _are_floats(*arrays: Any) -> bool:
    """Tell whether the arrays hold floats, and none is empty."""
    return all(array.dtype.kind == "f" and array.size for array in arrays)


def _as_number(array: Any) -> Any:
    return array.view(np.uint8) if array.dtype == bool else array


def as_bits(array: Any) -> Any:
    """Return a view as unsigned integers, for a kernel that only moves elements."""
    return array.view(f"u{array.itemsize}")


def _are_indices(array: Any) -> bool:
    return array.dtype in (np.int32, np.int64)


def _by_width(indices: Any, what: str) -> dict[str, Any] | None:
    """Return the two fields of which one takes the indices, or None if they have another type."""
    if not _are_indices(indices):
        return None
    is_narrow = indices.dtype == np.int32
    return {
        f"narrow_{what}": indices if is_narrow else None,
        f"wide_{what}": None if is_narrow else indices,
    }


def _n_shares(array: Any) -> int:
    return min(max(ceil_div(array.size, THREADS * _SHARE_PER_THREAD), 1), _MAX_SHARES)


def _each(struct: str, array: Any, /, **fields: Any) -> Launch:
    """Launch a kernel whose threads share out the elements of `array`."""
    return launch(struct, array.dtype, blocks_for(array.size), **fields)


def _row_team(width: int) -> int:
    """Return how many threads share a row."""
    return min(power_of_two(max(ceil_div(width, 4), min(width, geometry.WARP))), THREADS)


def _normed_rows(x: Any, scale: Any, epsilon: float, centres: bool) -> tuple[int, dict[str, Any]]:
    """Return how many blocks take all the rows at once, and the ``NormedRows``."""
    (n_rows, width), depth = x.shape, _row_team(x.shape[1])
    fields = {"x": x, "scale": scale, "epsilon": epsilon, "centres": centres, "n_rows": n_rows}
    return ceil_div(n_rows, THREADS // depth), fields | {"width": width, "depth": depth}


class CudaKernels(Kernels):
    """Makes steps that are bound to device arrays. The methods are those of `CpuKernels`.

    Strings stay on the host, as NumPy arrays.
    """

    def __init__(self, number: int = 0) -> None:
        self.gpu = Gpu(number)
        self.xp = self.gpu.xp

    def __str__(self) -> str:
        return f"the GPU ({self.gpu.name})"

    def empty(self, sizes: tuple[int, ...], dtype: Any) -> Any:
        return np.empty(sizes, dtype) if np.dtype(dtype).hasobject else self.gpu.empty(sizes, dtype)

    def call(self, function: Callable[[], None]) -> HostStep:
        return HostStep(function)

    def asarray(self, array: Any) -> Any:
        is_due = isinstance(array, np.ndarray) and not array.dtype.hasobject
        return self.gpu.upload(array) if is_due else array

    def to_host(self, array: Any) -> Array:
        return array.copy() if isinstance(array, np.ndarray) else download(array)

    def copy(self, out: Any, source: Any) -> Step | None:
        return self.select(out, None, source, None)

    def select(self, out: Any, condition: Any, chosen: Any, other: Any) -> Step | None:
        if out.dtype.hasobject:
            return None
        if not out.size:
            return Step()
        arrays = {"out": out, "chosen": chosen, "other": other}
        given = {name: as_bits(x) for name, x in arrays.items() if x is not None}
        given |= {} if condition is None else {"condition": condition}
        if (walk := geometry.walk(*given.values())) is None:
            return None
        fields = {"other": None, "condition": None} | {n: Strided(x) for n, x in given.items()}
        return Step(_each("Move", given["out"], walk=walk, **fields))

    def cast(self, out: Any, source: Any) -> Step | None:
        source, kind = _as_number(source), "boolean" if out.dtype == bool else out.dtype.name
        if source.dtype.name not in NUMBERS or kind not in TYPE.members:
            return None
        return Step(_each("Cast", source, out=out, source=source, type=kind, size=out.size))

    def elementwise(
        self, name: str, out: Any, inputs: Sequence[Any], alpha: float = 0.0
    ) -> Step | None:
        a, b = _as_number(inputs[0]), _as_number(inputs[-1])
        if a.dtype.name not in NUMBERS:
            return None
        if not out.size:
            return Step()
        fields: dict[str, Any] = {"out": Strided(out), "a": Strided(a), "b": Strided(b)}
        if name in PREDICATE.members:
            struct = "Compare"
        elif a.dtype.kind == "f" and name in FUNCTION.members:
            struct, fields["alpha"] = "Map", alpha
        elif a.dtype.kind != "f" and name in INTEGER_FUNCTION.members:
            struct, can_fail = "IntegerMap", name in ("FloorDiv", "FloorMod", "Pow")
            fields["failed"] = self.gpu.failed if can_fail else None
        else:
            return None
        if (walk := geometry.walk(out, a, b)) is None:
            return None
        step = Step(
            launch(struct, a.dtype, blocks_for(out.size), function=name, walk=walk, **fields)
        )
        step.label = f"{name}_{a.dtype.name}".lower()
        return step

    def gather(self, out: Any, source: Any, indices: Any, axis: int) -> Step | None:
        fields = _by_width(indices, "indices")
        if fields is None or not (out.size and source.size) or out.dtype.hasobject:
            return None
        return Step(_each(
            "Gather", as_bits(out), out=as_bits(out), source=as_bits(source), **fields,
            failed=self.gpu.failed, size=out.size, n_rows=source.shape[axis],
            n_indices=indices.size, inner=math.prod(source.shape[axis:][1:]),
        ))  # fmt: skip

    def gather_from_parts(self, out: Any, parts: Sequence[Any], indices: Any) -> Step | None:
        fields, parts = _by_width(indices, "indices"), [part for part in parts if len(part)]
        if fields is None or not (out.size and parts) or out.dtype.hasobject:
            return None
        return indexed_rows.gather_from_parts(
            self.gpu, as_bits(out), list(map(as_bits, parts)), **fields
        )

    def gather_gradient(self, out: Any, grad: Any, indices: Any, axis: int) -> Step | None:
        if not (_are_floats(out, grad) and _are_indices(indices)):
            return None
        terms, n = grad.reshape(math.prod(out.shape[:axis]), indices.size, -1), out.shape[axis]
        step = indexed_rows.sum_by_index(self.gpu, out, None, terms, indices, n, n)
        zeros = self.copy(out.reshape(-1), self.gpu.upload(np.zeros(1, out.dtype)))
        return zeros and Step(*zeros.launches, *step.launches)

    def sum_rows(
        self, out: Any, distinct: Any, values: Any, indices: Any, n_rows: int, limit: int
    ) -> Step | None:
        if not (_are_floats(out, values) and _are_indices(indices)) or limit >= 2**31:
            return None
        terms = values.reshape(1, len(values), -1)
        return indexed_rows.sum_by_index(self.gpu, out, distinct, terms, indices, n_rows, limit)

    def scatter_rows(self, table: Any, rows: Any, indices: Any) -> Step | None:
        if not (table.size and rows.size and _are_indices(indices)) or table.dtype.hasobject:
            return None
        return indexed_rows.scatter(self.gpu, as_bits(table), as_bits(rows), indices)

    def reduce(self, name: str, out: Any, x: Any, axes: Sequence[int]) -> Step | None:
        if name in ("ArgMax", "ArgMin"):
            return self._find_extreme(out, x, axes[0], 1 if name == "ArgMax" else -1)
        name = {"All": "Min", "Any": "Max"}.get(name, name)
        out, x, is_float = _as_number(out), _as_number(x), x.dtype.kind == "f"
        is_known = name in REDUCTION.members and (is_float or name != "Mean")
        if not (is_known and x.size and x.dtype.name in NUMBERS):
            return None
        flagged = [(axis in axes, size) for axis, size in enumerate(x.shape) if size > 1]
        runs = [
            (flag, math.prod(n for _, n in run)) for flag, run in groupby(flagged, lambda p: p[0])
        ]
        places = [place for place, (flag, _) in enumerate(runs) if flag]
        if not places:
            return self.copy(out.reshape(-1), x.reshape(-1))
        sizes, launches = [size for _, size in runs], []
        tail = {"channels": 1, "epilogue": epilogue_fields(Epilogue())} if is_float else {}
        for place in reversed(places):
            n_terms, inner = sizes.pop(place), math.prod(sizes[place:])
            n_outputs = x.size // n_terms
            result = out if place == places[0] else self.empty((n_outputs,), x.dtype)
            grid, fold = geometry.fold(self.gpu, n_outputs, n_terms, along_terms=inner == 1)
            launches.append(launch(
                "Reduce" if is_float else "IntegerReduce", x.dtype, grid, out=result, x=x,
                kind=name, inner=inner, fold=fold, **tail,
            ))  # fmt: skip
            x = result
        return Step(*launches)

    def _find_extreme(self, out: Any, x: Any, axis: int, sign: int) -> Step | None:
        fields, inner = _by_width(out, "out"), math.prod(x.shape[axis:][1:])
        if fields is None or not x.size or x.dtype.name not in KERNELS["FindExtreme"].elements:
            return None
        grid, fold = geometry.fold(
            self.gpu, out.size, x.shape[axis], along_terms=inner == 1, n_totals=2
        )
        return Step(
            launch("FindExtreme", x.dtype, grid, **fields, x=x, sign=sign, inner=inner, fold=fold)
        )

    def weighted_sum(self, out: Any, x: Any, weights: Any) -> Step | None:
        if not _are_floats(x) or (walk := geometry.walk(x, weights)) is None:
            return None
        grid, fold = geometry.fold(self.gpu, 1, x.size, along_terms=True)
        return Step(launch(
            "WeightedSum", x.dtype, grid, out=out, x=Strided(x), weights=Strided(weights),
            walk=walk, fold=fold,
        ))  # fmt: skip

    def cumsum(self, out: Any, x: Any, exclusive: bool) -> Step | None:
        if not _are_floats(x):
            return None
        length = x.shape[1]
        depth = min(power_of_two(ceil_div(length, _SHARE_PER_THREAD)), THREADS)
        return Step(launch(
            "Cumsum", x.dtype, ceil_div(x.size // length, THREADS // depth), out=Strided(out),
            x=Strided(x), walk=geometry.walk(out[:, 0], x[:, 0]), length=length,
            out_stride=geometry.element_strides(out)[1], x_stride=geometry.element_strides(x)[1],
            exclusive=exclusive, depth=depth,
        ))  # fmt: skip

    def global_norm(self, out: Any, arrays: Sequence[Any]) -> Step:
        edges = list(accumulate(map(_n_shares, arrays), initial=0))
        shares = self.empty((edges[-1],), np.float64)
        launches = [
            launch(
                "Norm", x.dtype, end - start, wide=shares[start:end], narrow=None, x=x, size=x.size
            )
            for x, (start, end) in zip(arrays, pairwise(edges), strict=True)
        ]
        wide, narrow = (out, None) if out.dtype == np.float64 else (None, out)
        join = launch("Norm", shares.dtype, 1, wide=wide, narrow=narrow, x=shares, size=shares.size)
        return Step(*launches, join)

    def check_finite(self, x: Any) -> Step:
        return Step(_each("CheckFinite", x, failed=self.gpu.failed, x=x, size=x.size))

    def check_true(self, condition: Any) -> Step:
        x = condition
        return Step(_each("CheckTrue", x, failed=self.gpu.failed, x=x, size=x.size))

    def _with_moments(self, step: Step, out: Any, epilogue: Epilogue) -> Step:
        if epilogue.moments is not None:
            mean, variance = epilogue.moments
            step.launches += (self._moments(mean, variance, out),)
        return step

    def matmul(self, out: Any, a: Any, b: Any, epilogue: Epilogue, steady: bool) -> Step | None:
        if not _are_floats(a, b):
            return None
        step = products.matmul(self.gpu, out, a, b, epilogue)
        return step and self._with_moments(step, out, epilogue)

    def batch_matmul(self, out: Any, a: Any, b: Any) -> Step | None:
        return products.matmul(self.gpu, out, a, b, Epilogue()) if _are_floats(a, b) else None

    def convolve(
        self, out: Any, x: Any, filters: Any, window: Window, epilogue: Epilogue, *,
        depthwise: bool, transposed: bool, steady: bool,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(out, x, filters):
            return None
        if depthwise:
            step = Step(by_channel.convolve(out, x, filters, window, epilogue, transposed))
        else:
            build = products.input_gradient if transposed else products.convolve
            step = build(self.gpu, out, x, filters, window, epilogue)
        return self._with_moments(step, out, epilogue)

    def filter_gradient(
        self, out: Any, x: Any, grad: Any, window: Window, *, depthwise: bool
    ) -> Step | None:
        if not _are_floats(out, x, grad):
            return None
        if not depthwise:
            return products.filter_gradient(self.gpu, out, x, grad, window)
        return Step(by_channel.filter_gradient(self.gpu, out, x, grad, window))

    def pool(self, name: str, out: Any, x: Any, window: Window) -> Step | None:
        if not _are_floats(out, x):
            return None
        windows = geometry.windows(window, out.shape)
        return Step(_each("Pool", out, out=out, x=x, is_max=name == "MaxPool", windows=windows))

    def pool_gradient(
        self, out: Any, grad: Any, window: Window, x: Any = None, pooled: Any = None
    ) -> Step | None:
        if not _are_floats(out, grad):
            return None
        fields = {"x": x, "pooled": pooled, "windows": geometry.windows(window, out.shape)}
        return Step(_each("PoolGradient", out, out=out, grad=grad, **fields))

    def _by_channel(self, struct: str, x: Any, **fields: Any) -> Launch:
        """Launch a kernel that folds two totals for each channel of `x`."""
        channels = x.shape[-1]
        grid, fold = geometry.fold(
            self.gpu, channels, x.size // channels, along_terms=False, n_totals=2
        )
        return launch(struct, x.dtype, grid, x=x, fold=fold, **fields)

    def _moments(self, mean: Any, variance: Any, x: Any) -> Launch:
        return self._by_channel("Moments", x, mean=mean, variance=variance)

    def moments(self, mean: Any, variance: Any, x: Any) -> Step | None:
        return Step(self._moments(mean, variance, x)) if _are_floats(x) else None

    def normalize(
        self, out: Any, x: Any, mean: Any, variance: Any, scale: Any, epsilon: float,
        epilogue: Epilogue,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(x):
            return None
        grid, columns = geometry.columns(x)
        return Step(launch(
            "Normalize", x.dtype, grid, out=out, x=x, mean=mean, variance=variance, scale=scale,
            epsilon=epsilon, columns=columns, epilogue=epilogue_fields(epilogue),
        ))  # fmt: skip

    def normalize_sums(
        self, by_scale: Any, by_offset: Any, grad: Any, x: Any, mean: Any, variance: Any,
        epsilon: float,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(x):
            return None
        return Step(self._by_channel(
            "NormalizeSums", x, by_scale=by_scale, by_offset=by_offset, grad=grad, mean=mean,
            variance=variance, epsilon=epsilon,
        ))  # fmt: skip

    def normalize_gradient(
        self, by_x: Any, grad: Any, x: Any, mean: Any, variance: Any, scale: Any, by_scale: Any,
        by_offset: Any, epsilon: float,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(x):
            return None
        grid, columns = geometry.columns(x)
        return Step(launch(
            "NormalizeGradient", x.dtype, grid, by_x=by_x, grad=grad, x=x, mean=mean,
            variance=variance, scale=scale, by_scale=by_scale, by_offset=by_offset, epsilon=epsilon,
            row_share=x.shape[-1] / x.size, columns=columns,
        ))  # fmt: skip

    def layer_norm(self, out: Any, x: Any, scale: Any, offset: Any, epsilon: float) -> Step | None:
        if not _are_floats(x):
            return None
        n_groups, rows = _normed_rows(x, scale, epsilon, offset is not None)
        return Step(launch("LayerNorm", x.dtype, n_groups, out=out, offset=offset, rows=rows))

    def layer_norm_gradient(
        self, by_x: Any, by_scale: Any, by_offset: Any, grad: Any, x: Any, scale: Any,
        epsilon: float,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(x):
            return None
        totals = [by_scale] if by_offset is None else [by_scale, by_offset]
        n_groups, rows = _normed_rows(x, scale, epsilon, by_offset is not None)
        n_blocks = min(n_groups, 2 * self.gpu.n_multiprocessors)
        parts = [self.empty((n_blocks, x.shape[1]), x.dtype) for _ in totals]
        first = launch(
            "LayerNormGradient", x.dtype, n_blocks, by_x=by_x, scale_parts=parts[0],
            offset_parts=None if by_offset is None else parts[1], grad=grad, rows=rows,
        )  # fmt: skip
        sums = (self.reduce("Sum", *pair, [0]) for pair in zip(totals, parts, strict=True))
        return Step(first, *(each for step in sums if step for each in step.launches))

    def attention(self, out: Any, heads: Heads) -> Step | None:
        if not (_are_floats(*heads[:3]) and attention.fits(heads)):
            return None
        return Step(attention.forward(self.gpu, out, heads))

    def attention_gradient(
        self, by_queries: Any, by_keys: Any, by_values: Any, grad: Any, heads: Heads
    ) -> Step | None:
        if not (_are_floats(*heads[:3]) and attention.fits(heads)):
            return None
        return Step(*attention.backward(self.gpu, by_queries, by_keys, by_values, grad, heads))

    def _rows(self, out: Any, logits: Any, **given: Any) -> Step:
        width = logits.shape[-1]
        n_rows, depth = logits.size // width, _row_team(width)
        absent = dict.fromkeys(["loss", "dense_labels", "narrow_labels", "wide_labels", "failed"])
        return Step(launch(
            "Softmax", out.dtype, ceil_div(n_rows, THREADS // depth), out=out, logits=logits,
            n_rows=n_rows, width=width, depth=depth, **(absent | {"takes_log": False} | given),
        ))  # fmt: skip

    def softmax(self, out: Any, logits: Any, log: bool) -> Step | None:
        return self._rows(out, logits, takes_log=log) if _are_floats(logits) else None

    def cross_entropy(self, loss: Any, by_logits: Any, logits: Any, labels: Any) -> Step | None:
        fields = {"dense_labels": labels} if _are_floats(labels) else _by_width(labels, "labels")
        if fields is None or not _are_floats(logits):
            return None
        return self._rows(by_logits, logits, loss=loss, failed=self.gpu.failed, **fields)

    def lstm_forward(
        self, out: Forward, driven: Any, h: Any, c: Any, cell: Cell, steady: bool
    ) -> Step | None:
        if not _are_floats(driven, h):
            return None
        return over_sequences(
            "LstmForward", cell, driven, **out._asdict(), driven=driven, first_h=h, first_c=c
        )

    def lstm_backward(
        self, out: Backward, gates: Any, y: Any, earlier_c: Any, by_y: Any, by_h: Any, by_c: Any,
        cell: Cell,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(gates, y):
            return None
        return over_sequences(
            "LstmBackward", cell, gates, **out._asdict(), gates=gates, y=y, earlier_c=earlier_c,
            by_y=by_y, by_last_h=by_h, by_last_c=by_c,
        )  # fmt: skip

    def gru_forward(
        self, out: GruSteps, driven_gates: Any, driven_candidate: Any, h: Any, cell: GruCell,
        steady: bool,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(driven_gates):
            return None
        return over_sequences(
            "GruForward", cell, driven_gates, **out._asdict(), driven_gates=driven_gates,
            driven_candidate=driven_candidate, first_h=h,
        )  # fmt: skip

    def gru_backward(
        self, out: GruGradients, forward: GruSteps, by_y: Any, by_h: Any, cell: GruCell
    ) -> Step | None:
        if not _are_floats(by_y):
            return None
        return over_sequences(
            "GruBackward", cell, by_y, **out._asdict(), gates=forward.gates,
            candidate=forward.candidate, recalled=forward.recalled, earlier_h=forward.earlier_h,
            by_y=by_y, by_last_h=by_h,
        )  # fmt: skip

    def random(self, name: str, out: Any, state: Any) -> Step:
        if name == "RandomUniform":
            return self.dropout_mask(out, None, state)
        bound = 2 if name == "TruncatedNormal" else math.inf
        return Step(_each("Normal", out, out=out, state=state, bound=bound, size=out.size))

    def dropout_mask(self, out: Any, keep: Any, state: Any) -> Step:
        n_philox_blocks = ceil_div(out.nbytes, 16)
        return Step(launch(
            "Uniform", out.dtype, blocks_for(n_philox_blocks), out=out, state=state, keep=keep,
            failed=None if keep is None else self.gpu.failed, size=out.size,
        ))  # fmt: skip

    def update(
        self, rule: str, values: Sequence[Any], grad: Any, scale: Any, scalars: Sequence[Any],
        skips_zero: bool,
    ) -> Step | None:  # fmt: skip
        return self._update(rule, values, grad, scale, None, scalars, skips_zero)

    def update_rows(
        self, rule: str, values: Sequence[Any], grad: Any, rows: Any, scalars: Sequence[Any],
        skips_zero: bool,
    ) -> Step | None:  # fmt: skip
        if not _are_floats(values[0], grad):
            return None
        return self._update(rule, values, grad, None, rows, scalars, skips_zero)

    def _update(
        self, rule: str, values: Sequence[Any], grad: Any, scale: Any, rows: Any,
        scalars: Sequence[Any], skips_zero: bool,
    ) -> Step | None:  # fmt: skip
        if rule not in RULE.members:
            return None
        n_found = _n_shares(grad) * skips_zero
        found = self.empty((n_found,), np.int32) if skips_zero else None
        fields = {"found": found, "grad": grad, "scale": scale, "size": grad.size}
        n_rows, width = (0, 1) if rows is None else (len(values[0]), grad.size // len(grad))
        n_moved = values[0].size if rule == "ApplyAdam" else grad.size
        apply = launch(
            "Update", grad.dtype, blocks_for(n_moved), values=values, rule=rule,
            scalars=scalars, n_found=n_found, rows=rows, n_rows=n_rows, width=width, **fields,
        )  # fmt: skip
        if not skips_zero:
            return Step(apply)
        return Step(launch("FindNonzero", grad.dtype, n_found, **fields), apply)
