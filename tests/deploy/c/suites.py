"""Exports with the outputs that they must give, for the host and for each board to run."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import slimnet as sn
from slimnet._deploy import tflite
from slimnet._deploy.c.source import files_of
from slimnet._deploy.c.translation import translated
from slimnet._deploy.frozen import freeze
from slimnet._model.files import c_files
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


def row_of(label, model, x):
    """Return a model's row, with floats at its ends. In int8 it must give the very same ones."""
    frozen = c_files.frozen_of(model._state)
    return Row(label, frozen, [x], [model.predict(x)], 0 if model.is_quantized else 1e-4)


def float_networks():
    for name in networks.NETWORKS:
        model, x = networks.model_and_examples(name)
        yield row_of(name, model, x)


def int8_table(seeds):
    for name in table.ROWS:
        for seed in seeds:
            model, x, _ = table.drawn(name, seed)
            yield row_of(f"{name} {seed}", model, x)


def int8_networks():
    for name in quantizable.NETWORKS:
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
