"""Exports give the numbers of `predict`, compiled with no warning and run under the sanitizers."""

from tests.deploy import op_rows
from tests.deploy.c import suites
from tools.boards import HOST


def test_each_row_of_the_op_table_gives_the_sessions_numbers(tmp_path):
    # Each row has one more type here, and all of them in `make test-cortex-m`.
    types = "float64", *op_rows.INTEGERS, "bool"
    rows = [
        row
        for at, case in enumerate(op_rows.CASES)
        for row in suites.op_table([case], [types[at % len(types)]])
    ]
    assert len(rows) > len(op_rows.CASES)
    suites.check(rows, tmp_path, [HOST], at_once=100)


def test_networks_of_floats_give_what_predict_gives(tmp_path):
    suites.check(suites.float_networks(), tmp_path, [HOST], at_once=20)


def test_each_integer_layer_gives_the_bits_of_predict(tmp_path):
    suites.check(suites.int8_table(range(3)), tmp_path, [HOST], at_once=60)


def test_random_networks_give_what_predict_gives_in_floats_and_in_int8(tmp_path):
    suites.check(suites.random_networks(range(2)), tmp_path, [HOST])
