"""The loop of `fit` and `shrink`. All that happens between two steps is a hook's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples, Part
from slimnet._model.fitting import batch_statistics
from slimnet._model.fitting.gpu_step import GpuStep
from slimnet._model.fitting.lbfgs import LbfgsStep
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.replicas import Replicas
from slimnet._model.fitting.shared_step import SharedStep
from slimnet._model.fitting.step import Probe, Step, StepResult
from slimnet._model.history import History
from slimnet._model.state import State
from slimnet._network.inference import training_batch_norms

Figures = dict[str, float]


class Hook:
    """Takes part in a run. Each method is called on all the run's hooks, in their order."""

    def identity(self) -> dict[str, Any]:
        """Return what a resumed run must share with the one that it takes over."""
        return {}

    def arrays(self) -> dict[str, Array]:
        """Return what a resumed run needs."""
        return {}

    def restore(self, run: Run, arrays: dict[str, Array]) -> None:
        """Go back to where `arrays` was called."""

    def ahead(self, examples: Examples, recipe: Recipe) -> Examples:
        """Return the examples with what `prepare` would add to each batch, if that saves work."""
        return examples

    def begin(self, run: Run) -> None:
        """Get ready for the next step, the run's first unless it was resumed."""

    def prepare(self, run: Run, part: Part) -> Part:
        """Return a replica's part of the coming batch, as it is to be trained on."""
        return part

    def after_step(self, run: Run, result: StepResult) -> None:
        """Take in a step, which `run.n_taken` counts already. On a GPU, `result` may lag."""

    def measure(self, run: Run) -> Figures:
        """Return figures for the history, at the end of an epoch."""
        return {}

    def after_epoch(self, run: Run, figures: Figures) -> None:
        """Take in an epoch, which the history has already."""

    def is_unfinished(self, run: Run) -> bool:
        """Tell whether the network as it stands cannot be the run's result."""
        return False

    def wants_to_stop(self) -> bool:
        """Tell whether the run should end before its next epoch."""
        return False

    def result(self) -> State | None:
        """Return a state that the run should give in place of its last."""
        return None


