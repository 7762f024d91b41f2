"""Quantizes a network in the course of a run, which goes on with the rounding in place."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._model.files import storage
from slimnet._model.fitting.measuring import units_for
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.run import Hook, Run
from slimnet._model.fitting.step import Probe, StepResult
from slimnet._model.predictor import Predictor
from slimnet._model.quantizing.calibration import Calibrated, calibrated, in_floats, with_network_of
from slimnet._model.shrinking.judge import Judge
from slimnet._model.shrinking.recovery import LEAST_SKILL
from slimnet._model.state import State

# A network that has much to learn, or to lose, does that in floats for this share of the run.
_IN_FLOATS = 0.85
_MOST_PEAK_RATE = 0.008


def _packed(state: State) -> Array:
    file = io.BytesIO()
    outputs = {name: replace(output, loss=None) for name, output in state.outputs.items()}
    storage.write(file, replace(state, outputs=outputs), None)
    return np.frombuffer(file.getvalue(), np.uint8)


def _unpacked(data: Array, like: State) -> State:
    state, _ = storage.read(io.BytesIO(data.tobytes()), "a checkpoint's quantized network")
    return replace(like, network=state.network, values=state.values)


class Quantizing(Hook):
    """The run starts from floats. `source` is the model that it is for, which may be quantized.

    A network that knows its task is quantized before the first step.
    A run that cuts is quantized late. It gives `makes_room`, which sees the quantized network, and
    returns True if it has had to cut once more.
    """

    def __init__(
        self, source: State, makes_room: Callable[[Run, State], bool] | None = None
    ) -> None:
        self._source, self._makes_room = source, makes_room
        self._packed: list[Array] = []
        self._start: Calibrated | None = None

    @property
    def calibrated(self) -> Calibrated:
        """The network as it was when it had just been quantized."""
        assert self._start is not None
        return self._start

    def best(self, trained: State, judge: Judge) -> State:
        """Return a run's result; or `calibrated`, if that does better on held-out examples."""
        start = self.calibrated.state
        return trained.with_values(start.values) if judge.prefers(start, trained) else trained

    def identity(self) -> dict[str, Any]:
        return {"use of int8": True}

    def arrays(self) -> dict[str, Array]:
        return {f"int8/{place}": data for place, data in enumerate(self._packed)}

    def restore(self, run: Run, arrays: dict[str, Array]) -> None:
        if "int8/0" in arrays:
            self._adopt(run, [arrays["int8/0"], arrays["int8/1"]])
            run.recipe = Recipe.restored(run.recipe.first, arrays) or run.recipe

    def is_unfinished(self, run: Run) -> bool:
        return self._start is None

    def begin(self, run: Run) -> None:
        if self._start is None and not self._makes_room and run.recipe.skill >= LEAST_SKILL:
            known = with_network_of(self._source, run.state) if self._source.is_quantized else None
            self._quantize(run, run.state, known)

    def after_step(self, run: Run, result: StepResult) -> None:
        if self._start is None and run.n_taken >= int(_IN_FLOATS * run.n_steps):
            others = [hook for hook in run.hooks if hook is not self]
            if not any(hook.is_unfinished(run) for hook in others):
                self._quantize(run, run.settled(), None)

    def _adopt(self, run: Run, packed: list[Array]) -> None:
        self._packed = packed
        self._start = Calibrated(*(_unpacked(data, run.state) for data in packed))
        run.state, run.probe = self._start.state, Probe()

    def _quantize(self, run: Run, state: State, known: State | None) -> None:
        def measure() -> tuple[list[Array], Any]:
            found = (
                Calibrated(known, known) if known else calibrated(state, run.examples, self._source)
            )
            floats = in_floats(found.state)
            units = run.options.optimizer is None and units_for(
                Predictor(floats), run.examples, (), run.options.trained_in(floats)
            )
            return list(map(_packed, found)), units or {}

        packed, units = run.replicas.once(measure)
        while self._makes_room and self._makes_room(run, _unpacked(packed[0], run.state)):
            state = run.settled()
            packed, units = run.replicas.once(measure)
        self._adopt(run, packed)
        peak_rate = min(run.recipe.peak_rate, _MOST_PEAK_RATE)
        run.recipe = replace(run.recipe, units=units, hints={}, peak_rate=peak_rate)
        run.start_step()
