"""Rows for the LSTM's sequence op and for Scan."""

import numpy as np

import slimnet as sn
from slimnet._ops.lstm import LstmInputs, sequence_lstm
from slimnet._ops.scan_tracing import scan
from tests.ops.table import Case

STEPS, INPUTS = 3, 2


def sigmoid(x):
    return 0.5 + np.tanh(x / 2) / 2


def lstm_oracle(
    given, forget_bias=0, cell_clip=np.inf, proj_clip=np.inf, reverse=False, time_major=True
):
    """One example at a time, over just the steps that it has."""
    x = given.x if time_major else given.x.swapaxes(0, 1)
    y, last_h, last_c = np.zeros((len(x), *given.h.shape)), given.h.copy(), given.c.copy()
    w_i, w_f, w_o = (0 if w is None else w for w in (given.w_i, given.w_f, given.w_o))
    for b, (h, c) in enumerate(zip(given.h, given.c, strict=True)):
        times = range(len(x) if given.lengths is None else min(len(x), given.lengths[b]))
        for t in reversed(times) if reverse else times:
            i, j, f, o = (np.append(x[t, b], h) @ given.kernel + given.bias).reshape(4, -1)
            c = sigmoid(f + forget_bias + w_f * c) * c + sigmoid(i + w_i * c) * np.tanh(j)
            c = c.clip(-cell_clip, cell_clip)
            h = sigmoid(o + w_o * c) * np.tanh(c)
            if given.projection is not None:
                bias = 0 if given.projection_bias is None else given.projection_bias
                h = (h @ given.projection + bias).clip(-proj_clip, proj_clip)
            y[t, b], last_h[b], last_c[b] = h, h, c
    return [y if time_major else y.swapaxes(0, 1), last_h, last_c]


def lstm_arrays(draw, batch, units, optional, time_major=True, steps=STEPS, outputs=None):
    """Return the required inputs and those that `optional` names, by name."""
    out = (outputs or units // 2 + 2) if "projection" in optional else units
    arrays = LstmInputs(
        draw.normal(*((steps, batch) if time_major else (batch, steps)), INPUTS),
        draw.normal(batch, out),
        draw.normal(batch, units),
        draw.exactly(draw.normal(INPUTS + out, 4 * units) / np.sqrt(out)),
        draw.normal(4 * units),
        *draw.normal(3, units),
        draw.exactly(draw.normal(units, out) / np.sqrt(units)),
        draw.normal(out),
        ((np.arange(batch) + 2) % (steps + 2)).astype(np.int32),
    )._asdict()
    return {name: arrays[name] for name in [*LstmInputs._fields[:5], *optional]}


def lstm_case(ops, optional, **settings):
    def named(values):
        return LstmInputs(**dict(zip([*LstmInputs._fields[:5], *optional], values, strict=True)))

    return Case(
        ops,
        lambda *tensors: sequence_lstm(named(tensors), **settings),
        lambda *arrays: lstm_oracle(named(arrays), **settings),
        lambda d, n, c: lstm_arrays(d, n, c, optional, settings.get("time_major", True)).values(),
        order=1,
    )


def scanned(x, first, weights):
    def step(slices, carries):
        total, count = carries
        total = sn.tanh(total * weights + slices[0]) / sn.cast(count, x.dtype)
        return [total * total], [total, count + 1]

    outputs, last = scan(step, [x], [first, sn.constant(1)], reverse=True)
    return [*outputs, *last]


def scan_oracle(x, total, weights):
    outputs = np.empty_like(x)
    for count in range(1, len(x) + 1):
        total = np.tanh(total * weights + x[-count]) / count
        outputs[-count] = total**2
    return [outputs, total, len(x) + 1]


EVERY_INPUT = LstmInputs._fields[5:]
EVERY_SETTING = {
    "forget_bias": 0.5, "cell_clip": 0.75, "proj_clip": 0.875, "reverse": True, "time_major": False,
}  # fmt: skip
LSTM = "SequenceLSTM SequenceLSTMGrad _LstmForward _LstmBackward"

CASES = [
    lstm_case(f"{LSTM}/plain", (), forget_bias=1.0),
    lstm_case(f"{LSTM}/every option", EVERY_INPUT, **EVERY_SETTING),
    Case("Scan", scanned, scan_oracle, lambda d, n, c: [d.normal(n, 2), *d.normal(2, 2)]),
]