class Run:
    """Trains a state, which it leaves as it is.

    Attributes
    ----------
    first, state : State
        Where the run began; and its network now, whose latest values `step` has.
    n_taken, n_steps : int
        The steps so far, and in all.
    """

    def __init__(
        self, state: State, examples: Examples, options: Options, recipe: Recipe,
        replicas: Replicas, hooks: Sequence[Hook] = (), probe: Probe | None = None,
    ) -> None:  # fmt: skip
        self.first = self.state = state
        self.examples, self.options, self.recipe = examples, options, recipe
        self.replicas, self.hooks, self.probe = replicas, hooks, probe or Probe()
        self.batch_size = recipe.batch_size or options.batch_size_for(examples)
        self.sizes = examples.batch_sizes(
            self.batch_size, bool(training_batch_norms(state.network))
        )
        self.n_taken, self.n_steps = 0, options.epochs * len(self.sizes)
        self.history = History()
        self._step: Step | None = None
        self._settled: tuple[int, State] | None = None

    @property
    def step(self) -> Step:
        """What trains the present network. A new run has none until its hooks have begun."""
        assert self._step is not None
        return self._step

    def complete(self, on_interrupt: Callable[[State], None] | None = None) -> State:
        """Run the epochs that are left. After Ctrl-C, `on_interrupt` gets what has been learned."""
        hooks = self.hooks
        try:
            for hook in hooks:
                hook.begin(self)
            if self._step is None:
                self.start_step()
            for epoch in range(self.n_taken // len(self.sizes), self.options.epochs):
                is_over = self.step.has_converged or any(hook.wants_to_stop() for hook in hooks)
                if is_over and self.is_final():
                    break
                figures = self.train_epoch(epoch)
                for hook in hooks:
                    figures |= hook.measure(self)
                for name, value in figures.items():
                    self.history.setdefault(name, []).append(value)
                for hook in hooks:
                    hook.after_epoch(self, figures)
            return self._chosen() or self.settled()
        except KeyboardInterrupt:
            # It reaches several processes at different points, from which they cannot settle.
            if on_interrupt and self.n_taken and self.replicas.n_processes == 1:
                on_interrupt(self._chosen() or self.settled(is_hurried=True))
            raise
        finally:
            self._end_step()

    def _end_step(self) -> None:
        if self._step is not None:
            self._step.close()
        self._step = self._settled = None

    def train_epoch(self, epoch: int) -> Figures:
        """Take one step on each batch, and return the mean losses of the examples."""
        rng = np.random.default_rng([self.first.seed, self.first.n_steps, epoch])
        order = rng if self.step.shuffles else None
        preparing = [hook for hook in self.hooks if type(hook).prepare is not Hook.prepare]
        total = self.step.finish()
        for batch in self.examples.batches(self.sizes, order, self.replicas.share):
            for hook in preparing:
                batch.parts[:] = [hook.prepare(self, part) for part in batch.parts]
            rate = self.options.rate(self.n_taken, self.n_steps, self.recipe)
            result = self.step.take(batch, rate, self.n_draws, self.probe.is_due(self.n_taken))
            total = total.plus(self._checked(result))
            self.n_taken += 1
            for hook in self.hooks:
                hook.after_step(self, result)
        n_examples, losses, _ = total.plus(self._checked(self.step.finish()))
        return {x: loss / n_examples for x, loss in zip(self.step.loss_names, losses, strict=True)}

    def _checked(self, result: StepResult) -> StepResult:
        if not math.isfinite(result.losses[0]):
            raise self.diverged(f"the loss is {result.losses[0]}")
        return result

    @property
    def n_draws(self) -> int:
        """The steps that the model has ever taken, from which its random numbers follow."""
        return self.first.n_steps + self.n_taken

    def is_final(self) -> bool:
        """Tell whether the run could end here."""
        return not any(hook.is_unfinished(self) for hook in self.hooks)

    def _chosen(self) -> State | None:
        return next(filter(None, (hook.result() for hook in self.hooks)), None)

    def start_step(self, own: dict[str, Array] | None = None) -> None:
        """Build the step for `state`, with these slots and counters or else new ones."""
        # Whatever probes the steps needs each one's results before the next.
        runs_ahead = self.state.device == "cuda" and type(self.probe) is Probe
        alone = LbfgsStep if self.options.is_lbfgs else GpuStep if runs_ahead else Step
        kind = alone if self.replicas.is_alone else SharedStep
        self._end_step()
        self._step = kind(self.state, self.options, self.recipe, self.batch_size, self.probe)
        self.step.start(own, self.n_draws, self.replicas)

    def current(self) -> State:
        """Return the state with the weights so far, and the statistics that it began with."""
        state = self.state.with_values(self.step.values())
        return replace(state, n_steps=self.n_draws, is_trained=True)

    def settled(self, is_hurried: bool = False) -> State:
        """Return the state as training has left it, with fresh statistics for batch norm."""
        if self._settled and self._settled[0] == self.n_taken:
            return self._settled[1]
        state = self.current()
        if not self.recipe.keeps_statistics:
            state = state.with_values(
                batch_statistics.measure_statistics(
                    state, self.examples, self.batch_size, self.options.freeze, self.replicas,
                    is_hurried,
                )
            )  # fmt: skip
        for name, value in state.values.items():
            if not np.isfinite(value).all() and np.isfinite(self.first.values.get(name, 0)).all():
                raise self.diverged(f"{name} is not finite")
        self._settled = self.n_taken, state
        return state

    def diverged(self, symptom: str) -> FloatingPointError:
        if self.options.is_lbfgs:
            return FloatingPointError(
                "L-BFGS has no point to start from: the loss or its gradient is not finite after "
                f"{self.n_taken} steps. The model is as it was before"
            )
        return FloatingPointError(
            f"training diverged: after {self.n_taken} of {self.n_steps} steps {symptom}. The "
            "model is as it was before. Try a lower learning rate, `clip_norm`, or standardize=True"
        )
