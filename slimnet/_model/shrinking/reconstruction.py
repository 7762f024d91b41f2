"""Refits a cut network's layers, one after another, to give what the original's layers gave.

Each layer meets the errors of those before it as they really are, and takes back what it can.
"""

from __future__ import annotations

import math

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples, count_of
from slimnet._graph.operation import Tensor
from slimnet._graph.traversal import descendants
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.biases import shift_of
from slimnet._model.shrinking.least_squares import MOST_ELEMENTS, ridge_regression
from slimnet._model.state import State
from slimnet._network.layers import Layer, layers_of, readers_of
from slimnet._ops import sliding
from slimnet._ops.families import known_sizes
from slimnet._pruning.surgery import Surgery

N_EXAMPLES = 512
# So many samples for each unknown, within these bounds. Each pixel of an image is a sample.
_SAMPLES_PER_INPUT, _LEAST_SAMPLES, _MOST_SAMPLES = 24, 4096, 16384
_BATCH_SIZE = 32


def _patches(layer: Layer, data: Array, rows: Array) -> Array:
    """Return what the weights multiply at some of a layer's places, with a row for each."""
    if layer.kind == "dense":
        picked: Array = data.reshape(-1, data.shape[-1])[rows]
        return picked
    walks = sliding.window(layer.op.attrs, data.shape, layer.weights.sizes)
    images, *steps = np.unravel_index(rows, (len(data), walks[0].steps, walks[1].steps))
    down, across = (
        step[:, None] * walk.stride + np.arange(walk.taps) * walk.dilation
        for walk, step in zip(walks, steps, strict=True)
    )
    padded = np.pad(data, [(0, 0), *((walk.pad, walk.pad_after) for walk in walks), (0, 0)])
    patches: Array = padded[images[:, None, None], down[:, :, None], across[:, None]]
    return patches.reshape(len(rows), -1)


def _on_kept_rows(surgery: Surgery, y: Tensor, sums: Array) -> Array:
    """Return a layer's sums with a row for each place. Its places may be another's channels."""
    for axis, size in enumerate(sums.shape[:-1]):
        if (kept := surgery.kept(y, axis)) is not None:
            sums = sums.compress(np.resize(kept, size), axis)
    return sums.reshape(-1, sums.shape[-1])


def _changed_layers(small: Predictor, surgery: Surgery, trained: set[str]) -> list[Layer]:
    """Return the layers that can be refitted, from the first that a cut reaches."""
    whole = {site.op.name: site for site in surgery.channels.sites}
    cut = {
        name for name, site in whole.items()
        if site.reads is not None and surgery.kept(site.weights, site.reads) is not None
    }  # fmt: skip
    operations = small.network.per_example
    reached = set(descendants((op for op in operations if op.name in cut), operations))
    return [
        layer
        for layer in layers_of(small.network)
        if layer.op in reached and layer.variable in trained and layer.data is not None
        and (layer.kind == "dense" or layer.op.type == "Conv2D")
    ]  # fmt: skip


def reconstructed(
    state: State, teacher: Predictor, surgery: Surgery, trained: set[str], examples: Examples
) -> State:
    """Return the state that `surgery` has left of the teacher's, with its layers refitted."""
    small, rng = Predictor(state), np.random.default_rng(state.seed)
    layers, sample = (
        _changed_layers(small, surgery, trained),
        examples.sample(N_EXAMPLES, state.seed),
    )
    if not layers:
        return state
    chunks = list(sample.chunks(_BATCH_SIZE))
    # The teacher runs once, and only the places that are sampled are kept.
    wanted: list[list[tuple[Array, Array]]] = [[] for _ in layers]
    theirs = [teacher.network.graph.get_tensor_by_name(layer.sums.name) for layer in layers]
    whole = [surgery.channels.network.graph.get_tensor_by_name(x.name) for x in theirs]
    for columns in chunks:
        found = teacher.session.run(theirs, teacher.feeds(columns))
        for layer, y, sums, kept in zip(layers, whole, found, wanted, strict=True):
            n_samples = min(max(_SAMPLES_PER_INPUT * layer.fan_in, _LEAST_SAMPLES), _MOST_SAMPLES)
            n_samples = min(n_samples, MOST_ELEMENTS // layer.fan_in)
            sums = _on_kept_rows(surgery, y, sums)
            count = min(math.ceil(n_samples * count_of(columns) / len(sample)), len(sums))
            rows = np.sort(rng.choice(len(sums), count, False))
            kept.append((rows, sums[rows][:, surgery.mask(y, -1)]))

    values, readers = dict(state.values), readers_of(small.network.outputs.values())
    for layer, kept in zip(layers, wanted, strict=True):
        patches, misses = [], []
        for columns, (rows, target) in zip(chunks, kept, strict=True):
            data, sums = small.session.run([layer.data, layer.sums], small.feeds(columns))
            patches.append(_patches(layer, data, rows))
            misses.append(target - sums.reshape(-1, sums.shape[-1])[rows])
        # Each plan holds the weights of all the layers up to its own, packed.
        small.session._forget_plans()
        x, errors, shift = np.concatenate(patches), np.concatenate(misses), shift_of(layer, readers)
        if shift and shift.sign < 0:
            # The sums need not match where the norm's mean has moved with them already.
            before = surgery.sliced(shift.name, teacher.state.values[shift.name])
            errors += values[shift.name] - before
        if not (np.isfinite(x).all() and np.isfinite(errors).all()):
            continue
        means, offsets = (each.mean(0) * bool(shift) for each in (x, errors))
        x -= means
        weights = values[name := layer.variable or ""].reshape(known_sizes(layer.weights))
        by_input = weights.reshape(x.shape[1], -1) if layer.writes else weights.T
        change = ridge_regression(x, errors - offsets, by_input)
        changed = {
            name: values[name] + (change if layer.writes else change.T).reshape(values[name].shape)
        }
        if shift:
            changed[shift.name] = shift.added(values[shift.name], offsets - means @ change)
        small.session._write_values(changed)
        values |= changed
    return state.with_values(values)
