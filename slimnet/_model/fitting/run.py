"""The loop of `fit` and `shrink`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cuda.resident import mirrored
from slimnet._data.arrays import as_inputs, as_numbers, as_sample_weights, check_finite
from slimnet._formats.atomic import PathLike
from slimnet._model import standardize
from slimnet._model.fitting import batch_statistics
from slimnet._model.fitting.default_optimizer import peak_rate, with_presumed_training
from slimnet._model.fitting.logdir import LogDir, Position
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.progress import Progress
from slimnet._model.fitting.step import Step
from slimnet._model.history import BestEpoch, History
from slimnet._model.losses.named import MeanSquaredError
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking import refitting
from slimnet._model.shrinking.cost_curve import CostCurve
from slimnet._model.shrinking.schedule import Schedule
from slimnet._model.state import State
from slimnet._network.inference import training_batch_norms
from slimnet._network.layers import is_within
from slimnet._runtime._executor import Rows

Result = TypeVar("Result")

# A batch is quicker to gather if it needs no cast, but a copy of more might not fit in memory.
_MOST_TARGETS_TO_CAST = 1 << 22
_SECONDS_TO_SETTLE = 0.25


def batch_bounds(n_examples: int, batch_size: int, normalizes: bool) -> list[tuple[int, int]]:
    """Divide an epoch into batches.

    Batch norm makes nothing of a handful of examples, so under it the last two batches share
    theirs if the last would be less than half full.
    """
    edges = [*range(0, n_examples, batch_size), n_examples]
    if normalizes and len(edges) > 2 and 2 * (edges[-1] - edges[-2]) < batch_size:
        edges[-2] = (edges[-3] + edges[-1] + 1) // 2
    return list(pairwise(edges))


def _hurried_map(job: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Do a job for the first item, and for as many more as someone who pressed Ctrl-C waits."""
    end, results = time.monotonic() + _SECONDS_TO_SETTLE, []
    for item in items:
        results.append(job(item))
        if time.monotonic() > end:
            break
    return results


