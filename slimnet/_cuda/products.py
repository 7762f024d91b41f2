"""States matrix products, convolutions and their gradients in the terms of ``products.cu``."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from slimnet._base.epilogue import Epilogue
from slimnet._base.shapes import ceil_div
from slimnet._base.windows import Slide, Window
from slimnet._cuda import geometry, tiles
from slimnet._cuda.driver import Gpu
from slimnet._cuda.launch import Grid, Launch, Step, Strided, epilogue_fields, launch, together
from slimnet._cuda.tiles import Problem, Tile

_ONE_MATRIX = {"size": 1, "rank": 0, "sizes": (), "strides": ()}


class Linear(NamedTuple):
    """``start + major * steps[0] + middle * steps[1] + minor * steps[2]``."""

    steps: Sequence[int] = (0, 0, 0)
    start: int = 0

    def fields(self) -> dict[str, Any]:
        return {"start": self.start % 2**32, "steps": [step % 2**32 for step in self.steps]}

    @property
    def offsets(self) -> list[int]:
        """What all of its values are sums of."""
        return [self.start, *self.steps]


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

    def breaks(self, linear: Linear) -> list[int]:
        """Return counts by whose multiples the stretches of adjacent items start and end."""
        return [*linear.offsets[:-1], self.sizes[2] if linear.steps[2] == 1 else 1]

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


def _problem(operands: Operands, rows: MixedRadix, terms: MixedRadix) -> Problem:
    n_columns, by_matrix = operands.out.shape[-1], operands.batch["strides"]
    inner, outer = (terms, rows) if operands.image_along_terms else (rows, terms)
    in_image = [*inner.breaks(inner.image), *outer.image.offsets, *by_matrix[1::4]]
    # The elements of a run must all lie inside the image, or all outside.
    in_image.append(int(any(along.steps[2] for along in (inner.y, inner.x))))
    if operands.column_stride == 1:
        in_right = [n_columns, *terms.other.offsets]
    else:
        in_right = [operands.column_stride, *terms.breaks(terms.other)]
    return Problem(
        rows.size, n_columns, terms.size, operands.batch["size"],
        geometry.longest_run([operands.image], in_image),
        geometry.longest_run([operands.right], [*in_right, *by_matrix[2::4]]),
    )  # fmt: skip


def _launch(
    operands: Operands, rows: MixedRadix, terms: MixedRadix, problem: Problem, tile: Tile,
    part_terms: int, epilogue: Epilogue,
) -> Launch:  # fmt: skip
    out, n_parts = operands.out, max(ceil_div(terms.size, part_terms), 1)
    n_row_tiles = ceil_div(rows.size, tile.rows)
    n_column_tiles = ceil_div(problem.n_columns, tile.columns)
    layouts = (
        int(operands.image_along_terms), problem.image_run,
        int(operands.column_stride != 1), problem.right_run,
    )  # fmt: skip
    n_blocks = n_row_tiles * n_column_tiles * n_parts * operands.batch["size"]
    return launch(
        "Product", out.dtype, Grid(n_blocks, tile.threads, tile=(*tile[:-1], *layouts)), out=out,
        image=Strided(operands.image), right=Strided(operands.right), rows=rows.fields(),
        terms=terms.fields(), height=operands.bounds[0], width=operands.bounds[1],
        n_columns=problem.n_columns, column_stride=operands.column_stride, part_terms=part_terms,
        part_size=out.size // n_parts, n_column_tiles=n_column_tiles, n_row_tiles=n_row_tiles,
        n_parts=n_parts, batch=operands.batch, epilogue=epilogue_fields(epilogue),
    )  # fmt: skip


def _multiply(
    gpu: Gpu, operands: Operands, rows: MixedRadix, terms: MixedRadix, epilogue: Epilogue
) -> Step:
    """Fill all of the output. The terms are split where few tiles would leave the GPU idle."""
    out, problem = operands.out, _problem(operands, rows, terms)
    choice = _, part_terms = tiles.choose(problem, out.dtype.name, gpu.n_multiprocessors)
    if (n_parts := ceil_div(terms.size, part_terms)) <= 1:
        return Step(_launch(operands, rows, terms, problem, *choice, epilogue))

    scratch = gpu.scratch(n_parts * out.nbytes)
    parts = scratch.view(out.dtype).reshape(n_parts, -1, problem.n_columns)
    grid, fold = geometry.fold(gpu, out.size, n_parts, along_terms=False)
    add_up = launch(
        "Reduce", out.dtype, grid, out=out, x=parts, kind="Sum", inner=out.size,
        channels=problem.n_columns, fold=fold, epilogue=epilogue_fields(epilogue),
    )  # fmt: skip
    multiply = _launch(operands._replace(out=parts), rows, terms, problem, *choice, Epilogue())
    return Step(multiply, add_up, scratch_bytes=scratch.nbytes)


def matmul(gpu: Gpu, out: Any, a: Any, b: Any, epilogue: Epilogue) -> Step | None:
    """``a @ b``, each of any strides, for each index of the leading axes that all three share."""
    (n_rows, n_terms), n_columns = a.shape[-2:], b.shape[-1]
    (a_row, a_term), (b_term, b_column) = (geometry.element_strides(x)[-2:] for x in (a, b))
    if (batch := geometry.walk(out[..., :1, :1], a[..., :1, :1], b[..., :1, :1])) is None:
        return None
    rows = MixedRadix((1, 1, n_rows), Linear((0, 0, a_row)), Linear((0, 0, n_columns)))
    terms = MixedRadix((1, 1, n_terms), Linear((0, 0, a_term)), Linear((0, 0, b_term)))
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
    # The phases differ by whole pixels and taps, so their runs are alike.
    n_terms = max(ceil_div(sum(terms.size for _, terms in jobs), len(jobs)), 1)
    problem = _problem(operands, *jobs[0])._replace(n_terms=n_terms, n_matrices=len(jobs))
    tile, _ = tiles.choose(problem, out.dtype.name, gpu.n_multiprocessors, may_split=False)
    return Step(together(
        _launch(operands, rows, terms, problem, tile, max(terms.size, 1), epilogue)
        for rows, terms in jobs
    ))  # fmt: skip
