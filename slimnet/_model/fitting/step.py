"""One step of training: the loss, the gradients and the update, built on a copy of a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._data.examples import Batch, Column, Part
from slimnet._graph.autodiff import gradients
from slimnet._graph.graph import GraphKeys
from slimnet._graph.operation import Operation, Tensor
from slimnet._model.fitting.batch_statistics import is_frozen
from slimnet._model.fitting.default_optimizer import DefaultAdam
from slimnet._model.fitting.exploding import is_recurrent
from slimnet._model.fitting.options import Options
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.replicas import Replicas
from slimnet._model.losses.objective import hint_losses, trusted
from slimnet._model.predictor import open_session
from slimnet._model.state import State
from slimnet._network.inference import BATCH_NORM, switched, writers
from slimnet._network.naming import is_within
from slimnet._network.network import Network
from slimnet._network.pieces import weight_variables
from slimnet._ops import arithmetic, joining, logic, reductions, sources
from slimnet._ops.indexed_slices import with_summed_rows
from slimnet._quantization.training import with_rounded_weights
from slimnet._training.clipping import clip_by_global_norm
from slimnet._variables.variable import Variable

_SEED_RANGE = 2**31 - 1


class StepResult(NamedTuple):
    """What a step found on its batch.

    Attributes
    ----------
    losses : list of float
        Sums over the examples, in the order of `Step.loss_names`.
    observed : array or None
        What the run's `Probe` asked for, if it was due.
    """

    n_examples: int
    losses: list[float]
    observed: Array | None

    def plus(self, other: StepResult) -> StepResult:
        """Return the examples and the losses of both."""
        losses = [ours + theirs for ours, theirs in zip(self.losses, other.losses, strict=False)]
        return StepResult(self.n_examples + other.n_examples, losses, None)


class Probe:
    """Looks into the steps of a run, and may steer them. This one does neither."""

    def watched(self, network: Network) -> list[Tensor]:
        """Return tensors by which the objective is to be differentiated."""
        return []

    def observed(self, network: Network, grads: Sequence[Tensor | None]) -> list[Tensor]:
        """Build, from those gradients, vectors that are sums over the examples."""
        return []

    def steering(self, network: Network) -> tuple[Tensor, Tensor] | None:
        """Build a term for the loss and one more vector to observe, which no example affects."""
        return None

    def feeds(self) -> dict[Tensor, Any]:
        """Return what that term needs for the next step."""
        return {}

    def is_due(self, index: int) -> bool:
        """Tell whether to observe the step of this number."""
        return False


class Step:
    """A session that trains one network, until a cut makes another.

    Each batch's summed loss is divided by `batch_size`, so that all examples weigh the same.

    Attributes
    ----------
    fed : dict
        The tensor that takes each column of a batch.
    scored : dict
        What each output's loss reads.
    loss_names : list of str
        ``"loss"``, which includes the penalties, and with several outputs one for each.
    has_converged : bool
        Whether no further step would change anything.
    """

    shuffles, has_converged = True, False

    def __init__(
        self, state: State, options: Options, recipe: Recipe, batch_size: int, probe: Probe
    ) -> None:
        frozen = {name for name in state.values if is_within(name, options.freeze)}

        def is_as_in_inference(op: Operation) -> bool:
            if op.type == BATCH_NORM:
                return recipe.keeps_statistics or is_frozen(op, options.freeze)
            # A teacher does dropout's job, without its noise.
            return recipe.is_recovering

        self.network = network = switched(
            state.network, is_as_in_inference, writers(state.network, frozen)
        )
        if state.is_quantized:
            self.network = network = with_rounded_weights(network)
        for op in network.operations:
            if op.definition.random:
                # A resumed run takes over the first run's seed, and must then draw as it did.
                op.attrs["seed"] = state.seed % _SEED_RANGE + 1
        self._options, self._recipe, self._probe = options, recipe, probe
        self._batch_size, self.dtype = batch_size, dtypes.as_dtype(state.dtype)
        trained = options.trained_in(state)
        self.variables = [
            Variable._adopt(tensor.op, trainable=True)
            for name, tensor in network.variables.items()
            if name in trained
        ]
        if not self.variables:
            raise ValueError(
                "there is nothing to train: the model has no variable that is not frozen"
            )
        with network.graph.as_default():
            self._build(state)
        self.session = open_session(network, state)

    def _build(self, state: State) -> None:
        network, objective = self.network, self._recipe.objective(state)
        self._rate = sources.placeholder(self.dtype, (), "learning_rate")
        self.fed = {Column("input", name): x for name, x in network.inputs.items()}
        self.fed |= objective.placeholders(self._recipe.first)
        self.scored = state.scored_in(network)
        total, reported = objective.total(self.scored, self.fed)
        for name, hint in self._recipe.hints.items():
            ours = network.graph.get_tensor_by_name(name)
            losses = hint_losses(hint, ours, self.fed[Column("hint", name)])
            total += logic.cast(trusted(losses, self.fed), total.dtype)
        self._weights = [state.outputs[name].weight for name in reported]
        self.loss_names = ["loss", *(f"{name}/loss" for name in reported if len(state.outputs) > 1)]
        self.objective = logic.cast(reductions.reduce_sum(total), self.dtype) / self._batch_size

        watched = self._probe.watched(network)
        grads = gradients(self.objective, [*watched, *self.variables])
        terms = [reductions.reduce_sum(term) for term in network.penalties]
        penalty = [self._own_part(arithmetic.add_n(terms))] if terms else []
        steering = [*map(self._own_part, self._probe.steering(network) or ())]
        self._losses = [*map(reductions.reduce_sum, reported.values()), *penalty]
        self.penalty = [term * self._recipe.penalty_scale for term in penalty]
        self._update = self._updated(grads[len(watched) :], [*self.penalty, *steering[:1]])
        observed = [*self._probe.observed(network, grads[: len(watched)]), *steering[1:]]
        self._observed = [joining.concat(observed, 0)] if observed else []
        self._fetches = [*self._losses, self._update, *network.updates]
        self._fetches_observing = [*self._fetches, *self._observed]

    def _own_part(self, whole: Tensor) -> Tensor:
        """Return this session's share of what does not add up over the examples."""
        return whole

    def _combined(self, grads: list[Any]) -> list[Any]:
        """Return the gradients of the whole batch, given those of the examples that are fed."""
        return grads

    def _updated(self, grads: list[Any], penalty: list[Tensor]) -> Any:
        options = self._options
        # The penalty is differentiated apart, so that it has no share in the channels' scores.
        for index, extra in enumerate(gradients(penalty, self.variables) if penalty else []):
            if extra is not None:
                grads[index] = extra if grads[index] is None else grads[index] + extra
        grads = self._combined(grads)
        if options.clip_norm is not None:
            grads, _ = clip_by_global_norm(map(with_summed_rows, grads), float(options.clip_norm))
        pairs = [(g, v) for g, v in zip(grads, self.variables, strict=True)]
        if options.optimizer is None:
            self.optimizer: Any = DefaultAdam(
                self._rate, self.network, self._recipe, options.weight_decay
            )
            normalizes = options.clip_norm is None and is_recurrent(self.network)
            return self.optimizer.update(pairs, normalizes)
        self.optimizer = options.optimizer
        decayed = weight_variables(self.network) if options.weight_decay else {}
        pairs = [
            (g + options.weight_decay * v if g is not None and v.op.name in decayed else g, v)
            for g, v in pairs
        ]
        # A rate given as a function may decay with the global step.
        keys = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP]
        counter = Variable(0, False, keys, name="global_step", dtype=dtypes.int64)
        return self.optimizer.apply_gradients(pairs, counter)

    def feeds(self, part: Part) -> dict[Any, Any]:
        """Return what a replica's examples feed."""
        fed = self.fed
        return {fed[key]: x for key, x in part.columns.items() if key in fed} | self._probe.feeds()

    def take(self, batch: Batch, rate: float, n_draws: int, observes: bool) -> StepResult:
        """Update on a batch."""
        feeds = self.feeds(batch.parts[0])
        feeds[self._rate] = rate
        observes = observes and bool(self._observed)
        found = self.session.run(self._fetches_observing if observes else self._fetches, feeds)
        return self._result(batch.size, found, found[-1] if observes else None)

    def finish(self) -> StepResult:
        """Return what `take` has not yet reported."""
        return StepResult(0, [0.0] * len(self.loss_names), None)

    def _result(self, n_examples: int, found: Sequence[Any], observed: Array | None) -> StepResult:
        weights = self._weights
        losses = [float(loss) for loss in found[: len(weights)]]
        total = (
            losses[0] * weights[0]
            if len(weights) == 1
            else sum(map(float.__mul__, losses, weights))
        )
        if self.network.penalties:
            total += float(found[len(weights)]) * n_examples
        return StepResult(n_examples, [total, *losses], observed)

    @property
    def own_variables(self) -> list[Variable]:
        """The variables that training added to the network's: slots and counters."""
        return self.network.graph.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def slot_owners(self) -> dict[str, str]:
        """Return for each slot that is shaped like its variable the name of that variable."""
        return {
            slot.op.name: variable.op.name
            for variable in self.variables
            for kind in self.optimizer.get_slot_names()
            if (slot := self.optimizer.get_slot(variable, kind)) is not None
            and slot.shape == variable.shape
        }

    def start(self, own: Mapping[str, Array] | None, n_draws: int, replicas: Replicas) -> None:
        """Set the slots and counters, or initialize them, and place the random streams."""
        self._replicas = replicas
        if own is None:
            self.session.run([variable.initializer for variable in self.own_variables])
        else:
            self.session._write_values({v.op.name: own[v.op.name] for v in self.own_variables})
        self.session._seek_streams(n_draws)

    def values(self) -> dict[str, Array]:
        """Return a copy of the network's variables."""
        return self.session._read_values(self.network.variables)

    def own_values(self) -> dict[str, Array]:
        """Return a copy of the slots and counters."""
        return self.session._read_values(variable.op.name for variable in self.own_variables)

    def close(self) -> None:
        self.session.close()
