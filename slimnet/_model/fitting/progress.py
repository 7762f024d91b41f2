"""The progress bar of a run."""

from __future__ import annotations

import sys
import time
from typing import Any

from slimnet._model.fitting.run import Figures, Hook, Run
from slimnet._model.fitting.step import StepResult

_SECONDS_BETWEEN_DRAWS = 0.1


def is_shown(verbose: int | None) -> bool:
    """Tell whether to draw: if `verbose` is true, or is None and standard error is a terminal."""
    return bool((sys.stderr and sys.stderr.isatty()) if verbose is None else verbose)


class Progress(Hook):
    """A bar on standard error, with the epoch's mean loss and the last epoch's other figures."""

    def __init__(self, label: str) -> None:
        self._label, self._next_draw = label, 0.0
        self._bar: Any = None
        self._notes: dict[str, str] = {}
        self._total, self._count = 0.0, 0

    def begin(self, run: Run) -> None:
        from tqdm import tqdm  # type: ignore[import-untyped,unused-ignore]

        self._bar = tqdm(desc=self._label, initial=run.n_taken, total=run.n_steps, unit="step")

    def after_step(self, run: Run, result: StepResult) -> None:
        self._total += result.losses[0]
        self._count += result.n_examples
        if self._count and time.monotonic() >= self._next_draw:
            self._show(run, {"loss": self._total / self._count})

    def after_epoch(self, run: Run, figures: Figures) -> None:
        self._total, self._count = 0.0, 0
        self._show(run, figures)

    def _show(self, run: Run, figures: Figures) -> None:
        self._notes |= {name: f"{value:.4g}" for name, value in figures.items()}
        self._bar.set_postfix(self._notes, refresh=False)
        self._bar.update(run.n_taken - self._bar.n)
        self._next_draw = time.monotonic() + _SECONDS_BETWEEN_DRAWS

    def close(self) -> None:
        """Leave the bar as it stands."""
        if self._bar is not None:
            self._bar.close()
