"""From a graph that MorphNet has regularized to a smaller model that keeps its weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._model.building import as_seed
from slimnet._model.losses.custom import LossFunction
from slimnet._model.model import Model
from slimnet._model.predictor import open_session
from slimnet._model.report import report_of
from slimnet._model.shrinking.biases import shifted
from slimnet._model.shrinking.carriers import is_uniform, with_carriers
from slimnet._model.shrinking.extraction import extracted, only_input
from slimnet._model.signature import outputs_of, with_losses
from slimnet._model.state import State
from slimnet._network.inference import (
    BATCH_NORM,
    for_inference,
    statistics_of,
    training_batch_norms,
)
from slimnet._network.layers import Layer
from slimnet._pruning.channels import Channels
from slimnet._pruning.morph.handlers import output_axis
from slimnet._pruning.morph.manager import OpRegularizerManager
from slimnet._pruning.morph.network_regularizers import NetworkRegularizer
from slimnet._pruning.surgery import Surgery
from slimnet._runtime.session import Session

_N_PROBES = 4


def _along(axis: int, mask: Array, array: Array) -> Array:
    """Return an array with zeros wherever a mask along one of its axes is false."""
    others = [other for other in range(array.ndim) if other != axis % array.ndim]
    masked: Array = array * np.expand_dims(mask, others)
    return masked


def _alive(channels: Channels, manager: OpRegularizerManager, session: Session, fed: Any) -> Array:
    """Return for each group whether the regularizer leaves it alive in any layer that makes it."""
    ops = {op.name: op for op in manager.ops}
    vectors = {}
    for site in channels.sites:
        regularizer = manager.get_regularizer(ops[site.op.name]) if site.op.name in ops else None
        if regularizer is not None:
            vectors[site.op.name] = regularizer.alive_vector
    found = session.run(vectors, fed)
    # One more entry takes the channels that cannot be cut.
    alive = np.zeros(channels.n_groups + 1, bool)
    for site in channels.sites:
        if site.kind in ("recurrent", "grouped"):
            # Constants are folded only into plain layers: in a recurrent one they are no bias.
            for axis in range(len(site.weights.sizes or ())):
                alive[channels.groups(site.weights, axis)] = True
            continue
        groups = channels.groups(site.output, -1)
        alive[groups[found[site.op.name].astype(bool)] if site.op.name in found else groups] = True
    return alive[:-1]


class _Probe:
    """What the layers read, on random inputs, once the sources of the dead channels are zero."""

    def __init__(self, state: State, surgery: Surgery, sources: set[str]) -> None:
        network = for_inference(state.network)
        self._ops = {op.name: op for op in network.operations}
        self.session = open_session(network, state)
        self.sites = [
            site
            for site in surgery.channels.sites
            if site.reads is not None and surgery.kept(site.weights, site.reads) is not None
        ]
        masks: dict[Tensor, tuple[int, Array]] = {}
        self.sources: list[tuple[Tensor, int]] = []
        for op in state.network.operations:
            if op.name in sources and op.name in self._ops:
                axis = 0 if op.type == BATCH_NORM else output_axis(op)
                self.sources.append((op.inputs[1], axis))
                masks[self._ops[op.name].inputs[1]] = axis, surgery.mask(op.inputs[1], axis)
        shape = _N_PROBES, *state.input.shape
        feeds = {network.inputs["input"]: np.random.default_rng(0).normal(size=shape)}
        weights, learned = self.session.run(
            [[self._op(site).inputs[1] for site in self.sites], list(masks)], feeds
        )
        for (tensor, (axis, mask)), value in zip(masks.items(), learned, strict=True):
            feeds[tensor] = _along(axis, mask, value)
        read = self.session.run([self._activations(site) for site in self.sites], feeds)
        self.read = dict(zip(self.sites, read, strict=True))
        self._weights = dict(zip(self.sites, weights, strict=True))

    def _op(self, site: Layer) -> Operation:
        return self._ops[site.op.name]

    def _activations(self, site: Layer) -> Tensor:
        return self._op(site).inputs[
            site.op.inputs.index(site.data) if site.data is not None else 0
        ]

    def varying(self, channels: Channels) -> Array:
        """Return the groups in which some layer still reads something of the input."""
        found = [np.empty(0, np.intp)]
        for site, x in self.read.items():
            x = x.reshape(_N_PROBES, -1, x.shape[-1])
            differs = ~np.isclose(x, x[0], rtol=1e-4, atol=1e-6).all((0, 1))
            found.append(channels.groups(site.weights, site.reads or 0)[differs])
        groups = np.concatenate(found)
        varying: Array = groups[groups >= 0]
        return varying

    def added(self, surgery: Surgery) -> Iterator[tuple[Layer, Array]]:
        """Yield each layer, and what the cut channels add to its remaining ones."""
        for site, x in self.read.items():
            op, axis = self._op(site), site.reads or 0
            feeds = {
                self._activations(site): x,
                op.inputs[1]: _along(axis, ~surgery.mask(site.weights, axis), self._weights[site]),
            }
            if op.type == "Conv2DBackpropInput":
                feeds[op.inputs[0]] = np.array([_N_PROBES, *(op.outputs[0].sizes or ())[1:]])
            yield site, self.session.run(op.outputs[0], feeds)[..., surgery.mask(site.output, -1)]


def _check_statistics(state: State) -> None:
    """Refuse a batch norm that has been trained while its moving statistics stood still."""
    for op in training_batch_norms(state.network):
        mean, variance = (state.values[name] for name in statistics_of(op))
        offset = state.values.get(op.inputs[2].op.name.removesuffix("/read"))
        if not mean.any() and (variance == 1).all() and (offset is None or offset.any()):
            raise ValueError(
                f"{op.name}: its moving statistics were never updated, so the model could not "
                "predict; run GraphKeys.UPDATE_OPS with each step, as create_train_op does"
            )


def _end(given: Any, session: Session) -> Tensor:
    element = session.graph.as_graph_element(given)
    return element if isinstance(element, Tensor) else element.outputs[0]


def prune_dead_channels(
    regularizer: NetworkRegularizer | OpRegularizerManager,
    session: Session,
    *,
    inputs: Tensor | str | None = None,
    outputs: Tensor | str | None = None,
    feed_dict: Mapping[Any, Any] | None = None,
    loss: str | LossFunction = "cross_entropy",
    seed: int | np.random.Generator | None = None,
) -> Model:
    """Return a `Model` with the learned weights, and without the channels that are dead.

    A dead channel is a constant, such as the ReLU of its batch norm's beta. What that adds to the
    next layer goes into the layer's bias, or its batch norm's mean. Under zero padding a border
    gets less of it, so there one dead channel stays and carries what the others added.

    A channel stays if surgery cannot cut it, if it is the last of its layer, or if it would still
    depend on the input with its gammas or weights at zero. The graph and the session are untouched.

    Parameters
    ----------
    regularizer : NetworkRegularizer or OpRegularizerManager
    session : Session
        It holds the trained variables, and the moving statistics that `Model.predict` will use.
    inputs : Tensor or str, optional
        Where the model starts. By default the one placeholder of examples.
    outputs : Tensor or str, optional
        Where it ends. By default the one op of the regularizer's `output_boundary`.
    feed_dict : dict, optional
        The values in training of other placeholders, such as a dropout's `keep_prob`. A boolean
        that is left out is True: the model switches to inference mode by itself.
    loss, seed
        As for `Model`. The graph's regularization losses are not carried over.

    Returns
    -------
    Model
        Its `report` says which channels were kept.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [None, 1])
    >>> hidden = sn.nn.relu(sn.matmul(x, sn.Variable([[1.0, 0.0]], name="a/weights")) + [0.0, 3.0])
    >>> y = sn.matmul(hidden, sn.Variable([[2.0], [5.0]], name="b/weights"))
    >>> flops = sn.morph.GroupLassoFlopsRegularizer([y.op], threshold=0.01)
    >>> session = sn.Session()
    >>> session.run(sn.global_variables_initializer())
    >>> small = sn.morph.prune_dead_channels(flops, session, loss="mse")
    >>> small.widths, small.predict([[1.0]])
    ({'a': 1, 'b': 1}, array([[17.]], dtype=float32))
    """
    manager = getattr(regularizer, "op_regularizer_manager", regularizer)
    if not isinstance(manager, OpRegularizerManager) or not isinstance(session, Session):
        raise TypeError(
            "prune_dead_channels takes a network regularizer, or its manager, and then a session; "
            f"not {regularizer!r:.80} and {session!r:.80}"
        )
    if any(op.graph is not session.graph for op in manager._outputs):
        raise ValueError("the session runs another graph than the one that was regularized")
    if outputs is None and len(manager._outputs) != 1:
        raise ValueError(f"the regularizer has {len(manager._outputs)} outputs, so give `outputs`")
    fed = {_end(key, session): value for key, value in (feed_dict or {}).items()}
    y = _end(manager._outputs[0] if outputs is None else outputs, session)
    network = extracted(only_input(y, fed) if inputs is None else _end(inputs, session), y, fed)
    values = session.run({name: f"{name}:0" for name in network.variables})
    values = {name: np.asarray(value) for name, value in values.items()}
    state = State(network, values, with_losses(outputs_of(network), loss), as_seed(seed))
    state = replace(state.with_weights(values), is_trained=True)

    _check_statistics(state)
    channels = Channels(network)
    alive = _alive(channels, manager, session, fed)
    kinds = BATCH_NORM, "Conv2D", "Conv2DBackpropInput", "MatMul"
    sources = [op for op in manager.ops if manager.is_source_op(op)]
    probe = _Probe(state, Surgery(channels, alive), {op.name for op in sources if op.type in kinds})
    with probe.session:
        # Only a known source can be set to zero. Any other is taken at its word.
        if are_known := all(op.type in kinds for op in sources):
            alive[probe.varying(channels)] = True
        for _, _, groups in channels.cuttable_axes():
            if groups.min() >= 0 and not alive[groups].any():
                alive[groups[0]] = True
        surgery = Surgery(channels, alive)
        uneven = {
            site: probe.read[site]
            for site, added in probe.added(surgery)
            if are_known and not is_uniform(added)
        }
        state, surgery = with_carriers(state, surgery, uneven, probe.sources)
        offsets = {
            site.op.name: added.reshape(-1, added.shape[-1]).mean(0, np.float64)
            for site, added in probe.added(surgery)
            if site not in uneven
        }
    smaller = shifted(state.after(surgery), offsets)
    return Model._of(state)._derived(smaller, report_of(surgery, smaller.network))
