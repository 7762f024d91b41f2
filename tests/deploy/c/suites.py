"""Exports with the outputs that they must give, for the host and for each board to run."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

import slimnet as sn
from slimnet._deploy import tflite
from slimnet._deploy.c.source import files_of
from slimnet._deploy.c.translation import translated
from slimnet._deploy.frozen import freeze
from slimnet._model.files import c_files
from slimnet._ops.fake_quant import Stored, fake_quant
from slimnet._ops.int8.functions import PROBABILITIES
from slimnet._ops.int8.grid import Grid
from slimnet._ops.lstm import LstmInputs, sequence_lstm
from slimnet._ops.scan_tracing import scan
from tests.deploy import networks, op_rows
from tests.ops.checks import assert_close
from tests.quantization import networks as quantizable
from tests.quantization import table
from tools import boards


class Row(NamedTuple):
    """A frozen graph, with an array of examples for each input and each output."""

    label: str
    frozen: object
    inputs: list
    outputs: list
    tolerance: float


def op_table(cases, types):
    """Yield the rows of the op table. One that C refuses, TensorFlow Lite must refuse too."""
    for case in cases:
        for label, (fed, outputs, batches, expected) in op_rows.variants(case, types):
            try:
                frozen = freeze(fed, outputs, {})
            except ValueError:
                continue
            try:
                frozen = frozen.for_one_example()
                translated(frozen)
            except ValueError as error:
                try:
                    tflite.encode(frozen)
                except ValueError:
                    continue
                raise AssertionError(f"{case} in {label}: {error}") from error
            is_double = all(y.dtype != sn.float32 for op in frozen.operations for y in op.outputs)
            arrays = ([np.asarray(x)[None] for x in each[0]] for each in (batches, expected))
            yield Row(f"{case} in {label}", frozen, *arrays, 1e-10 if is_double else 2e-5)


def whole_op_table(turn, every=1):
    """Return each row in float32; `every` so many also all fed, and in a type that turns."""
    types, rows = ("float64", *op_rows.INTEGERS, "bool", "float64"), []
    for at, case in enumerate(op_rows.CASES):
        found = op_table([case], [types[(at + 3 * turn) % len(types)]])
        rows += islice(found, 1) if at % every else found
    assert len(rows) > 0.9 * len(op_rows.CASES)
    return rows


def row_of(label, model, x):
    """Return a model's row, with floats at its ends. In int8 it must give the very same ones."""
    frozen = c_files.frozen_of(model._state)
    return Row(label, frozen, [x], [model.predict(x)], 0 if model.is_quantized else 1e-4)


def float_networks():
    for name in networks.NETWORKS:
        model, x = networks.model_and_examples(name)
        yield row_of(name, model, x)


def int8_table(seeds, names=table.ROWS):
    for name in names:
        for seed in seeds:
            model, x, _ = table.drawn(name, seed)
            yield row_of(f"{name} {seed}", model, x)


