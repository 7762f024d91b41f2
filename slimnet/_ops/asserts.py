"""Assertions on the values and the ranks of tensors, made of `Assert`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slimnet._base import errors
from slimnet._graph.op_def import constant_value, contains_operand, convert_to_tensor
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import checks, logic, reductions, shaping, unary

Data = Sequence[Any] | None

_DOC = """Create an op that fails a run unless ``{condition}`` holds{where}.

    Make other ops wait for it with `control_dependencies`. A failure that is certain already
    raises {error} at once.

    Parameters
    ----------
    {operands}
    data : list of Tensor, optional
        What to show on failure, in place of the operands.
    summarize : int, optional
        How many elements of each to show. The default is 3.
    message, name : str, optional

    Examples
    --------
    >>> sn.Session().run(sn.{name}({example}))
    """


def _pair(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Convert two operands; a plain number takes the type of the other."""
    if contains_operand(y) and not contains_operand(x):
        return _pair(y, x)[::-1]
    x = convert_to_tensor(x)
    return x, convert_to_tensor(y, None if contains_operand(y) else x.dtype)


def _require(
    holds: Tensor, text: str, shown: Sequence[Any], summarize: int | None, message: str | None
) -> Operation:
    text = f"{message}: {text}" if message else text
    condition = reductions.reduce_all(holds)
    op = checks.assert_that(condition, [text, *shown], summarize)
    try:
        op.definition.lower(op)
    except ValueError as error:
        raise errors.InvalidArgumentError(None, op, str(error)) from None
    return op


def _described(
    function: Callable[..., Operation], name: str, **fields: str
) -> Callable[..., Operation]:
    defaults = {"where": " for every element", "error": "`errors.InvalidArgumentError`"}
    function.__name__ = function.__qualname__ = name
    function.__doc__ = _DOC.format(name=name, **(defaults | fields))
    return function


def _comparison(
    label: str, sign: str, compare: Callable[[Any, Any], Tensor], example: str
) -> Callable[..., Operation]:
    def check(
        x: Any,
        y: Any,
        data: Data = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation:
        with name_scope(name, label, [x, y]):
            x, y = _pair(x, y)
            shown = [f"x ({x.name}) =", x, f"y ({y.name}) =", y] if data is None else data
            text = f"Condition x {sign} y did not hold element-wise:"
            return _require(compare(x, y), text, shown, summarize, message)

    return _described(
        check, label, condition=f"x {sign} y", operands="x, y : Tensor", example=example
    )


def _sign(
    label: str, sign: str, compare: Callable[[Any, Any], Tensor], example: str
) -> Callable[..., Operation]:
    def check(
        x: Any,
        data: Data = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation:
        with name_scope(name, label, [x]):
            x = convert_to_tensor(x)
            shown = [f"x ({x.name}) =", x] if data is None else data
            text = f"Condition x {sign} 0 did not hold element-wise:"
            return _require(compare(x, 0), text, shown, summarize, message)

    return _described(check, label, condition=f"x {sign} 0", operands="x : Tensor", example=example)


def _rank(
    label: str, sign: str, compare: Callable[[Any, Any], Tensor], words: str
) -> Callable[..., Operation]:
    def check(
        x: Any,
        rank: Any,
        data: Data = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation:
        with name_scope(name, label, [x]):
            x = convert_to_tensor(x)
            holds = compare(shaping.rank(x), rank)
            text = f"Tensor {x.name} must have {words}"
            if constant_value(holds) == np.False_:
                raise ValueError(f"{message or label}: {text} {rank}, but has the shape {x.shape}")
            shown = [rank, "Received shape:", shaping.shape(x)] if data is None else data
            return _require(holds, text, shown, summarize, message)

    return _described(
        check, label, condition=f"rank(x) {sign} rank", operands="x : Tensor\n    rank : int",
        example="[[1.0]], 2", where="", error="ValueError",
    )  # fmt: skip


assert_equal = _comparison("assert_equal", "==", logic.equal, "[2, 2], 2")
assert_none_equal = _comparison("assert_none_equal", "!=", logic.not_equal, "[1, 3], 2")
assert_less = _comparison("assert_less", "<", logic.less, "[0, 1], 2")
assert_less_equal = _comparison("assert_less_equal", "<=", logic.less_equal, "[1, 2], 2")
assert_greater = _comparison("assert_greater", ">", logic.greater, "[3, 4], 2")
assert_greater_equal = _comparison("assert_greater_equal", ">=", logic.greater_equal, "[2, 3], 2")
assert_positive = _sign("assert_positive", ">", logic.greater, "[1, 2]")
assert_negative = _sign("assert_negative", "<", logic.less, "[-1, -2]")
assert_non_negative = _sign("assert_non_negative", ">=", logic.greater_equal, "[0, 1]")
assert_non_positive = _sign("assert_non_positive", "<=", logic.less_equal, "[0, -1]")
assert_rank = _rank("assert_rank", "==", logic.equal, "rank")
assert_rank_at_least = _rank("assert_rank_at_least", ">=", logic.greater_equal, "rank at least")


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    data: Data = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Operation:
    """Create an op that fails a run unless ``|x - y| <= atol + rtol * |y|`` for every element.

    Both tolerances default to ten times the type's precision. The rest is as for `assert_equal`.

    Examples
    --------
    >>> sn.Session().run(sn.assert_near([1.0, 1.01], 1.0, atol=0.1))
    """
    with name_scope(name, "assert_near", [x, y]):
        x, y = _pair(x, y)
        default = 10 * float(np.finfo(x.dtype.numpy).eps)
        rtol, atol = (default if given is None else given for given in (rtol, atol))
        holds = unary.absolute(x - y) <= atol + rtol * unary.absolute(y)
        shown = [f"x ({x.name}) =", x, f"y ({y.name}) =", y] if data is None else data
        return _require(holds, "x and y not equal to tolerance:", shown, summarize, message)
