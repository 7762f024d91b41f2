"""Exports on a Cortex-M4 and an M0 in QEMU, and under other compilers and options."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from tests.deploy.c import suites
from tests.deploy.c.test_loops import check_loop
from tests.quantization import networks
from tools import boards
from tools.boards import M0, M4, Board

CLANG = Board("clang -O2")
BOARDS = {"M4": M4, "M0": M0, "Clang": CLANG}


def with_flags(board, flags):
    return board._replace(compiler=f"{board.compiler} {flags}")


@pytest.mark.parametrize("name", BOARDS)
def test_each_row_of_the_op_table_gives_the_sessions_numbers(name, tmp_path):
    rows = suites.whole_op_table(1 + list(BOARDS).index(name))
    suites.check(rows, tmp_path, [BOARDS[name]], at_once=40)


def test_networks_of_floats_give_what_predict_gives(tmp_path):
    suites.check(suites.float_networks(), tmp_path, BOARDS.values(), at_once=9)


def test_each_integer_layer_gives_the_bits_of_predict(tmp_path):
    rows = [*suites.int8_table(range(3, 6)), *suites.int8_extremes(range(6, 12))]
    suites.check(rows, tmp_path, BOARDS.values(), at_once=30)


def test_corner_cases_give_what_predict_gives(tmp_path):
    suites.check(suites.corner_cases(), tmp_path, [M4], at_once=4)


def test_the_dsp_instructions_work_at_each_level_of_optimization_and_can_be_left_out(tmp_path):
    flags = (
        "-O0",
        "-Og -fno-omit-frame-pointer",
        "-Os",
        "-O3",
        "-DSLIMNET_DSP=0 -mno-unaligned-access",
    )
    rows = suites.int8_table([6], ["dense", "convolution", "depthwise", "transposed", "max pool"])
    suites.check(rows, tmp_path, [with_flags(M4, each) for each in flags], at_once=5)


def test_random_networks_give_what_predict_gives_in_little_code_and_stack(tmp_path):
    rows = [*suites.random_networks(range(2, 6)), *suites.int8_networks(["encoder", "gru"])]
    for source, result in suites.check(rows, tmp_path, [M0, M4]).items():
        assert 0 < result.stack < 1024
        assert boards.sections(source.with_suffix(".o"))[".text"] < 12_000


def test_an_lstm_with_peepholes_is_a_loop_in_int8_too(tmp_path):
    cell = lambda: sn.nn.rnn_cell.LSTMCell(4, use_peepholes=True, num_proj=3)  # noqa: E731
    check_loop(networks.recurrent(cell), tmp_path, M4)


def test_flash_is_all_the_data_of_the_object_file(tmp_path):
    for model in networks.quantized("lstm")[:2]:
        model.export(tmp_path / "net.c")
        boards.call(M4.compiler, "-c", "net.c", cwd=tmp_path)
        sizes = boards.sections(tmp_path / "net.o")
        assert [sizes[name] for name in (".rodata", ".data", ".bss")] == [model.memory.flash, 0, 0]


def test_the_m4_does_two_multiply_adds_in_an_instruction(tmp_path):
    x = networks.examples((9, 9, 24), 8)
    tiny = sn.Model(lambda x: slim.conv2d(x, 40, 3), x.shape[1:], seed=0).quantize(x)
    tiny.export(source := tmp_path / "net.c")
    result = boards.run(M4, {source: [np.zeros_like(x[:1])]})[source]
    assert 0.5 < result.instructions / (tiny.cost.flops / 2) < 1.7