def _extreme(rng, kind):
    """Return a layer whose channels have factors from 2⁻⁴⁰ to 2⁶, and some a bias near 2³⁰."""
    shape = {"dense": (150, 23), "convolution": (3, 3, 6, 23), "depthwise": (3, 3, 6, 1)}[kind]
    n_outputs = 6 if kind == "depthwise" else 23
    powers = rng.choice([-40, -31, -30, -24, -8, -2, -1, 0, 1, 6], n_outputs)
    scales = np.float32(2.0**powers * rng.choice([1, 1.3, 2 - 2**-23], n_outputs))
    spread = scales[:, None] if kind == "depthwise" else scales
    # Under a large factor only a few small weights leave anything to see.
    reach = np.clip(0.5 / spread, 0.55, 127)
    weights = np.float32(np.rint(rng.uniform(-1, 1, shape) * reach) * spread)
    bias = np.float32(np.clip(rng.normal(0, 60, n_outputs) / scales, -(2**30), 2**30) // 1 * scales)
    apply = {
        "dense": lambda x: sn.matmul(sn.slim.flatten(x), weights),
        "convolution": lambda x: sn.nn.conv2d(x, weights, 1, "SAME"),
        "depthwise": lambda x: sn.nn.depthwise_conv2d(x, weights, 1, "SAME"),
    }[kind]
    before, after = (Grid(1.0, int(zero)) for zero in rng.choice([-128, -1, 0, 127], 2))

    def network(x):
        sums = sn.nn.bias_add(apply(fake_quant(x, before)), bias)
        return fake_quant(sums, after, Stored(scales))

    return network


def int8_extremes(seeds):
    for seed in seeds:
        rng, kind = np.random.default_rng(seed), ("dense", "convolution", "depthwise")[seed % 3]
        # Halves are ties, and the last example is beyond the grid.
        x = rng.integers(-8, 8, (3, 5, 5, 6)) * np.float32([0.5, 16, 1e30]).reshape(3, 1, 1, 1)
        yield row_of(f"extreme {seed}", sn.Model(_extreme(rng, kind), x.shape[1:]), np.float32(x))


def _lstm_from_a_state(x):
    """Each example is two sequences, and the last `h` and `c` are read as well."""
    rng, x = np.random.default_rng(0), fake_quant(sn.reshape(x, [-1, 5, 3]), Grid(1 / 32, 5))
    h, c = (np.float32(rng.uniform(-1, 1, 6)) + sn.zeros([sn.shape(x)[0], 6]) for _ in range(2))
    kernel, bias = np.float32(rng.integers(-127, 128, (9, 24)) / 128), np.ones(24, np.float32)
    y, *last = sequence_lstm(LstmInputs(x, h, c, kernel, bias), time_major=False)
    y = fake_quant(y, Grid(1 / 128, -3), Stored(np.float32([*[1 / 128] * 8, 2**-11])[:, None]))
    return sn.reshape(sn.concat([sn.slim.flatten(y), *last], 1), [-1, 84])


def _softmax(scale):
    return lambda x: fake_quant(sn.nn.softmax(fake_quant(x, Grid(scale, 0))), PROBABILITIES)


def _swapping_loop(x):
    def step(slices, carries):
        return [slices[0] * carries[0]], [carries[1], carries[0] + slices[0]]

    steps = sn.transpose(sn.reshape(x, [-1, 3, 4]), [1, 0, 2])
    (y,), last = scan(step, [steps], [x[:, :4], x[:, 4:8]], reverse=True)
    return sn.concat([y[0], y[2], *last], 1)


def _passing_nan(x):
    image = sn.reshape(x, [-1, 2, 2, 3])
    parts = [
        sn.nn.relu(sn.slim.linear(x, 2)), sn.nn.relu6(x), sn.sigmoid(x), sn.maximum(x, 0.0),
        sn.minimum(1.0, x), sn.slim.max_pool2d(image, 2), sn.reduce_min(image, 1), sn.sign(x),
        sn.cast(sn.argmax(image, 2), x.dtype), sn.nn.softplus(x), sn.nn.top_k(x, 3)[0],
    ]  # fmt: skip
    return sn.concat(list(map(sn.slim.flatten, parts)), 1)


def corner_cases():
    rng = np.random.default_rng(0)
    special = rng.normal(size=(3, 12))
    special[:, 4] = np.nan, np.inf, -np.inf
    cases = {
        "an LSTM with a first state": (_lstm_from_a_state, rng.normal(size=(3, 30))),
        "a wide and even softmax": (_softmax(2**-12), rng.normal(0, 0.01, (3, 700))),
        "a wide softmax": (_softmax(0.1), rng.normal(0, 4, (3, 700))),
        "a steep softmax": (_softmax(40.0), rng.normal(0, 60, (3, 9))),
        "a loop that swaps its carries": (_swapping_loop, rng.normal(size=(3, 12))),
        "empty parts": (
            lambda x: sn.concat([sn.slim.max_pool2d(x[..., :0], 1, 1), x, x[..., 2:]], 3),
            rng.normal(size=(3, 2, 2, 2)),
        ),
    }
    for label, (network, x) in cases.items():
        yield row_of(label, sn.Model(network, x.shape[1:], seed=0), np.float32(x))
    # `predict` refuses such examples, but a sensor may give them.
    frozen = c_files.frozen_of(sn.Model(_passing_nan, (12,), seed=0)._state)
    with frozen.inputs[0].graph.as_default(), sn.Session() as session:
        expected = session.run(list(frozen.outputs), {frozen.inputs[0]: special})
    yield Row("NaN and infinity", frozen, [special], expected, 1e-5)


def int8_networks(names):
    for name in names:
        _, tiny, x = quantizable.quantized(name)
        yield row_of(f"{name} in int8", tiny, x[:3])


def random_networks(seeds):
    x = quantizable.examples(quantizable.IMAGE, 32)
    for seed in seeds:
        model = sn.Model(quantizable.random_network(seed), quantizable.IMAGE, seed=seed)
        yield row_of(f"random {seed}", model, x[:3])
        yield row_of(f"random {seed} in int8", model.quantize(x), x[:3])


def _side_by_side(rows):
    """Return one graph with the ends of all, since a compiler takes long to start."""
    copies = {}
    with sn.Graph().as_default():
        for at, row in enumerate(rows):
            for op in row.frozen.operations:
                inputs = map(copies.get, op.inputs)
                copy = op.definition.create(*inputs, name=f"row{at}/{op.name}", **op.attrs)
                for old, new in zip(op.outputs, copy.outputs, strict=True):
                    new.set_shape(old.sizes)
                    copies[old] = new
    ends = {
        key: tuple(copies[x] for row in rows for x in getattr(row.frozen, key))
        for key in ("inputs", "outputs")
    }
    names = {f"{key[:-1]}_names": tuple(map(str, range(len(x)))) for key, x in ends.items()}
    return replace(rows[0].frozen, **ends, **names)


def check(rows, folder, targets, at_once=1):
    """Export rows, so many to a file, and compare what each of some boards computes."""
    rows, files = list(rows), {}
    for at in range(0, len(rows), at_once):
        group, path = rows[at : at + at_once], folder / f"net{at}.c"
        frozen = _side_by_side(group) if at_once > 1 else group[0].frozen
        c_files.write(files_of(frozen, path.stem, "float32"), path)
        files[path] = group
    examples = {path: [x for row in group for x in row.inputs] for path, group in files.items()}
    for board in targets:
        results = boards.run(board, examples)
        for path, result in results.items():
            pairs = [(row, y) for row in files[path] for y in row.outputs]
            for (row, expected), found in zip(pairs, result.outputs, strict=True):
                assert found.dtype == ("uint8" if expected.dtype == bool else expected.dtype)
                found = found.reshape(expected.shape)
                assert_close(found, expected, row.tolerance, f"{row.label}, in {path.name}")
    return results
