"""Checks that fail a run, under the names of ``tf.debugging``."""

from slimnet._base.unsupported import no_attribute as _no_attribute
from slimnet._ops.asserts import (
    assert_equal,
    assert_greater,
    assert_greater_equal,
    assert_less,
    assert_less_equal,
    assert_near,
    assert_negative,
    assert_non_negative,
    assert_non_positive,
    assert_none_equal,
    assert_positive,
    assert_rank,
    assert_rank_at_least,
)
from slimnet._ops.checks import assert_that as Assert
from slimnet._ops.checks import check_numerics
from slimnet._ops.logic import is_finite, is_inf, is_nan

__all__ = [
    "Assert",
    "assert_equal",
    "assert_greater",
    "assert_greater_equal",
    "assert_less",
    "assert_less_equal",
    "assert_near",
    "assert_negative",
    "assert_non_negative",
    "assert_non_positive",
    "assert_none_equal",
    "assert_positive",
    "assert_rank",
    "assert_rank_at_least",
    "check_numerics",
    "is_finite",
    "is_inf",
    "is_nan",
]


def __getattr__(name: str) -> object:
    raise _no_attribute(__name__, name)
