"""Runs kernels one at a time, on every instruction set, with no planner around them."""

import numpy as np
import pytest

from slimnet._cpu import isa, threads
from slimnet._cpu.kernels import CpuKernels
from slimnet._cpu.loop import StepList, scratch_size


class Bench:
    """Each array is an allocation of its own, so a sanitizer sees any step past its end."""

    def __init__(self, dtype, n_threads):
        self.dtype = np.dtype(dtype)
        self.kernels = CpuKernels(n_threads)
        self.rng = np.random.default_rng(0)
        self.epsilon = np.finfo(dtype).eps

    def normal(self, *sizes):
        return np.array(self.rng.standard_normal(sizes), self.dtype)

    def blank(self, *sizes):
        return np.full(sizes, np.nan, self.dtype)

    def run(self, steps):
        steps = steps if isinstance(steps, list) else [steps]
        # All ones is a NaN, which shows in the result if a kernel counts on old scratch.
        scratch = np.full(scratch_size(steps) or 1, 255, np.uint8)
        step_list = StepList(steps, scratch)
        step_list.prepare()
        step_list.run()

    def check(self, actual, expected, ulps=30):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=ulps * self.epsilon * scale)


@pytest.fixture(params=isa.available())
def instruction_set(request):
    before = isa.selected()
    isa.select(request.param)
    yield request.param
    isa.select(before)


@pytest.fixture(params=[("float32", 1), ("float32", 3), ("float64", 2)], ids=str)
def bench(request, instruction_set, monkeypatch):
    # Even the smallest step is split, so that small cases reach the seams between tasks.
    monkeypatch.setattr(threads, "_CYCLES_PER_THREAD", 1)
    return Bench(*request.param)
