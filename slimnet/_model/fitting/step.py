"""One step of training: the loss, the gradients and the update, built on a copy of a network."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._graph.autodiff import gradients
from slimnet._graph.graph import GraphKeys
from slimnet._graph.operation import Operation, Tensor
from slimnet._layers.loss_scaling import compute_average_loss
from slimnet._model import standardize
from slimnet._model.fitting.batch_statistics import is_frozen
from slimnet._model.fitting.default_optimizer import (
    FanInAdam,
    fan_ins,
    has_only_normalized_convolutions,
)
from slimnet._model.fitting.options import Options
from slimnet._model.predictor import open_session
from slimnet._model.state import State
from slimnet._network.inference import switched, writers
from slimnet._network.layers import Layer, is_within
from slimnet._network.network import Network
from slimnet._ops import arithmetic, joining, reductions, sources
from slimnet._ops.indexed_slices import with_summed_rows
from slimnet._training.clipping import clip_by_global_norm
from slimnet._variables.variable import Variable

_SEED_RANGE = 2**31 - 1


class Step:
    """A session that trains one network, until a cut makes another.

    Parameters
    ----------
    state : State
    options : Options
    targets : array
        Only its type, and the shape of one example, are used.
    batch_size : int
        What each batch's summed loss is divided by, so that all examples weigh the same.
    sites : sequence of Layer
        The layers whose gate gradients can be fetched. Their ops are found by name.
    regularize : function, optional
        `Schedule.regularize`.

    Attributes
    ----------
    inputs, labels, weights, rate : Tensor
        What to feed: `weights` only with sample weights, `rate` only to the default optimizer.
    is_normalized : bool
        Whether the default optimizer may take the settings for convolutions with batch norm.
    fetches : list
        The loss in the user's units, the regularization loss if there is one, and the update.
    fetches_with_gates : list
        Those, and then the gate gradient of each channel that each site reads.
    """

    def __init__(
        self,
        state: State,
        options: Options,
        targets: Array,
        batch_size: int,
        sites: Sequence[Layer],
        regularize: Callable[[Network], tuple[Tensor, Tensor] | None] | None = None,
    ) -> None:
        frozen = {name for name in state.values if is_within(name, options.freeze)}
        self.network = network = switched(
            state.network, lambda op: is_frozen(op, options.freeze), writers(state.network, frozen)
        )
        for op in network.operations:
            if op.definition.random:
                # A resumed run takes over the first run's seed, and must then draw as it did.
                op.attrs["seed"] = state.seed % _SEED_RANGE + 1
        self.optimizer = options.optimizer
        self.is_normalized = has_only_normalized_convolutions(network)
        self.inputs, dtype = network.input, network.input.dtype
        self.variables = [
            Variable._adopt(tensor.op, trainable=True)
            for name, tensor in network.variables.items()
            if name in network.trainable and name not in frozen
        ]
        if not self.variables:
            raise ValueError(
                "there is nothing to train: the model has no variable that is not frozen"
            )

        with network.graph.as_default():
            shape = (None, *targets.shape[1:])
            self.labels = sources.placeholder(dtypes.as_dtype(targets.dtype), shape, "labels")
            self.weights = sources.placeholder(dtype, (None,), "sample_weight")
            self.rate = sources.placeholder(dtype, (), "learning_rate")
            loss, objective = self._losses(state, options, batch_size)
            ops = [self.counterpart(site.op) for site in sites]
            read = [
                op.inputs[s.op.inputs.index(s.weights)] for op, s in zip(ops, sites, strict=True)
            ]
            grads = gradients(objective, [*read, *self.variables])
            penalty = self._penalty()
            steered = (regularize(network) if regularize else None) or ()
            update = self._update(grads[len(read) :], [*penalty, *steered[:1]], options)
            self.fetches: list[Any] = [loss, *penalty, update, *network.updates]
            gates = [_gate(*parts) for parts in zip(sites, read, grads, strict=False)]
            gates += steered[1:]
            self.fetches_with_gates = [*self.fetches, joining.concat(gates, 0)] if gates else []
        self.session = open_session(network, state)

    def counterpart(self, op: Operation) -> Operation:
        """Return this step's copy of an op of the uncut network."""
        return self.network.graph.get_operation_by_name(op.name)

    def _losses(self, state: State, options: Options, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return the loss to report, and the one to minimize."""
        weights = None if options.sample_weight is None else self.weights
        output = sources.identity(self.network.output)
        output.set_shape((None, *state.outputs.shape))

        def average(labels: Tensor, outputs: Tensor) -> Tensor:
            return compute_average_loss(state.loss.build(labels, outputs), weights, batch_size)

        loss = average(self.labels, output)
        scale = self.network.variables.get(standardize.TARGET[1])
        return loss, loss if scale is None else average(self.labels / scale, output / scale)

    def _penalty(self) -> list[Tensor]:
        terms = [reductions.reduce_sum(term) for term in self.network.penalties]
        return [arithmetic.add_n(terms)] if terms else []

    def _combined(self, grads: list[Any]) -> list[Any]:
        """Return the gradients of the whole batch, given those of the examples that are fed."""
        return grads

    def _update(self, grads: list[Any], penalty: list[Tensor], options: Options) -> Any:
        # The penalty is differentiated apart, so that it has no share in the channels' scores.
        for index, extra in enumerate(gradients(penalty, self.variables) if penalty else []):
            if extra is not None:
                grads[index] = extra if grads[index] is None else grads[index] + extra
        grads = self._combined(grads)
        if options.clip_norm is not None:
            grads, _ = clip_by_global_norm(map(with_summed_rows, grads), float(options.clip_norm))
        pairs = zip(grads, self.variables, strict=True)
        if self.optimizer is None:
            self.optimizer = FanInAdam(self.rate, self.is_normalized, fan_ins(self.network))
            return self.optimizer.apply_gradients(pairs)
        # A rate given as a function may decay with the global step.
        keys = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP]
        counter = Variable(0, False, keys, name="global_step", dtype=dtypes.int64)
        return self.optimizer.apply_gradients(pairs, counter)

    @property
    def own_variables(self) -> list[Variable]:
        """The variables that training added to the network's: slots and counters."""
        return self.network.graph.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def slot_owners(self) -> dict[str, str]:
        """Return for each slot that is shaped like its variable the name of that variable."""
        assert self.optimizer is not None
        return {
            slot.op.name: variable.op.name
            for variable in self.variables
            for kind in self.optimizer.get_slot_names()
            if (slot := self.optimizer.get_slot(variable, kind)) is not None
            and slot.shape == variable.shape
        }

    def start(self, own_values: Mapping[str, Array] | None, n_draws: int) -> None:
        """Set the slots and counters, or initialize them, and place the random streams."""
        if own_values is None:
            self.session.run([variable.initializer for variable in self.own_variables])
        else:
            self.session._write_values(own_values)
        self.session._seek_streams(n_draws)

    def values(self) -> dict[str, Array]:
        """Return a copy of the network's variables."""
        return self.session._read_values(self.network.variables)

    def own_values(self) -> dict[str, Array]:
        """Return a copy of the slots and counters."""
        return self.session._read_values(variable.op.name for variable in self.own_variables)


def _gate(site: Layer, weights: Tensor, grad: Tensor | None) -> Tensor:
    """Return the loss's derivative by an imaginary factor on each channel that a layer reads."""
    others = [axis for axis in range(len(weights.sizes or ())) if axis != site.reads]
    return reductions.reduce_sum(weights * (0.0 if grad is None else grad), others)
