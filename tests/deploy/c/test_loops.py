"""Recurrent layers are loops in C, also where quantizing or `static_rnn` has unrolled them."""

import pytest

import slimnet as sn
from slimnet._deploy.c.footprint import footprint
from slimnet._model.files import c_files
from slimnet.nn import rnn_cell
from tests.deploy.c import suites
from tests.quantization.networks import examples, head
from tools.boards import HOST


def both_ways(x):
    cells = rnn_cell.GRUCell(3), rnn_cell.BasicRNNCell(4)
    both, _ = sn.nn.bidirectional_dynamic_rnn(*cells, x, dtype=sn.float32)
    return head(sn.reduce_max(sn.concat(both, 2), 1))


def static(x):
    """One step in the middle is read too, and the last state but one."""
    cell = rnn_cell.BasicRNNCell(4, activation=sn.nn.relu)
    steps, _ = sn.nn.static_rnn(cell, sn.unstack(x, axis=1), dtype=sn.float32)
    return head(sn.concat([steps[2], *steps[-2:]], 1))


def size_of(model):
    return c_files.encode(model._state, "net.c").source.count("\n")


def check_loop(network, folder, board):
    short, model, long = (sn.Model(network, (n, 2), seed=0) for n in (5, 7, 12))
    assert size_of(long) == pytest.approx(size_of(model), abs=5)
    x = examples((7, 2), 32)
    tiny = model.quantize(x)
    # In int8 too, flash is as for fewer steps, less the tables that calibration saves.
    assert (
        tiny.memory.flash <= footprint(short._state.network, short._state.values, quantize=True)[0]
    )
    rows = [suites.row_of("the loop", each, x[:3]) for each in (model, tiny)]
    suites.check(rows, folder, [board])


@pytest.mark.parametrize("network", [both_ways, static])
@pytest.mark.slow
def test_the_file_does_not_grow_with_the_steps_and_gives_what_predict_gives(network, tmp_path):
    check_loop(network, tmp_path, HOST)
