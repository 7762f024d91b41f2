"""One call of `fit` or `shrink`, from its arguments to a run that is ready for its next step."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from slimnet._data.examples import Examples, with_role
from slimnet._data.stream import Stream
from slimnet._model import standardize
from slimnet._model.checking import Checker, Targets, feed_types, read_examples
from slimnet._model.fitting import explosions, lbfgs, outliers, sentinels
from slimnet._model.fitting.default_optimizer import PEAK_RATE, peak_rate
from slimnet._model.fitting.hooks import Augmenting, CallingBack, Validating
from slimnet._model.fitting.logdir import LogDir
from slimnet._model.fitting.measuring import measured
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.progress import Progress, is_shown
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.replicas import Replicas
from slimnet._model.fitting.run import Hook, Run
from slimnet._model.fitting.step import Probe
from slimnet._model.fitting.stored_statistics import warranted_statistics
from slimnet._model.fitting.trials import check_not_ruined, with_best_rate
from slimnet._model.history import History
from slimnet._model.losses.probabilities import squashing_of
from slimnet._model.state import State
from slimnet._network.inference import training_batch_norms
from slimnet._network.layers import holds_integers
from slimnet._network.naming import is_within

Measure = Callable[[State, Examples], tuple[State, Recipe]]


class Training:
    """Checks the data, and then runs.

    Attributes
    ----------
    state : State
        The model's, with what the data has settled.
    examples : Examples
        Those to train on.
    validation, held : Examples or None
        The user's, and those of them by which to judge a result.
    """

    def __init__(self, state: State, x: Any, y: Any, options: Options, targets: Targets) -> None:
        self.options, self.replicas = options, Replicas(options.strategy, state.device)
        for scope in options.freeze:
            if not any(is_within(name, [scope]) for name in state.values):
                raise ValueError(f"freeze: the model has no variable in the scope {scope!r}")
        if self.replicas.n_processes > 1:
            with self.replicas.together():
                state = self._as_on_first_rank(state)
        with self.replicas.together():
            self._given, self.examples = self._read(state, x, y, targets)
            # To count a stream is to check all its batches, which settles the open sizes.
            len(self.examples)
        if options.is_lbfgs:
            if not self.replicas.is_alone:
                raise ValueError("optimizer='lbfgs' runs on one replica, and so with no strategy")
            lbfgs.check_is_steady(state.network)
            self.examples = lbfgs.in_memory(self.examples)
        self.state, self.validation, self._all = self._given.state, None, self.examples
        if isinstance(self.examples, Stream) and options.batch_size is not None:
            raise ValueError("the data comes in batches of its own, so leave `batch_size` out")
        if (given := options.validation_data) is not None:
            check = Checker(self.state, targets, "validation ")
            self.validation = read_examples(check, *_as_arguments(given, check))
        elif options.validation_split:
            n_held = min(
                math.ceil(options.validation_split * len(self.examples)), len(self.examples) - 1
            )
            if not n_held:
                raise ValueError("`validation_split` needs two examples or more")
            # The rows follow from the data alone, so that a later call holds out the same ones.
            self.validation, self.examples = self.examples.split(n_held, 0)
        self.held = self.validation
        self._validates = bool(self.validation and with_role(self.validation.first, "target"))
        if options.patience and not self._validates:
            raise ValueError("`patience` watches a loss, so the validation data needs targets")

    def _as_on_first_rank(self, state: State) -> State:
        layout = [(name, value.shape, value.dtype) for name, value in state.values.items()]
        self.replicas.require_same("network", layout)
        start = {name: getattr(state, name) for name in ("values", "seed", "n_steps", "is_trained")}
        return replace(state, **self.replicas.once(lambda: start))

    def _read(self, state: State, x: Any, y: Any, targets: Targets) -> tuple[Checker, Examples]:
        weights, replicas = self.options.sample_weight, self.replicas
        check, examples = Checker(state, targets, scanned=replicas.scanned), None
        try:
            examples = read_examples(check, x, y, weights)
        except ValueError:
            if replicas.n_processes == 1:
                raise
        # If one rank has found a fault, all look at the whole, and so raise the same error.
        if not all(replicas.gathered(examples is not None)) or examples is None:
            check = Checker(state, targets)
            examples = read_examples(check, x, y, weights)
        return check, examples

    def _identity(self, hooks: Sequence[Hook]) -> dict[str, Any]:
        """Return what a resumed run, or another process, must share with this one."""
        options, examples = self.options, self._all
        facts: dict[str, Any] = {
            "number of examples": len(examples),
            "batch_size": options.batch_size_for(examples),
            "budget": None,
            "patience": options.patience,
            "validation_split": options.validation_split,
        }
        for hook in hooks:
            facts |= hook.identity()
        if self.replicas.n_processes > 1:
            others = {
                "`epochs` or `freeze`": (options.epochs, options.freeze),
                "use of `logdir`": bool(options.logdir),
                "use of `callback`": bool(options.callback),
                "`validation_data`": self.validation and len(self.validation),
            }
            for name, value in (facts | others).items():
                self.replicas.require_same(name, value)
        if options.logdir:
            types = dict.fromkeys(examples.first, "float64")
            facts["data"] = self.replicas.once(lambda: examples.fingerprint(types))
        return facts

    def leave_out_outliers(self, may_learn: bool = False) -> None:
        """Drop the rows that would swamp a trained model. One that `may_learn` them keeps more."""
        finders: dict[str, outliers.Finder] = {sentinels.REASON: sentinels.unlearned}
        if not may_learn:
            finders = {sentinels.REASON: sentinels.swamped, explosions.REASON: explosions.exploding}
        for reason, find in finders.items():
            without = partial(outliers.without, find, reason, self.state, self.replicas)
            self.examples = without(self.examples, "examples")
            if self.held and not may_learn:
                self.held = without(self.held, "validation examples")

    def hold_out(self, n_examples: int) -> Examples:
        """Take some examples out of those to train on."""
        held, self.examples = self.examples.split(n_examples, 0)
        return held

    def _start(self, measure: Measure, logdir: LogDir | None, first: Any) -> tuple[State, Recipe]:
        """Measure the start in the first process, or read it from where a run has stopped."""
        state, position = self.state, logdir and logdir.position
        state = replace(state, **position.start) if position else state
        recipe = position and Recipe.restored(first, position.arrays)
        if not position or not recipe:

            def measure_values() -> tuple[Any, Recipe]:
                start, found = measure(state, self.examples)
                return start.values, replace(found, first={})

            values, recipe = self.replicas.once(measure_values)
            recipe = replace(recipe, first=first)
        if position:
            values = position.values
            if "recipe/skill" not in position.arrays and not state.is_trained:
                recipe = replace(recipe, units={})
        for end in first:
            name = standardize.name_in(state, end, "origin")
            if name in values and name not in state.values:
                state = standardize.with_origin(state, end, values[name])
        state = replace(state, fresh=frozenset())
        return state if position else state.with_values(values), recipe

    def run(
        self,
        measure: Measure,
        hooks: Sequence[Hook] = (),
        probe: Probe | None = None,
        on_interrupt: Callable[[State], None] | None = None,
        first: Any = None,
    ) -> tuple[State, Run]:
        """Train, with these hooks between augmenting and validating."""
        options, replicas = self.options, self.replicas
        with replicas.together(), ExitStack() as stack:
            identity, logdir = self._identity(hooks), None
            if options.logdir:
                logdir = LogDir(options.logdir, options.resume, replicas, identity)
                stack.callback(logdir.close)
            state, recipe = self._start(measure, logdir, first or self.examples.first)
            _check_can_learn(state, recipe, options.batch_size_for(self.examples), self)
            examples, hooks = self.examples, list(hooks)
            if options.augment:
                hooks.insert(0, Augmenting(options.augment, self._given))
            else:
                for hook in hooks:
                    examples = hook.ahead(examples, recipe)
                examples = examples.ready_to_feed(feed_types(state, recipe.first), state.device)
            if self.validation and self._validates:
                hooks.append(Validating(self.validation, options.patience))
            if is_shown(options.verbose) and not replicas.rank:
                hooks.append(progress := Progress("shrink" if probe else "fit"))
                stack.callback(progress.close)
            hooks += [logdir] if logdir else []
            hooks += [CallingBack(options.callback)] if options.callback else []
            run = Run(state, examples, options, recipe, replicas, hooks, probe)
            if logdir and logdir.position:
                logdir.take_over(run)
            return run.complete(on_interrupt), run


def _as_arguments(given: Any, check: Checker) -> tuple[Any, ...]:
    """Return validation data as `(x, y)` and perhaps weights, unless it yields its pairs."""
    is_tuple = isinstance(given, tuple | list) and len(given) in (2, 3)
    is_pair = is_tuple and isinstance(given[0], tuple) and hasattr(given[0][0], "shape")
    return tuple(given) if is_tuple and not is_pair else (given,)


def _check_can_learn(state: State, recipe: Recipe, batch_size: int, training: Training) -> None:
    """Refuse a network whose loss no weight ahead of some op can change."""
    for name in with_role(recipe.first, "target"):
        if holds_integers(y := state.network.outputs[name]):
            raise ValueError(
                f"the output {name!r} is cast from integers, so its targets can teach nothing; if "
                "it is an argmax, end the model at its logits, as `load(path, outputs=...)` does"
            )
        op = squashing_of(y)
        if op and op.type == "Softmax" and op.outputs[0].shape[-1] == 1:
            raise ValueError(
                f"{op.name} is a softmax over one unit, so it is always 1 and cannot learn; leave "
                "it out, and give the model loss='binary_cross_entropy' or loss='mse'"
            )
    is_single = (
        batch_size < 2 * training.replicas.share.n_replicas and len(training.examples) > batch_size
    )
    if is_single and not recipe.keeps_statistics:
        single = state.network.at_batch_size(1)
        for op in training_batch_norms(single):
            is_free = not is_within(op.inputs[3].op.name, training.options.freeze)
            if is_free and op.inputs[0].shape[:-1].num_elements() == 1:
                raise ValueError(
                    f"{op.name} would normalize each example by itself, which leaves nothing of "
                    "it; use a `batch_size` of 2 or more for each replica, or layer norm"
                )


def fitted(
    state: State,
    x: Any,
    y: Any,
    options: Options,
    on_interrupt: Callable[[State], None],
    hooks: Sequence[Hook] = (),
) -> tuple[State, History]:
    """Train a state."""

    def measure(state: State, examples: Examples) -> tuple[State, Recipe]:
        recipe = Recipe(examples.first, PEAK_RATE if state.is_trained else peak_rate(state.network))
        state, recipe = measured(state, examples, options, recipe)
        return state, with_best_rate(state, examples, options, recipe)

    training = Training(state, x, y, options, "needed")
    if state.is_trained:
        training.leave_out_outliers(may_learn=True)
    result, run = training.run(measure, hooks, on_interrupt=on_interrupt)
    if state.is_trained and run.recipe.skill and not run.recipe.keeps_statistics:
        statistics = partial(warranted_statistics, run.first, result, training.examples, run.recipe)
        result = result.with_values(training.replicas.once(statistics))
    training.replicas.once(partial(check_not_ruined, run, result))
    return result, run.history
