"""The integer kernels give the bits of the layers' definitions, on every instruction set."""

from unittest import mock

import numpy as np
import pytest

import slimnet as sn
from slimnet._cpu import isa, threads
from slimnet._ops.int8 import layers
from tests.ops.cpu import selected
from tests.quantization.table import ROWS, drawn, wide_dense


def results(network, x, n_threads=1):
    """Return an integer network's output, and its plan."""
    (given,), (y,) = network.inputs.values(), network.outputs.values()
    config = sn.ConfigProto(intra_op_parallelism_threads=n_threads)
    with sn.Session(graph=network.graph, config=config) as session:
        return session.run(y, {given: x}), session.explain(y, {given: x})


def by_definition(network, x):
    with mock.patch.multiple(layers.Int8, bind=lambda *given: None, lower=lambda *given: None):
        return results(network, x)[0]


def check_kernels(name, seed):
    model, x, _ = drawn(name, seed, n_examples=[1, 3, 14][seed % 3])
    network = model._predictor.network
    wanted = by_definition(network, x)
    for instruction_set in isa.available():
        with selected(instruction_set), mock.patch.object(threads, "_CYCLES_PER_THREAD", 10):
            found, plan = results(network, x, n_threads=[1, 3][seed % 2])
        np.testing.assert_array_equal(found, wanted, f"seed {seed} on {instruction_set}")
        assert not [line for line in plan.splitlines() if "Int8" in line and "fallback" in line]


@pytest.mark.parametrize("name", ROWS)
def test_a_kernel_gives_the_bits_of_its_definition(name):
    for seed in range(6 if name in list(ROWS)[:6] else 3):
        check_kernels(name, seed)


def test_swish_runs_as_one_table():
    model, x, _ = drawn("swish", 0)
    _, plan = results(model._predictor.network, x)
    assert plan.count("Int8+Table") == 1 and "Int8+Multiply" not in plan


@pytest.mark.parametrize("n_inputs", [1, 7, 16, 131])
def test_one_row_goes_through_a_wide_dense_layer(n_inputs):
    model, x = wide_dense(n_inputs)
    for instruction_set in isa.available():
        with selected(instruction_set):
            found, plan = results(model._predictor.network, x)
        assert "int8 rows" in plan
        np.testing.assert_array_equal(found, by_definition(model._predictor.network, x))
