"""Rows for the GRU layer."""

import numpy as np

from slimnet._ops.gru import GruInputs, sequence_gru
from tests.ops.table import Case


def gru_oracle(given, reverse=False, time_major=True):
    x, h = given.x if time_major else given.x.swapaxes(0, 1), given.h
    y = np.zeros((len(x), *h.shape))
    own = np.split(given.kernel[x.shape[2] :], 3, 1)
    for t in sorted(range(len(x)), reverse=reverse):
        driven = np.split(x[t] @ given.kernel[: x.shape[2]] + given.bias, 3, 1)
        z, r = (1 / (1 + np.exp(-driven[k] - h @ own[k])) for k in (0, 1))
        inner = given.inner_bias
        recalled = (r * h) @ own[2] if inner is None else r * (h @ own[2] + inner)
        new = z * h + (1 - z) * np.tanh(driven[2] + recalled)
        taken = True if given.lengths is None else t < given.lengths[:, None]
        y[t], h = np.where(taken, new, 0), np.where(taken, new, h)
    return y if time_major else y.swapaxes(0, 1), h


def gru_arrays(draw, batch, units, optional, time_major=True, steps=2):
    arrays = GruInputs(
        draw.normal(*((steps, batch) if time_major else (batch, steps)), 2),
        draw.normal(batch, units),
        draw.exactly(draw.normal(2 + units, 3 * units) / units**0.5),
        draw.normal(3 * units),
        draw.normal(units),
        ((np.arange(batch) + 2) % (steps + 2)).astype(np.int32),
    )._asdict()
    return {name: arrays[name] for name in [*GruInputs._fields[:4], *optional]}


def gru_case(label, optional, order, **settings):
    def named(values):
        return GruInputs(**dict(zip([*GruInputs._fields[:4], *optional], values, strict=True)))

    return Case(
        f"SequenceGRU SequenceGRUGrad _GruForward _GruBackward/{label}",
        lambda *tensors: sequence_gru(named(tensors), **settings),
        lambda *arrays: gru_oracle(named(arrays), **settings),
        lambda d, n, c: gru_arrays(d, n, c, optional, settings.get("time_major", True)).values(),
        order=order,
    )


CASES = [
    gru_case("reset first", (), order=2),
    gru_case("every option", ("inner_bias", "lengths"), order=1, reverse=True, time_major=False),
]