class Run:
    """Trains a state, which it leaves as it is, and cuts it if given a schedule.

    Attributes
    ----------
    history : dict
        The figures of each epoch so far.
    validation : pair of arrays, or None
    """

    _step_type: type[Step] = Step

    def __init__(
        self, state: State, x: Any, y: Any, options: Options, schedule: Schedule | None = None
    ) -> None:
        self.options, self.schedule = options, schedule
        self._teacher = Predictor(state) if y is None and schedule else None
        self._loss = MeanSquaredError() if self._teacher else state.loss
        self.x, y, self.targets = self._examples(state, x, y)
        self._label_type = self._loss.label_type(self.targets, state.outputs)
        if self.targets.size <= _MOST_TARGETS_TO_CAST:
            self.targets = self.targets.astype(self._label_type, copy=False)
        # `augment` sees the targets as the user gave them.
        self._y = as_numbers(y, "y") if options.augment else self.targets
        self._weights = options.sample_weight
        if self._weights is not None:
            self._weights = as_sample_weights(self._weights, len(self.x), state.outputs.dtype)
        self.validation = options.validation_data
        if self.validation is not None:
            self.validation = state.examples(self.validation[0], self.validation[1], "validation ")
        for scope in options.freeze:
            if not any(is_within(name, [scope]) for name in state.values):
                raise ValueError(f"freeze: the model has no variable in the scope {scope!r}")

        self._fed = self.x, self.targets
        if state.device == "cuda":
            targets = mirrored(self.targets, self._label_type)
            self._fed = mirrored(self.x, state.outputs.dtype), targets

        self._batch_size = min(options.batch_size, len(self.x))
        normalizes = bool(training_batch_norms(state.network))
        self._bounds = batch_bounds(len(self.x), self._batch_size, normalizes)
        self._n_steps = options.epochs * len(self._bounds)
        self._first = self._state = state
        self._n_taken = 0
        self.history = History()
        self._best, self._is_told_to_stop = BestEpoch(), False
        self.course = CostCurve(self._n_steps)

    def _examples(self, state: State, x: Any, y: Any, prefix: str = "") -> tuple[Array, Any, Array]:
        """Return checked inputs, their targets as given or as taught, and checked targets."""
        if self._teacher:
            x = as_inputs(x, state.network.input, f"{prefix}x")
            check_finite(x, state.outputs.dtype, f"{prefix}x")
            y = self._teacher.predict(x)
        inputs, targets = self._checked(replace(state, loss=self._loss), x, y, prefix)
        return inputs, y, targets

    def complete(self, on_interrupt: Callable[[State], None] | None = None) -> State:
        """Run the epochs that are left. After Ctrl-C, `on_interrupt` gets what has been learned."""
        options = self.options
        with ExitStack() as stack:
            log = None
            if options.logdir:
                log = stack.enter_context(closing(self._open_logdir(options.logdir)))
            self._begin(log)
            stack.callback(lambda: self._step.session.close())
            label = "shrink" if self.schedule else "fit"
            self._progress = Progress(label, self._n_taken, self._n_steps, options.verbose)
            stack.callback(self._progress.close)
            state = None
            try:
                for epoch in range(self._n_taken // len(self._bounds), options.epochs):
                    if self._stops_early():
                        break
                    state = self._end_epoch(epoch, self._train_epoch(epoch), log)
                return self._best.state or state or self._settled()
            except KeyboardInterrupt:
                if on_interrupt and self._n_taken:
                    on_interrupt(self._best.state or self._settled(is_hurried=True))
                raise

    def _has_made_all_cuts(self) -> bool:
        return self._n_taken > max(self._cuts, default=-1)

    def _stops_early(self) -> bool:
        is_stalled = self._best.n_worse == self.options.patience
        return is_stalled or (self._is_told_to_stop and self._has_made_all_cuts())

    def _end_epoch(self, epoch: int, loss: float, log: LogDir | None) -> State | None:
        """Note an epoch's figures, and return the settled state if anything has needed it."""
        callback = self.options.callback
        state = self._settled() if log or self.validation or callback else None
        figures = {"loss": loss} | (self._validated(state) if state else {})
        for name, value in figures.items():
            self.history.setdefault(name, []).append(value)
        self._progress.show(self._n_taken, figures)
        if state is None:
            return None
        # An epoch whose network is still over the budget cannot be the result.
        if self.options.patience and self._has_made_all_cuts():
            self._best.offer(state, figures["val_loss"])
        if log:
            log.record(self._position(state), figures, self._step.network.graph)
        if callback:
            answer = callback(epoch, figures, state)
            # A lambda returns whatever it ends with, such as the count from a file's `write`.
            self._is_told_to_stop |= self._any(answer is True or answer is np.True_)
        return state

    def _begin(self, log: LogDir | None) -> None:
        """Build the first step, where the run starts or where an earlier try of it ended."""
        position = log.resumed(self._identity()) if log else None
        state, schedule = self._first, self.schedule
        if position is None:
            state = self._first = replace(state, **self._once(self._presumed_start))
            learn = partial(standardize.learned, state.values, self.x, self.targets)
            scales = {} if state.n_steps else self._once(learn)
            self._state = replace(state, values={**state.values, **scales})
            self._start_step(None)
        else:
            assert log is not None
            state = self._first = replace(state, **position.start)
            self._n_taken, self.history = position.n_taken, History(position.history)
            if schedule:
                schedule.restore(position.arrays)
                self.course.table = position.arrays["course"].copy()
                state = state.after(schedule.surgery)
            log.check_fits(position, state.values, self._n_steps)
            self._state = replace(
                state, values={name: position.values[name] for name in state.values}
            )
            self._best.restore(position.arrays, self._state)
            own = {name: v for name, v in position.values.items() if name not in state.values}
            self._start_step(own, log)
        depth = schedule.depth if schedule else 0
        self._peak_rate = peak_rate(
            self._n_steps, self._first.n_steps, depth, self._step.is_normalized
        )
        cuts, self._scored = (
            schedule.timetable(self._n_steps, self._first.is_trained) if schedule else ([], set())
        )
        self._cuts = {step: (index + 1) / len(cuts) for index, step in enumerate(cuts)}

    def _presumed_start(self) -> dict[str, Any]:
        probed = with_presumed_training(replace(self._first, loss=self._loss), self.x, self.targets)
        return {"is_trained": probed.is_trained, "n_steps": probed.n_steps}

    def _start_step(self, own: dict[str, Array] | None, log: LogDir | None = None) -> None:
        sites = self.schedule.sites if self.schedule else []
        self._step = self._step_type(
            replace(self._state, loss=self._loss),
            self.options,
            self.targets[:0].astype(self._label_type),
            self._batch_size,
            sites,
            self.schedule.regularize if self.schedule else None,
        )
        if log and own is not None:
            log.check_optimizer(own, [variable.op.name for variable in self._step.own_variables])
        self._step.start(own, self._first.n_steps + self._n_taken)

    def _identity(self) -> dict[str, Any]:
        """Return what a resumed run must share with the one that it takes over."""
        facts: dict[str, Any] = {
            "number of examples": len(self.x),
            "batch_size": self._batch_size,
            "budget": None,
            "patience": self.options.patience,
        }
        if self.schedule:
            facts["budget"] = list(self.schedule.limits)
            facts["latency budget"] = self.schedule.latency
            facts["method"] = self.schedule.method
            facts["number of epochs"] = self.options.epochs
            facts["number of channels to choose from"] = self.schedule.channels.n_groups
        return facts

    def _position(self, state: State) -> Position:
        first, schedule = self._first, self.schedule
        cutting = schedule.arrays() | {"course": self.course.table} if schedule else {}
        return Position(
            identity=self._identity(),
            start={"seed": first.seed, "n_steps": first.n_steps, "is_trained": first.is_trained},
            n_taken=self._n_taken,
            history=self.history,
            values={**state.values, **self._step.own_values()},
            arrays=cutting | self._best.arrays(),
        )

    def _train_epoch(self, epoch: int) -> float:
        """Take one step on each batch, and return the mean loss of the examples."""
        schedule = self.schedule
        rng = np.random.default_rng([self._first.seed, self._first.n_steps, epoch])
        order, total = rng.permutation(len(self.x)), 0.0
        for start, stop in self._bounds:
            step, index, rows = self._step, self._n_taken, order[start:stop]
            is_scored, earlier_total = index in self._scored, total
            results = self._take_step(rows, rng, is_scored)
            total += float(results[0]) * self._batch_size
            if step.network.penalties:
                total += float(results[1]) * (stop - start)
            if not math.isfinite(total):
                raise self._diverged(f"the loss is {total}")
            self._n_taken += 1
            if schedule and is_scored:
                if not np.isfinite(results[-1]).all():
                    raise self._diverged("a gradient is not finite")
                schedule.observe(results[-1])
            if schedule and index in self._cuts:
                self._cut(schedule, self._cuts[index])
            if schedule:
                self.course.add(index, schedule.cost, total - earlier_total, stop - start)
            if self._progress.is_due():
                self._progress.show(self._n_taken, {"loss": total / stop})
        return total / len(self.x)

    def _take_step(self, rows: Array, rng: np.random.Generator, is_scored: bool) -> list[Any]:
        """Update on a batch. The results start with the losses, and end with any gate gradients."""
        step, feeds = self._step, self._example_feeds(rows, rng) | self._rate_feeds()
        results: list[Any] = step.session.run(
            step.fetches_with_gates if is_scored else step.fetches, feeds
        )
        return results

    def _example_feeds(self, rows: Array, rng: np.random.Generator) -> dict[Any, Any]:
        x, y = self._augmented(rows, rng) if self.options.augment else self._batch(rows)
        feeds: dict[Any, Any] = {self._step.inputs: x, self._step.labels: y}
        if self._weights is not None:
            feeds[self._step.weights] = Rows(self._weights, rows)
        return feeds | self.schedule.feeds() if self.schedule else feeds

    def _rate_feeds(self) -> dict[Any, Any]:
        if self.options.optimizer is not None:
            return {}
        return {self._step.rate: self.options.rate(self._n_taken, self._n_steps, self._peak_rate)}

    def _batch(self, rows: Array) -> tuple[Any, Any]:
        x, targets = self._fed
        return Rows(x, rows), Rows(targets, rows)

    def _augmented(self, rows: Array, rng: np.random.Generator) -> tuple[Any, Any]:
        assert self.options.augment is not None
        x = self.x[rows].astype(self._state.outputs.dtype, copy=False)
        batch = self.options.augment(x, self._y[rows], rng)
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise ValueError(f"`augment` must return a pair (x, y), not {type(batch).__name__}")
        x, _, targets = self._examples(self._state, batch[0], batch[1], "augmented ")
        if targets.shape != (len(rows), *self.targets.shape[1:]):
            raise ValueError(
                f"`augment` must return targets of the shape that it gets, {self._y[rows].shape}, "
                f"not {np.shape(batch[1])}"
            )
        return x, targets.astype(self._label_type, copy=False)

    def _cut(self, schedule: Schedule, progress: float) -> None:
        """Move the weights and the optimizer's state to a smaller network."""
        earlier, step = schedule.surgery, self._step
        if not self._choose(schedule, progress):
            return
        surgery, own = schedule.surgery, step.own_values()
        values = {**self._state.values, **step.values()}
        if self._first.is_trained:
            # A network that is still learning from scratch makes up for a cut as well by itself.
            batches = self._sample_batches(refitting.N_BATCHES)
            values |= self._once(
                partial(refitting.refitted, step, values, earlier, surgery, batches)
            )
        # Slice the slots too, or momentum pushes the wrong rows.
        for slot, variable in step.slot_owners().items():
            own[slot] = surgery.sliced(variable, own[slot], earlier)
        step.session.close()
        network = surgery.network()
        values = {name: surgery.sliced(name, values[name], earlier) for name in network.variables}
        self._state = replace(self._state, network=network, values=values)
        self._start_step(own)

    def _sample_batches(self, count: int) -> list[Rows]:
        rng = np.random.default_rng([self._first.seed, self._n_taken])
        rows = rng.choice(len(self.x), min(count * self._batch_size, len(self.x)), False)
        parts = np.array_split(rows, math.ceil(len(rows) / self._batch_size))
        return [Rows(self.x, part) for part in parts]

    def _settled(self, is_hurried: bool = False) -> State:
        """Return the state as training has left it, with fresh statistics for batch norm."""
        values = {**self._state.values, **self._step.values()}
        n_steps = self._first.n_steps + self._n_taken
        state = replace(self._state, values=values, n_steps=n_steps, is_trained=True)
        x, freeze = self._fed[0], self.options.freeze
        map_batches = _hurried_map if is_hurried else self._map
        values |= batch_statistics.measured(state, x, self._batch_size, freeze, map_batches)
        for name, value in values.items():
            if not np.isfinite(value).all() and np.isfinite(self._first.values[name]).all():
                raise self._diverged(f"{name} is not finite")
        return state

    def _validated(self, state: State) -> dict[str, float]:
        figures = Predictor(state).evaluate(*self.validation) if self.validation else {}
        return {f"val_{name}": value for name, value in figures.items()}

    def _diverged(self, symptom: str) -> FloatingPointError:
        return FloatingPointError(
            f"training diverged: after {self._n_taken} of {self._n_steps} steps {symptom}. The "
            "model is as it was before. Try a lower learning rate, `clip_norm`, or standardize=True"
        )

    # What several processes do in another way.

    def _checked(self, state: State, x: Any, y: Any, prefix: str) -> tuple[Array, Array]:
        return state.examples(x, y, prefix)

    def _open_logdir(self, logdir: PathLike) -> LogDir:
        return LogDir(logdir, self.options.resume)

    def _choose(self, schedule: Schedule, progress: float) -> bool:
        return schedule.cut(progress)

    def _any(self, is_true: bool) -> bool:
        return is_true

    def _once(self, job: Callable[[], Result]) -> Result:
        return job()

    def _map(self, job: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return [job(item) for item in items]
