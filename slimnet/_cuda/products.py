"""States matrix products, convolutions and their gradients in the terms of ``products.cu``."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from slimnet._base.epilogue import Epilogue
from slimnet._base.shapes import ceil_div
from slimnet._base.windows import Slide, Window
from slimnet._cuda import geometry
from slimnet._cuda.driver import Gpu
from slimnet._cuda.launch import Grid, Launch, Step, Strided, epilogue_fields, launch, together


class Tile(NamedTuple):
    """What a block multiplies at a time, and its threads, of which `across` share the columns."""

    columns: int
    rows: int = 128
    terms: int = 16
    across: int = 8
    threads: int = 256

    @property
    def arguments(self) -> tuple[int, ...]:
        """Those of the template."""
        return self.rows, self.columns, self.terms, self.across

    def n_covering(self, n_rows: int, n_columns: int) -> int:
        """Return how many tiles cover a matrix."""
        return ceil_div(n_rows, self.rows) * ceil_div(n_columns, self.columns)


TILES = {
    "float32": [Tile(columns) for columns in (8, 16, 24, 32, 40, 64)],
    "float64": [Tile(8), Tile(32)],
}
"""The tiles to choose from. Steps of eight columns waste little on a pruned network's widths."""

# Loading a tile's rows is taken to cost as much as multiplying them by this many columns.
_LOAD_COLUMNS = 24
# A part is long enough to pay for its launch, and short enough that a float32 sum does not drift.
_LEAST_PART, _LONGEST_PART = 64, 2048
_MAX_SCRATCH_ELEMENTS = 2**24
_ONE_MATRIX = {"size": 1, "rank": 0, "sizes": (), "strides": ()}


class Linear(NamedTuple):
    """``start + major * steps[0] + middle * steps[1] + minor * steps[2]``."""

    steps: Sequence[int] = (0, 0, 0)
    start: int = 0

    def fields(self) -> dict[str, Any]:
        return {"start": self.start % 2**32, "steps": [step % 2**32 for step in self.steps]}


class MixedRadix(NamedTuple):
    """The rows or the terms of a product: the sizes of three digits, and where they lead."""

    sizes: Sequence[int]
    image: Linear
    other: Linear
    y: Linear = Linear()
    x: Linear = Linear()

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    def fields(self) -> dict[str, Any]:
        middle, minor = (max(size, 1) for size in self.sizes[1:])
        maps = {name: getattr(self, name).fields() for name in ("image", "other", "y", "x")}
        return {"size": self.size, "n_middle": middle, "n_minor": minor, **maps}


class Operands(NamedTuple):
    """The arrays of a product, and how its columns lie in `right`. `batch` is a ``Walk``."""

    out: Any
    image: Any
    right: Any
    column_stride: int = 1
    image_along_terms: bool = True
    bounds: Sequence[int] = (1, 1)
    batch: Mapping[str, Any] = _ONE_MATRIX


def _packed(sizes: Sequence[int], unit: int) -> Linear:
    """Return the addresses of items of `unit` elements that follow one another."""
    return Linear((sizes[1] * sizes[2] * unit, sizes[2] * unit, unit))


def _best_tile(gpu: Gpu, dtype: Any, n_rows: int, n_columns: int, n_matrices: int) -> Tile:
    """Choose the tile that should finish first, by counting waves of blocks."""

    def cost(tile: Tile) -> float:
        n_waves = max(tile.n_covering(n_rows, n_columns) * n_matrices / gpu.n_multiprocessors, 1)
        return n_waves * tile.rows * (tile.columns + _LOAD_COLUMNS)

    return min(TILES[dtype.name], key=cost)


