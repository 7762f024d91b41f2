"""The CPU as a device: what the ops' binders call to get their steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._cpu.arrays import aligned_empty
from slimnet._cpu.loop import PythonStep
from slimnet._cpu.threads import thread_count


class CpuKernels:
    """Makes steps. A method returns None where there is no kernel for its arguments."""

    xp = np
    empty = staticmethod(aligned_empty)
    call = PythonStep

    def __init__(self, threads: int = 0) -> None:
        self.threads = thread_count(threads)

    def __str__(self) -> str:
        return f"the CPU, {self.threads} threads"

    def asarray(self, array: Any) -> Any:
        return np.asarray(array, order="C")

    def to_host(self, array: Any) -> Any:
        return array.copy()

    def _no_kernel(self, *arguments: Any, **options: Any) -> None:
        return None

    copy = cast = elementwise = select = reduce = global_norm = gather = matmul = _no_kernel
    convolve = filter_gradient = pool = pool_gradient = moments = normalize = _no_kernel
    normalize_gradient = softmax = cross_entropy = random = dropout_mask = update = _no_kernel
    check_finite = check_true = _no_kernel
