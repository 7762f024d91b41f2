"""A training step whose loss arrives one step late, so that the GPU never waits for the host."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from slimnet._base.dtypes import Array
from slimnet._data.examples import Batch
from slimnet._model.fitting.replicas import Replicas
from slimnet._model.fitting.step import Step, StepResult


class GpuStep(Step):
    """Each result is the sum over the steps that have ended since the last. It observes nothing."""

    def start(self, own: Mapping[str, Array] | None, n_draws: int, replicas: Replicas) -> None:
        from slimnet._runtime.gpu.run_ahead import RunAhead

        self._runs = RunAhead(self.session, self._fetches)
        self._sizes: deque[int] = deque()
        super().start(own, n_draws, replicas)

    def take(self, batch: Batch, rate: float, n_draws: int, observes: bool) -> StepResult:
        self._sizes.append(batch.size)
        return self._summed(self._runs.run(self.feeds(batch.parts[0]) | {self._rate: rate}))

    def finish(self) -> StepResult:
        return self._summed(self._runs.finish())

    def _summed(self, ended: list[list[Any]]) -> StepResult:
        total = super().finish()
        for found in ended:
            total = total.plus(self._result(self._sizes.popleft(), found, None))
        return total

    def close(self) -> None:
        self._runs.abandon()
        super().close()