def _launch(
    operands: Operands, rows: MixedRadix, terms: MixedRadix, tile: Tile, part_terms: int,
    epilogue: Epilogue,
) -> Launch:  # fmt: skip
    out, n_parts = operands.out, max(ceil_div(terms.size, part_terms), 1)
    n_columns = out.shape[-1]
    n_blocks = tile.n_covering(rows.size, n_columns) * n_parts * operands.batch["size"]
    grid = Grid(n_blocks, tile.threads, tile=tile.arguments)
    return launch(
        "Product", out.dtype, grid, out=out, image=Strided(operands.image),
        right=Strided(operands.right), rows=rows.fields(), terms=terms.fields(),
        height=operands.bounds[0], width=operands.bounds[1], n_columns=n_columns,
        column_stride=operands.column_stride, image_along_terms=operands.image_along_terms,
        right_along_terms=operands.column_stride != 1, part_terms=part_terms,
        part_size=out.size // n_parts, n_column_tiles=ceil_div(n_columns, tile.columns),
        n_row_tiles=ceil_div(rows.size, tile.rows), n_parts=n_parts, batch=operands.batch,
        epilogue=epilogue_fields(epilogue),
    )  # fmt: skip


def _multiply(
    gpu: Gpu, operands: Operands, rows: MixedRadix, terms: MixedRadix, epilogue: Epilogue
) -> Step:
    """Fill all of the output. The terms are split where few tiles would leave the GPU idle."""
    out, n_matrices = operands.out, operands.batch["size"]
    n_columns = out.shape[-1]
    most_parts = max(min(terms.size // _LEAST_PART, _MAX_SCRATCH_ELEMENTS // out.size), 1)
    tile = _best_tile(gpu, out.dtype, rows.size, n_columns, n_matrices * most_parts)
    n_tiles = tile.n_covering(rows.size, n_columns) * n_matrices
    wanted = max(2 * gpu.n_multiprocessors // n_tiles, ceil_div(terms.size, _LONGEST_PART), 1)
    part_terms = ceil_div(max(terms.size, 1), min(wanted, most_parts) * tile.terms) * tile.terms
    n_parts = ceil_div(terms.size, part_terms)
    if n_parts <= 1:
        return Step(_launch(operands, rows, terms, tile, part_terms, epilogue))

    scratch = gpu.shared("scratch", n_parts * out.nbytes)
    parts = scratch.view(out.dtype).reshape(n_parts, -1, n_columns)
    n_blocks, fold = geometry.fold(gpu, out.size, n_parts, along_terms=False)
    add_up = launch(
        "Reduce", out.dtype, n_blocks, out=out, x=parts, kind="Sum", inner=out.size,
        channels=n_columns, fold=fold, epilogue=epilogue_fields(epilogue),
    )  # fmt: skip
    multiply = _launch(operands._replace(out=parts), rows, terms, tile, part_terms, Epilogue())
    return Step(multiply, add_up, scratch_bytes=scratch.nbytes)


def matmul(gpu: Gpu, out: Any, a: Any, b: Any, epilogue: Epilogue) -> Step | None:
    """``a @ b``, each of any strides, for each index of the leading axes that all three share."""
    (n_rows, n_terms), n_columns = a.shape[-2:], b.shape[-1]
    (a_row, a_term), (b_term, b_column) = (geometry.element_strides(x)[-2:] for x in (a, b))
    if (batch := geometry.walk(out[..., :1, :1], a[..., :1, :1], b[..., :1, :1])) is None:
        return None
    rows = MixedRadix((n_rows, 1, 1), Linear((a_row, 0, 0)), Linear((n_columns, 0, 0)))
    terms = MixedRadix((n_terms, 1, 1), Linear((a_term, 0, 0)), Linear((b_term, 0, 0)))
    operands = Operands(out, a, b, b_column, image_along_terms=a_row != 1, batch=batch)
    return _multiply(gpu, operands, rows, terms, epilogue)


def _pixels_and_taps(x: Any, window: Window, n_columns: int) -> tuple[MixedRadix, MixedRadix]:
    """Return a convolution's output pixels and its taps. Each leads to a row of `n_columns`."""
    (n_examples, height, width, channels), (down, along) = x.shape, window
    line = width * channels
    sizes = n_examples, down.steps, along.steps
    pixels = MixedRadix(
        sizes,
        Linear(
            (height * line, down.stride * line, along.stride * channels),
            -down.pad * line - along.pad * channels,
        ),
        _packed(sizes, n_columns),
        Linear((0, down.stride, 0), -down.pad),
        Linear((0, 0, along.stride), -along.pad),
    )
    sizes = down.taps, along.taps, channels
    taps = MixedRadix(
        sizes,
        Linear((down.dilation * line, along.dilation * channels, 1)),
        _packed(sizes, n_columns),
        Linear((down.dilation, 0, 0)),
        Linear((0, along.dilation, 0)),
    )
    return pixels, taps


def convolve(gpu: Gpu, out: Any, x: Any, filters: Any, window: Window, epilogue: Epilogue) -> Step:
    """The rows are the output's pixels, and the terms are the taps."""
    pixels, taps = _pixels_and_taps(x, window, out.shape[-1])
    return _multiply(gpu, Operands(out, x, filters, bounds=x.shape[1:3]), pixels, taps, epilogue)


def filter_gradient(gpu: Gpu, out: Any, x: Any, grad: Any, window: Window) -> Step:
    """The rows are the taps, and the terms are the pixels."""
    pixels, taps = _pixels_and_taps(x, window, out.shape[-1])
    operands = Operands(out, x, grad, image_along_terms=False, bounds=x.shape[1:3])
    return _multiply(gpu, operands, taps, pixels, Epilogue())


class _Phase(NamedTuple):
    """The `pixels` of an axis that are a stride apart, and the `taps` that reach them.

    Pixel number `i` gets, through tap number `t`, from step ``first_step + i - t * step_back``.
    """

    pixels: range
    taps: range
    first_step: int
    step_back: int


def _phases(slide: Slide) -> list[_Phase]:
    common = math.gcd(slide.stride, slide.dilation)
    phases = []
    for pixel in range(min(slide.stride, slide.size)):
        reaching = (t for t in range(slide.taps) if (pixel - slide.pixel(0, t)) % slide.stride == 0)
        taps = range(next(reaching, slide.taps), slide.taps, slide.stride // common)
        first_step = (pixel - slide.pixel(0, taps.start)) // slide.stride
        pixels = range(pixel, slide.size, slide.stride)
        phases.append(_Phase(pixels, taps, first_step, slide.dilation // common))
    return phases


def input_gradient(
    gpu: Gpu, out: Any, grad: Any, filters: Any, window: Window, epilogue: Epilogue
) -> Step:
    """A transposed convolution, as a plain one for each phase of the stride."""
    (n_examples, height, width, channels), (_, n_down, n_along, depth) = out.shape, grad.shape
    out_line, line, tap_size = width * channels, n_along * depth, channels * depth
    tap_line = filters.shape[1] * tap_size
    jobs = []
    for down, along in product(*map(_phases, window)):
        rows = MixedRadix(
            (n_examples, len(down.pixels), len(along.pixels)),
            Linear((n_down * line, line, depth), down.first_step * line + along.first_step * depth),
            Linear(
                (height * out_line, down.pixels.step * out_line, along.pixels.step * channels),
                down.pixels.start * out_line + along.pixels.start * channels,
            ),
            Linear((0, 1, 0), down.first_step),
            Linear((0, 0, 1), along.first_step),
        )
        terms = MixedRadix(
            (len(down.taps), len(along.taps), depth),
            Linear((-down.step_back * line, -along.step_back * depth, 1)),
            Linear(
                (down.taps.step * tap_line, along.taps.step * tap_size, 1),
                down.taps.start * tap_line + along.taps.start * tap_size,
            ),
            Linear((-down.step_back, 0, 0)),
            Linear((0, -along.step_back, 0)),
        )
        jobs.append((rows, terms))
    operands = Operands(out, grad, filters, depth, bounds=(n_down, n_along))
    if len(jobs) == 1:
        return _multiply(gpu, operands, *jobs[0], epilogue)
    tile = _best_tile(gpu, out.dtype, jobs[0][0].size, channels, len(jobs))
    return Step(together(
        _launch(operands, rows, terms, tile, max(terms.size, 1), epilogue) for rows, terms in jobs
    ))  # fmt: skip
