"""The progress bar of a run."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from typing import Any

_SECONDS_BETWEEN_DRAWS = 0.1


class Progress:
    """A bar on standard error: if `verbose` is true, or is None and that is a terminal."""

    def __init__(self, label: str, first_step: int, n_steps: int, verbose: int | None) -> None:
        self._bar: Any = None
        self._notes: dict[str, str] = {}
        self._next_draw = 0.0
        if (sys.stderr and sys.stderr.isatty()) if verbose is None else verbose:
            from tqdm import tqdm  # type: ignore[import-untyped,unused-ignore]

            self._bar = tqdm(desc=label, initial=first_step, total=n_steps, unit="step")

    def is_due(self) -> bool:
        """Tell whether it is time to draw again. Asking costs far less than drawing."""
        return self._bar is not None and time.monotonic() >= self._next_draw

    def show(self, step: int, figures: Mapping[str, float]) -> None:
        """Move the bar to a step. Figures stay beside it until they are given again."""
        if self._bar is not None:
            self._notes |= {name: f"{value:.4g}" for name, value in figures.items()}
            self._bar.set_postfix(self._notes, refresh=False)
            self._bar.update(step - self._bar.n)
            self._next_draw = time.monotonic() + _SECONDS_BETWEEN_DRAWS

    def close(self) -> None:
        """Leave the bar as it stands."""
        if self._bar is not None:
            self._bar.close()
