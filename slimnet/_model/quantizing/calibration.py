"""From a state of floats, and some examples, to a quantized state, with no training."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slimnet._data.examples import Examples, with_role
from slimnet._deploy.frozen import Frozen, freeze_network
from slimnet._deploy.importing.variables import with_variables
from slimnet._deploy.quantizing import calibrating
from slimnet._model.state import State
from slimnet._quantization.ranges import Batches
from slimnet._quantization.training import without_rounding


class Calibrated(NamedTuple):
    """A quantized state, and one with the same ops whose weights were never rounded."""

    state: State
    exact: State


def in_floats(state: State) -> State:
    """Return a state that rounds nothing."""
    return replace(state, network=without_rounding(state.network)) if state.is_quantized else state


def with_network_of(source: State, floats: State) -> State:
    """Undo `in_floats`, for a state that has since been told its sizes, losses and columns."""
    if not source.is_quantized:
        return floats
    network = replace(source.network, sizes=floats.network.sizes)
    return replace(floats, network=network, values=source.values)


def _frozen(state: State) -> Frozen:
    return freeze_network(state.network, state.values, keeps_open=True)


def check_quantizable(state: State) -> None:
    """Raise ValueError if some of a state's ops have no integer form."""
    calibrating.check_quantizable(_frozen(in_floats(state)))


def _state_of(frozen: Frozen, like: State) -> State:
    network, values, *_ = with_variables(frozen)
    values = {name: np.array(values[name], order="C") for name in network.variables}
    network = replace(network, sizes=like.network.sizes)
    return replace(like, network=network, values=values, fresh=frozenset())


def calibrated(state: State, examples: Examples, source: State) -> Calibrated:
    """Quantize a state of floats. If it was made from a quantized `source`, that sets its ends."""

    def sample(n_examples: int, batch_size: int) -> Batches:
        chunks = examples.sample(n_examples, state.seed).chunks(batch_size)
        return [
            [
                np.asarray(x, state.inputs[name].dtype)
                for name, x in with_role(chunk, "input").items()
            ]
            for chunk in chunks
        ]

    squashings = [
        x.presumed_loss.squashing if x.classifies else None for x in state.outputs.values()
    ]
    file_ends = calibrating.ends_of(_frozen(source)) if source.is_quantized else ()
    found = calibrating.quantized(_frozen(state), sample, squashings, file_ends)
    return Calibrated(*(_state_of(frozen, state) for frozen in found))
