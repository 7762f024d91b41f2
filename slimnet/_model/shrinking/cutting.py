"""Cuts a network before the steps of a run and between them, as a schedule says."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._model.fitting.run import Hook, Run
from slimnet._model.fitting.step import Step, StepResult
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking import refitting
from slimnet._model.shrinking.cost_curve import CostCurve
from slimnet._model.shrinking.pending_cut import PendingCut
from slimnet._model.shrinking.reconstruction import reconstructed
from slimnet._model.shrinking.recovery import recipe_after_cuts, share_lost
from slimnet._model.shrinking.redundancy import discounted
from slimnet._model.shrinking.removal import Trials, with_means_of_blocks
from slimnet._model.shrinking.renormalizing import renormalized
from slimnet._model.shrinking.saliency import observe_sensitivity
from slimnet._model.shrinking.schedule import BEFORE_ALL, Schedule
from slimnet._model.shrinking.teaching import Teaching
from slimnet._model.state import State
from slimnet._pruning.surgery import Surgery

# Channels are scored anew each time that the cost has fallen by about this factor.
_ROUND = 1.35
# A longer run learns by itself what refitting each layer in turn would give it.
_MOST_STEPS_TO_RECONSTRUCT = 150
# A layer of very many inputs takes longer: a step for so many of them.
_INPUTS_PER_STEP = 12
# Refitting beats training between cuts, unless it leaves this share of a constant guess's loss.
_RUINOUS = 0.5


def _pending(
    run: Run, runner: Predictor | Step, state: State, surgery: Surgery, seed: Any, n_examples: int
) -> PendingCut:
    """Return a cut that takes nothing yet from a state, which `surgery` has left."""
    sample, trained = run.examples.sample(n_examples, seed), run.options.trained_in(state)
    return PendingCut(
        runner.network, runner.session, state, trained, surgery, surgery, sample, n_examples
    )


def _repairs(cut: PendingCut, later: Surgery) -> dict[str, Array]:
    """Return the values, in their present shapes, that make up for a further cut."""
    changed: dict[str, Array] = {}
    for repair in (refitting.refitted, renormalized, with_means_of_blocks):
        changed |= repair(replace(cut, later=later, state=cut.state.with_values(changed)))
    return changed


def _refitted(cut: PendingCut, later: Surgery) -> State:
    """Return the state after a further cut, with stand-ins for what that takes."""
    return cut.state.with_values(_repairs(cut, later)).after(later, cut.earlier)


class Cutting(Hook):
    """A model that knows the task, and so has a teacher, gets its first cut before any step.

    Attributes
    ----------
    curve : CostCurve
    """

    def __init__(self, schedule: Schedule, teaching: Teaching | None, epochs: int) -> None:
        self._schedule, self._teaching, self._epochs = schedule, teaching, epochs
        self._whole, self._whole_flops = schedule.surgery, schedule.cost.flops
        self._restored: Array | None = None
        self._untrained: State | None = None

    def identity(self) -> dict[str, Any]:
        schedule = self._schedule
        flops, params, *_ = schedule.constraints
        return {
            "budget": [int(flops.limit), int(params.limit)],
            "latency budget": schedule.budget.latency and float(schedule.budget.latency),
            "flash budget": schedule.budget.flash,
            "RAM budget": schedule.budget.ram,
            "method": schedule.method,
            "number of epochs": self._epochs,
            "number of channels to choose from": schedule.channels.n_exact,
        }

    def arrays(self) -> dict[str, Array]:
        # The run may end on these values, which only its start can give.
        values = self._untrained.values if self._untrained else {}
        untrained = {f"untrained/{name}": value for name, value in values.items()}
        return self._schedule.arrays() | {"course": self.curve.table} | untrained

    def restore(self, run: Run, arrays: dict[str, Array]) -> None:
        self._schedule.restore(arrays)
        self._restored = arrays["course"]
        run.state = run.state.after(self._schedule.surgery)
        run.recipe = run.recipe.after(self._schedule.surgery, self._whole)
        if any(key.startswith("untrained/") for key in arrays):
            values = {name: arrays[f"untrained/{name}"] for name in run.state.values}
            self._untrained = replace(run.state, values=values)

    def begin(self, run: Run) -> None:
        self.curve = CostCurve(run.n_steps, self._restored)
        self._cuts = self._schedule.plan(run.n_steps, run.recipe.is_recovering)
        if not run.n_taken and BEFORE_ALL in self._cuts:
            self._cut_at_once(run, self._cuts[BEFORE_ALL])
        elif not self.is_unfinished(run) and not self._schedule.is_within_limits:
            # The first release, whose run this goes on with, made its cuts later.
            self._cut(run, 1)
        if self._untrained is not None:
            self._cuts = self._schedule.without_later_cuts()

    def is_unfinished(self, run: Run) -> bool:
        return run.n_taken <= max(self._cuts)

    def after_step(self, run: Run, result: StepResult) -> None:
        index = run.n_taken - 1
        if result.observed is not None:
            if not np.isfinite(result.observed).all():
                raise run.diverged("a gradient is not finite")
            self._schedule.observe(result.observed)
        if index in self._cuts:
            self._cut(run, self._cuts[index])
        self.curve.add(index, self._schedule.cost, result.losses[0], result.n_examples)

    def _cut_in_rounds(self, run: Run, progress: float) -> State:
        """Score, cut and refit the original in turns, with no training."""
        schedule, predictor = self._schedule, Predictor(run.state)
        objective = run.recipe.objective(run.state)
        kept = max(1 - schedule.depth, 0.01) ** progress
        n_rounds = max(round(-math.log(kept, _ROUND)), 1)
        trials = Trials(run, schedule)
        for index in range(n_rounds):
            seed = [run.state.seed, index]
            if schedule.has_gates and kept < 1:
                sample = run.examples.sample(refitting.N_EXAMPLES, seed)
                observe_sensitivity(schedule, predictor, objective, sample, index)
            predictor = self._round(run, predictor, progress * (index + 1) / n_rounds, trials, seed)
        return self._reconstructed(run, predictor.state)

    def _round(
        self, run: Run, predictor: Predictor, progress: float, trials: Trials, seed: Any
    ) -> Predictor:
        """Cut channels, but first take each block that does less harm for what it saves."""
        schedule, n_examples = self._schedule, self._n_examples(run)
        while True:
            cut = _pending(run, predictor, predictor.state, schedule.surgery, seed, n_examples)
            schedule.cut(progress, discounted(schedule.scores, schedule.pricing.family, cut))
            narrower = Predictor(_refitted(cut, schedule.surgery))
            found = trials.cheaper(predictor, cut.earlier, narrower, seed)
            if found is None:
                return narrower
            schedule.set_alive(found[0])
            predictor = found[1]

    def _n_examples(self, run: Run) -> int:
        return refitting.examples_for(self._whole_flops, run.examples)

    def _reconstructed(self, run: Run, state: State) -> State:
        fan_in = max((site.fan_in for site in self._schedule.sites), default=0)
        is_short = run.n_steps <= max(_MOST_STEPS_TO_RECONSTRUCT, fan_in / _INPUTS_PER_STEP)
        if not is_short or self._teaching is None:
            return state
        teacher, surgery = self._teaching.teacher, self._schedule.surgery
        return reconstructed(state, teacher, surgery, run.options.trained_in(state), run.examples)

    def _cut_at_once(self, run: Run, least: float) -> None:
        """Cut the original all the way, or if that ruins it only so far. Choose how to train it."""
        schedule, teaching = self._schedule, self._teaching
        assert teaching is not None

        def cut() -> tuple[Any, ...]:
            uncut = schedule.arrays()
            for progress in dict.fromkeys((1, least)):
                schedule.restore(uncut)
                small = Predictor(self._cut_in_rounds(run, progress))
                if (lost := share_lost(run, teaching, small)) < _RUINOUS:
                    break
            changes = recipe_after_cuts(run, teaching, small, lost / progress**2)
            return progress, schedule.arrays(), small.state.values, changes

        progress, arrays, values, changes = run.replicas.once(cut)
        schedule.restore(arrays)
        run.state = replace(run.state.after(schedule.surgery), values=values)
        run.recipe = replace(run.recipe.after(schedule.surgery, self._whole), **changes)
        self._untrained = run.state if progress == 1 else None
        run.start_step()

    def makes_room(self, run: Run, quantized: State) -> bool:
        """Cut further if the network takes more memory in int8 than its shapes foretold."""
        if self._schedule.is_met_by(quantized):
            return False
        self._untrained, earlier = None, self._schedule.surgery.alive
        self._cut(run, 1)
        return not np.array_equal(earlier, self._schedule.surgery.alive)

    def untrained(self, run: Run) -> State:
        """Return what the run's cuts leave of the original, with no training."""
        assert self._teaching is not None
        if self._untrained is not None:
            return self._untrained
        teacher, surgery = self._teaching.teacher, self._schedule.surgery
        cut = _pending(
            run, teacher, teacher.state, self._whole, run.first.seed, self._n_examples(run)
        )
        return self._reconstructed(run, _refitted(cut, surgery))

    def _cut(self, run: Run, progress: float) -> None:
        """Move the weights and the optimizer's state to a smaller network."""
        schedule, step, replicas = self._schedule, run.step, run.replicas
        earlier = schedule.surgery
        # A budget of latency is measured, and would come out differently on each rank.
        has_changed, arrays = replicas.once(lambda: (schedule.cut(progress), schedule.arrays()))
        if replicas.rank:
            schedule.restore(arrays)
        if not has_changed:
            return
        surgery, own = schedule.surgery, step.own_values()
        state = run.state.with_values(step.values())
        if run.recipe.is_recovering:
            # A network that is still learning from scratch makes up for a cut as well by itself.
            seed = [run.first.seed, run.n_taken]
            cut = _pending(run, step, state, earlier, seed, refitting.N_EXAMPLES)
            state = state.with_values(replicas.once(partial(_repairs, cut, surgery)))
        # Slice the slots too, or momentum pushes the wrong rows.
        for slot, variable in step.slot_owners().items():
            own[slot] = surgery.sliced(variable, own[slot], earlier)
        run.state, run.recipe = state.after(surgery, earlier), run.recipe.after(surgery, earlier)
        run.start_step(own)
