"""`fit` and `shrink` under a strategy: each replica takes a share of every batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cuda.driver import require_gpu
from slimnet._formats.atomic import PathLike
from slimnet._graph.graph import Graph
from slimnet._model.fitting.logdir import LogDir, Position
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.run import Run
from slimnet._model.fitting.shared_step import Share, SharedStep
from slimnet._model.fitting.step import Step
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.schedule import Schedule
from slimnet._model.state import State
from slimnet._runtime.session import gpu_number
from slimnet._training.strategies import Strategy, get_strategy

Result = TypeVar("Result")


def new_run(
    state: State, x: Any, y: Any, options: Options, schedule: Schedule | None = None
) -> Run:
    """Return the run that suits the strategy: the given one, or else that of an open scope."""
    strategy = options.strategy or get_strategy()
    for name in strategy._devices:
        if ("GPU" in name) != (state.device == "cuda"):
            raise ValueError(f"the model is on {state.device!r}, but the strategy names {name}")
    if gpus := _gpus_of(strategy):
        require_gpu(max(gpus))
    if strategy.num_replicas_in_sync == 1 and not any(gpus):
        return Run(state, x, y, options, schedule)
    with strategy._together():
        return _SharedRun(strategy, state, x, y, options, schedule)


def share_of(n_items: int, replica: int, n_replicas: int) -> slice:
    """Divide items into runs whose lengths differ by one at most, the longer ones first."""
    return slice(-(-n_items * replica // n_replicas), -(-n_items * (replica + 1) // n_replicas))


def _gpus_of(strategy: Strategy) -> list[int]:
    return [number for number in map(gpu_number, strategy._devices) if number is not None]


def _is_first(strategy: Strategy) -> bool:
    return strategy._replica_ids[0] == 0


def _on_first(strategy: Strategy, job: Callable[[], Result]) -> Result:
    """Do a job in the first process. All get its result, or its complaint about input or files."""
    result = error = None
    if _is_first(strategy):
        try:
            result = job()
        except (ValueError, OSError) as caught:
            error = caught
    shared: Result
    shared, their_error = strategy._first((result, error))
    if their_error is not None:
        raise error or their_error
    return shared


class _SharedLogDir(LogDir):
    """Only the first process touches the folder, so the others need not be able to see it."""

    def __init__(self, strategy: Strategy, logdir: PathLike, resume: bool) -> None:
        self._strategy, self._folder, self._events = strategy, Path(logdir), None
        _on_first(strategy, lambda: LogDir.__init__(self, logdir, resume))

    def resumed(self, identity: Mapping[str, Any]) -> Position | None:
        return _on_first(self._strategy, lambda: LogDir.resumed(self, identity))

    def record(self, position: Position, figures: Mapping[str, float], graph: Graph) -> None:
        _on_first(self._strategy, lambda: LogDir.record(self, position, figures, graph))


class _SharedRun(Run):
    """All processes make the same updates from the same sums, and so hold the same weights."""

    _step_type: type[Step] = SharedStep
    _step: SharedStep

    def __init__(
        self, strategy: Strategy, state: State, x: Any, y: Any, options: Options,
        schedule: Schedule | None,
    ) -> None:  # fmt: skip
        self._strategy, self._n_replicas = strategy, strategy.num_replicas_in_sync
        # A process has all the replicas, or one.
        self._n_processes = self._n_replicas // len(strategy._replica_ids)
        self._rank, self._gpus = strategy._replica_ids[0], _gpus_of(strategy)
        self._cleanup = ExitStack()
        self._require_same(
            "network", [(name, v.shape, v.dtype) for name, v in state.values.items()]
        )
        start = {name: getattr(state, name) for name in ("values", "seed", "n_steps", "is_trained")}
        options = options if _is_first(strategy) else replace(options, verbose=0)
        super().__init__(replace(state, **strategy._first(start)), x, y, options, schedule)
        if schedule:
            schedule.restore(strategy._first(schedule.arrays()))
        for name, value in self._identity().items():
            self._require_same(name, value)
        self._require_same("`epochs` or `freeze`", (options.epochs, options.freeze))
        self._require_same("use of `logdir`", bool(options.logdir))
        self._require_same("use of `callback`", bool(options.callback))
        self._require_same("`validation_data`", self.validation and len(self.validation[0]))

    def _require_same(self, what: str, value: Any) -> None:
        values = self._strategy._gathered(value)
        if odd := [rank for rank, theirs in enumerate(values) if theirs != values[0]]:
            raise ValueError(
                f"all ranks must make the same call, but the {what} of rank {odd[0]} is not that "
                f"of rank 0: {values[odd[0]]!r:.200} against {values[0]!r:.200}"
            )

    def complete(self, on_interrupt: Callable[[State], None] | None = None) -> State:
        # Ctrl-C reaches the ranks at different points, from which they cannot settle together.
        with self._strategy._together(), self._cleanup:
            return super().complete(on_interrupt if self._n_processes == 1 else None)

    def _start_step(self, own: dict[str, Array] | None, log: LogDir | None = None) -> None:
        self._cleanup.close()
        super()._start_step(own, log)
        if self._gpus:
            self._cleanup.callback(self._step.close_twins)
            self._step.spread(self._gpus)

    def _checked(self, state: State, x: Any, y: Any, prefix: str) -> tuple[Array, Array]:
        if prefix:
            # An augmented batch is this rank's own.
            return state.examples(x, y, prefix)
        try:
            examples = state.examples(
                x, y, prefix, lambda count: share_of(count, self._rank, self._n_processes)
            )
        except ValueError:
            examples = None
        # If one rank has found a fault, all look at the whole, and so raise the same error.
        is_sound = all(self._strategy._gathered(examples is not None))
        return examples if examples and is_sound else state.examples(x, y, prefix)

    def _open_logdir(self, logdir: PathLike) -> LogDir:
        return _SharedLogDir(self._strategy, logdir, self.options.resume)

    def _any(self, is_true: bool) -> bool:
        return any(self._strategy._gathered(is_true))

    def _once(self, job: Callable[[], Result]) -> Result:
        return _on_first(self._strategy, job)

    def _map(self, job: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        own = [job(item) for item in items[share_of(len(items), self._rank, self._n_processes)]]
        return [result for results in self._strategy._gathered(own) for result in results]

    def _take_step(self, rows: Array, rng: np.random.Generator, is_scored: bool) -> list[Any]:
        step, shares = self._step, []
        first_draw = (self._first.n_steps + self._n_taken) * self._n_replicas
        for place, replica in enumerate(self._strategy._replica_ids):
            own = rows[share_of(len(rows), replica, self._n_replicas)]
            if not len(own):
                continue
            # What a replica draws does not depend on which process it is in.
            n_draws = first_draw + replica
            if self.options.augment:
                rng = np.random.default_rng([self._first.seed, n_draws])
            feeds = self._example_feeds(own, rng)
            shares.append(Share(place, feeds, len(own) / len(rows), n_draws))
        terms = step.terms(shares, is_scored)
        total = next(terms) if shares else step.no_term(is_scored)
        with np.errstate(all="ignore"):
            for term in terms:
                total += term
        self._strategy._add_up(total)
        return step.apply(total, self._rate_feeds(), first_draw)

    def _choose(self, schedule: Schedule, progress: float) -> bool:
        # A budget of latency is measured, and would come out differently on each rank.
        changed, arrays = self._once(lambda: (schedule.cut(progress), schedule.arrays()))
        if self._rank:
            schedule.restore(arrays)
        return changed

    def _settled(self, is_hurried: bool = False) -> State:
        network, session = self._step.network, self._step.session
        if network.updates and self._n_processes > 1:
            # What the network itself updates has followed each rank's own examples.
            names = network.variables.keys() - network.trainable
            session._write_values(self._once(lambda: session._read_values(names)))
        return super()._settled(is_hurried)

    def _validated(self, state: State) -> dict[str, float]:
        if not self.validation:
            return {}
        x, targets = self.validation
        own = share_of(len(x), self._rank, self._n_processes)
        figures = Predictor(state).evaluate(x[own], targets[own]) if len(x[own]) else {}
        parts = self._strategy._gathered((len(x[own]) / len(x), figures))
        return {
            f"val_{name}": sum(weight * theirs[name] for weight, theirs in parts if weight)
            for name in parts[0][1]
        }
