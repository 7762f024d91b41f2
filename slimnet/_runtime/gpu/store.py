"""A session's values on one GPU, and what its plans do in another way there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from slimnet._base.dtypes import Array
from slimnet._cuda.kernels import CudaKernels
from slimnet._cuda.launch import HostStep
from slimnet._graph.operation import Operation
from slimnet._runtime._executor import Executable
from slimnet._runtime.gpu.executor import GpuExecutable
from slimnet._runtime.store import Store, finding_room


class GpuStore(Store):
    """Values on the GPU of this `number`. Raises GpuUnavailableError if there is none."""

    # Sharing ties steps to their order, and so keeps their launches from merging.
    unshared_bytes = 2**28
    # Unlike the host's, a GPU's pages cost as much untouched as used.
    _growth = 1
    kernels: CudaKernels

    def __init__(self, number: int) -> None:
        with finding_room("a session"):
            super().__init__(CudaKernels(number))
        self.device = f"/device:GPU:{number}"

    def write(self, name: str, value: Array) -> None:
        with self.kernels.gpu.current():
            super().write(name, value)
        # The next run may come from a thread with another stream.
        self.kernels.gpu.synchronize()

    def fallback(self, op: Operation, compute: Callable[[], None], outputs: Sequence[Any]) -> Any:
        # A GPU repeats a run that has failed, to find out why. An exchange with other processes
        # must not happen twice.
        return HostStep(compute, kept=outputs if op.definition.stateful else ())

    def scratch_size(self, steps: Sequence[Any]) -> int:
        return max((step.scratch_bytes for step in steps), default=0)

    def executable(self, parts: Sequence[list[Any]], scratch_bytes: int, **ends: Any) -> Executable:
        return GpuExecutable(self.kernels, *parts, **ends)

    def notes_on(self, executable: Executable) -> list[str]:
        return [str(executable)]
