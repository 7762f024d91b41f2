"""The launches of ``lstm.cu`` and ``gru.cu``."""

from __future__ import annotations

from typing import Any

from slimnet._base.gru_arrays import GruCell
from slimnet._base.recurrence import Cell
from slimnet._cuda.launch import Grid, Step, launch, power_of_two
from slimnet._cuda.sources import THREADS

LEAST_WIDTH, MOST_WIDTH = 32, 1024
"""Kernels are compiled for the powers of two between these. A block has no more threads."""


def threads_for(widths: tuple[int, ...]) -> int:
    """Return the size of a block. Weights that registers cannot hold come sooner to a larger."""
    return min(max(2 * max(widths), THREADS), MOST_WIDTH)


def _width(size: int) -> int:
    return max(power_of_two(size), LEAST_WIDTH)


def over_sequences(kernel: str, cell: Cell | GruCell, steps: Any, /, **fields: Any) -> Step | None:
    """Return a pass, given one of its arrays of [T, B, ...], or None if the cell is too wide."""
    widths: tuple[int, ...]
    if isinstance(cell, Cell):
        n_outputs, n_gates = cell.recurrent.shape
        sizes = {"n_units": n_gates // 4, "n_outputs": n_outputs}
        widths = _width(n_gates // 4), 0 if cell.projection is None else _width(n_outputs)
    else:
        sizes, widths = {"n_units": len(cell.to_gates)}, (_width(len(cell.to_gates)),)
    if max(widths) > MOST_WIDTH:
        return None
    (n_steps, n_examples), own = steps.shape[:2], cell._asdict() | sizes
    order = {name: own.pop(name) for name in ("lengths", "reverse")}
    sequences = order | {"n_steps": n_steps, "n_examples": n_examples}
    grid = Grid(n_examples, threads_for(widths), tile=widths)
    return Step(launch(kernel, steps.dtype, grid, cell=own, sequences=sequences, **fields))
