"""The launches of a depthwise convolution and its gradients, in ``windows.cu``."""

from __future__ import annotations

from typing import Any

from slimnet._base.epilogue import Epilogue
from slimnet._base.shapes import ceil_div
from slimnet._base.windows import Window
from slimnet._cuda import geometry
from slimnet._cuda.driver import Gpu
from slimnet._cuda.launch import Grid, Launch, blocks_for, epilogue_fields, launch

TAPS, STEPS = 3, 8
"""A thread of the filter's gradient takes so many taps along a stretch of so many pixels."""


def convolve(
    out: Any, x: Any, filters: Any, window: Window, epilogue: Epilogue, transposed: bool
) -> Launch:
    """Each thread takes a run of channels at one pixel."""
    lanes = geometry.longest_run([out, x, filters], out.shape[-1:])
    return launch(
        "Depthwise", out.dtype, Grid(blocks_for(out.size // lanes), tile=(lanes,)), out=out, x=x,
        filters=filters, transposed=transposed, epilogue=epilogue_fields(epilogue),
        windows=geometry.windows(window, (*out.shape[:-1], out.shape[-1] // lanes)),
    )  # fmt: skip


def filter_gradient(gpu: Gpu, out: Any, x: Any, grad: Any, window: Window) -> Launch:
    """A fold over the stretches of `grad`."""
    (n_examples, n_lines, line_pixels, channels), (down, along) = grad.shape, window
    windows = geometry.windows(window, (down.taps, ceil_div(along.taps, TAPS), channels))
    n_stretches = ceil_div(line_pixels, STEPS)
    grid, fold = geometry.fold(
        gpu, windows["size"], n_examples * n_lines * n_stretches, along_terms=False, n_totals=TAPS,
        cost=STEPS,
    )  # fmt: skip
    return launch(
        "DepthwiseFilterGradient", out.dtype, grid._replace(tile=(TAPS, STEPS)), out=out, x=x,
        grad=grad, windows=windows, n_lines=n_lines, n_stretches=n_stretches, fold=fold,
    )  # fmt: skip
