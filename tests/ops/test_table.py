"""The op table on the CPU."""

import importlib
import pkgutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import slimnet as sn
from slimnet._cpu import isa
from slimnet._graph.op_def import REGISTRY
from tests.ops import checks
from tests.ops.cpu import EVERY_CPU, Cpu
from tests.ops.table import Case, all_cases

cpu = Cpu(isa.selected())


@pytest.mark.parametrize("case", all_cases(), ids=str)
def test_op_agrees_with_its_oracle(case):
    with checks.types_created() as reached:
        for check in checks.CHECKS:
            check(case, cpu)
    assert set(case.types) <= reached, "the row names an op that it does not test"


@pytest.mark.parametrize("case", [x for x in all_cases() if not x.varies(width=1)], ids=str)
@pytest.mark.slow
def test_op_with_no_width_is_right_on_the_other_instruction_sets(case):
    for other in (each for each in EVERY_CPU if each != cpu):
        checks.check_gradients(case, other)


@pytest.mark.parametrize("case", [case for case in all_cases() if case.varies(width=1)], ids=str)
@pytest.mark.slow
def test_op_is_right_at_every_width_on_every_instruction_set(case):
    checks.check_widths(case, EVERY_CPU)


def test_every_registered_op_has_a_row():
    for module in pkgutil.walk_packages(sn._ops.__path__, "slimnet._ops."):
        importlib.import_module(module.name)
    own = {name for name, op in REGISTRY.items() if type(op).__module__.startswith("slimnet.")}
    # Integer layers have a table of their own, in tests/quantization.
    missing = own - {"_Int8", "_OpenInt8"} - {name for case in all_cases() for name in case.types}
    assert not missing, f"add rows for {sorted(missing)} to a tests/ops/cases_*.py file"


def test_rows_have_distinct_names():
    assert [name for name, count in Counter(map(str, all_cases())).items() if count > 1] == []


SQUARE = Case("Square", sn.square, np.square, lambda d, n, c: [d.normal(n, c)])


@pytest.mark.parametrize(
    ("check", "wrong"),
    [
        (checks.check_values, lambda x: x * x * 1.0001),
        (checks.check_gradients, lambda x: x * sn.stop_gradient(x)),
        (checks.check_second_derivatives, lambda x: x * sn.stop_gradient(x)),
    ],
)
def test_the_checks_catch_a_wrong_op(check, wrong):
    check(SQUARE, cpu)
    with pytest.raises(AssertionError):
        check(replace(SQUARE, build=wrong), cpu)
