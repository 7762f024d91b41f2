"""Lets the channels that outlive a cut stand in for those that do not.

A trained layer's channels are correlated, so least squares can predict a channel that goes from
the ones that stay. The next layer then reads that prediction, through its remaining weights.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._model.fitting.step import Step
from slimnet._network.inference import training_batch_norms
from slimnet._network.layers import layers_of
from slimnet._ops.families import known_sizes
from slimnet._pruning.channels import FIXED
from slimnet._pruning.surgery import Surgery
from slimnet._runtime._executor import Rows

N_BATCHES = 8
# Each pixel of an image is a sample, and this many are plenty.
_MAX_SAMPLES = 4096
# The ridge is a share of each channel's mean square. It grows with the channels for each sample.
_LEAST_RIDGE, _RIDGE_FOR_FEW_SAMPLES = 1e-3, 0.1


class _Reader(NamedTuple):
    """A layer that is about to lose some of its inputs.

    Attributes
    ----------
    shape : tuple of int
        That of the weights as the layer gets them, which may be reshaped from the variable.
    places : array of int
        Indices along the weights' `axis`. A column is a channel. There is one row, or behind a
        flatten one for each pixel.
    stays : array of bool
        For each column.
    is_normalized : bool
        Whether a batch norm takes away the mean of what it makes, which then needs no predicting.
    """

    activations: Tensor
    variable: str
    shape: tuple[int, ...]
    axis: int
    places: Array
    stays: Array
    is_normalized: bool


def _places(groups: Array) -> Array:
    counts = np.unique(groups, return_counts=True)[1]
    if FIXED in groups or counts.min() != counts.max():
        return np.arange(len(groups))[None]
    return np.argsort(groups, kind="stable").reshape(len(counts), -1).T


def _readers(step: Step, earlier: Surgery, later: Surgery) -> Iterator[_Reader]:
    channels, trained = later.channels, {variable.op.name for variable in step.variables}
    norms = set(training_batch_norms(step.network))
    present = {layer.op.name: layer for layer in layers_of(step.network)}
    for site in channels.sites:
        layer = present[site.op.name]
        if site.reads is None or layer.data is None or site.kind not in ("dense", "convolution"):
            continue
        is_present = earlier.mask(site.weights, site.reads)
        stays = later.mask(site.weights, site.reads)[is_present]
        if layer.variable in trained and not stays.all() and layer.data.shape[-1] == len(stays):
            places = _places(channels.groups(site.weights, site.reads)[is_present])
            yield _Reader(
                layer.data, layer.variable, known_sizes(layer.weights), site.reads, places,
                stays[places[0]], layer.norm in norms,
            )  # fmt: skip


def _sampled(x: Array, places: Array, rng: np.random.Generator) -> Array:
    """Return a batch's share of the samples, with a column for each channel."""
    x = x.reshape(-1, x.shape[-1])
    n_samples = len(x) * len(places)
    picks = rng.choice(n_samples, min(n_samples, _MAX_SAMPLES // N_BATCHES), False)
    rows, pixels = np.divmod(picks, len(places))
    samples: Array = x[rows[:, None], places[pixels]]
    return samples


def _ridge_regression(x: Array, y: Array) -> Array:
    """Return the matrix by which to multiply `x` to come near `y`, whatever the scales of x."""
    n_samples, n_channels = x.shape
    norms = np.linalg.norm(x, axis=0)
    # A channel that is seldom on in the sample may be on far more strongly outside it.
    norms = np.hypot(norms, norms.mean()) + np.finfo(float).tiny
    x, ridge = x / norms, _LEAST_RIDGE + _RIDGE_FOR_FEW_SAMPLES * n_channels / n_samples
    # The two are equal, and each solves the smaller system.
    if n_channels <= n_samples:
        factors = np.linalg.solve(x.T @ x + ridge * np.eye(n_channels), x.T @ y)
    else:
        factors = x.T @ np.linalg.solve(x @ x.T + ridge * np.eye(n_samples), y)
    unscaled: Array = factors / norms[:, None]
    return unscaled


def refitted(
    step: Step,
    values: Mapping[str, Array],
    earlier: Surgery,
    later: Surgery,
    batches: Sequence[Rows],
) -> dict[str, Array]:
    """Return new weights, in their present shapes, for the layers that lose inputs by `later`.

    Weights that are frozen, shared, recurrent, grouped or computed are left as they are.
    """
    readers = list(_readers(step, earlier, later))
    rng, samples = np.random.default_rng(0), []
    for batch in batches if readers else ():
        read = step.session.run([each.activations for each in readers], {step.inputs: batch})
        samples.append([_sampled(x, r.places, rng) for x, r in zip(read, readers, strict=True)])

    changed = {}
    for reader, parts in zip(readers, zip(*samples, strict=True), strict=True):
        x, stays = np.concatenate(parts, dtype=float), reader.stays
        if not np.isfinite(x).all():
            # The next step's loss will tell the user that training has diverged.
            continue
        if reader.is_normalized:
            x -= x.mean(0)
        weights = changed[reader.variable] = values[reader.variable].copy()
        factors = _ridge_regression(x[:, stays], x[:, ~stays]).astype(weights.dtype)
        rows = np.moveaxis(weights.reshape(reader.shape), reader.axis, -2)
        rows[..., reader.places[:, stays], :] += factors @ rows[..., reader.places[:, ~stays], :]
    return changed
