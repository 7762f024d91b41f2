"""Exports give the numbers of `predict`, compiled with no warning and run under the sanitizers."""

import pytest

from tests.deploy.c import suites
from tools.boards import HOST


@pytest.mark.slow
def test_each_row_of_the_op_table_gives_the_sessions_numbers(tmp_path):
    suites.check(suites.whole_op_table(0, every=7), tmp_path, [HOST], at_once=100)


@pytest.mark.slow
def test_networks_of_floats_give_what_predict_gives(tmp_path):
    suites.check(suites.float_networks(), tmp_path, [HOST], at_once=20)


def test_each_integer_layer_gives_the_bits_of_predict(tmp_path):
    rows = [*suites.int8_table(range(2)), *suites.int8_extremes(range(6))]
    suites.check(rows, tmp_path, [HOST], at_once=60)


def test_random_networks_give_what_predict_gives_in_floats_and_in_int8(tmp_path):
    suites.check(suites.random_networks(range(2)), tmp_path, [HOST])


def test_corner_cases_give_what_predict_gives(tmp_path):
    suites.check(suites.corner_cases(), tmp_path, [HOST], at_once=4)
