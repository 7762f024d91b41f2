"""Rows for arithmetic, functions of one tensor, activations, comparisons and choices."""

import operator

import numpy as np

import slimnet as sn
from slimnet._ops.arithmetic import Add
from tests.ops import oracles
from tests.ops.table import Case


def normal(d, n, c):
    return [d.normal(n, c)]


def positive(d, n, c):
    return [d.positive(n, c)]


def clear_of_kinks(d, n, c):
    return [d.distinct(n, c)]


def two(d, n, c):
    return [d.normal(n, c), d.nonzero(n, c)]


def small(d, n, c):
    return [d.normal(n, 4), d.nonzero(n, 4)]


def crossed(d, n, c):
    return [d.normal(n, 1, 4), d.nonzero(2, 1)]


def whole_numbers(d, n, c):
    return [d.integers(-20, 20, n, 4), d.integers(0, 4, 4) * 2 - 3]


def with_ties(d, n, c):
    return [d.exactly(d.integers(0, 3, n, 7)), d.exactly(d.integers(0, 3, 7))]


def flags(d, n, c):
    return [d.booleans(n, 4), d.booleans(4)]


def special(d, n, c):
    return [np.tile([np.nan, np.inf, -np.inf, 0, -1], (n, 1))]


def arithmetic(name, build, oracle):
    return [
        Case(name, build, oracle, two),
        Case(f"{name} SumToShape/crossed", build, oracle, crossed),
        Case(f"{name}/scalar", build, oracle, lambda d, n, c: [d.normal(), d.nonzero(n, 19)]),
        Case(f"{name}/column", build, oracle, lambda d, n, c: [d.normal(n, 19), d.nonzero(n, 1)]),
    ]


def selu(x):
    return 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * (np.exp(x) - 1))


def masked_divisor(divide, where):
    return lambda x, y, keep: divide(x, where(keep, y, 0.0))


CASES = [
    *arithmetic("AddV2", sn.add, np.add),
    *arithmetic("Sub", sn.subtract, np.subtract),
    *arithmetic("Mul", sn.multiply, np.multiply),
    *arithmetic("RealDiv", sn.divide, np.divide),
    *arithmetic("Maximum", sn.maximum, np.maximum),
    Case("Minimum", sn.minimum, np.minimum, two),
    Case("Minimum/crossed", sn.minimum, np.minimum, crossed),
    Case("SquaredDifference", sn.squared_difference, lambda x, y: (x - y) ** 2, two),
    Case("SquaredDifference/crossed", sn.squared_difference, lambda x, y: (x - y) ** 2, crossed),
    Case("Add", Add.apply, np.add, small),
    Case("BiasAdd", sn.nn.bias_add, np.add, lambda d, n, c: [d.normal(n, 2, c), d.normal(c)]),
    Case("AddN", lambda x, y: sn.add_n([x, y, x]), lambda x, y: 2 * x + y, small),
    Case("AddN/one", lambda x, y: sn.add_n([x]), lambda x, y: x, small),
    Case("Mul/itself", lambda x, y: x * x - x, lambda x, y: x * (x - 1), small),
    Case("Mul/by one", lambda x, y: 1 * x * [[[1.0]]], lambda x, y: x[None], small),
    Case(
        "DivNoNan",
        masked_divisor(sn.div_no_nan, sn.where_v2),
        lambda x, y, keep: x / y * keep,
        lambda d, n, c: [*two(d, n, c), d.booleans(n, c)],
    ),
    Case("Pow", sn.pow, np.power, lambda d, n, c: [d.positive(n, 4), d.normal(4)]),
    Case("Pow/square", lambda x, y: x**2, lambda x, y: x * x, small),
    Case("Pow/negative base", lambda x, y: y**3, lambda x, y: y * y * y, small),
    Case("FloorDiv", operator.floordiv, lambda x, y: np.floor(x / y), small),
    Case("FloorMod", operator.mod, lambda x, y: x - y * np.floor(x / y), crossed),
    *[
        Case(f"{name}/integers", build, oracle, whole_numbers)
        for name, build, oracle in [
            ("AddV2", operator.add, operator.add),
            ("Sub", operator.sub, operator.sub),
            ("Mul", operator.mul, operator.mul),
            ("RealDiv", operator.truediv, operator.truediv),
            ("FloorDiv", operator.floordiv, lambda x, y: np.floor(x / y).astype(int)),
            ("FloorMod", operator.mod, lambda x, y: x - y * np.floor(x / y).astype(int)),
            ("Maximum", sn.maximum, np.maximum),
            ("Minimum", sn.minimum, np.minimum),
            ("Pow", lambda x, y: x ** abs(y), lambda x, y: x ** abs(y)),
            ("Neg Sign Square", lambda x, y: -sn.sign(x) * sn.square(x), lambda x, y: -x * abs(x)),
            ("Less", operator.lt, operator.lt),
        ]
    ],
    Case(
        "Maximum Minimum/clip",
        lambda x: sn.clip_by_value(x, -1.0, 2.5),
        lambda x: np.clip(x, -1, 2.5),
        lambda d, n, c: [d.distinct(n, 9)],
    ),
    Case("Neg", sn.negative, np.negative, normal),
    Case("Abs", sn.abs, np.abs, clear_of_kinks),
    Case("Sign", sn.sign, np.sign, clear_of_kinks),
    Case("Square", sn.square, lambda x: x * x, normal),
    Case("Sqrt", sn.sqrt, lambda x: x**0.5, positive),
    Case("Rsqrt", sn.rsqrt, lambda x: x**-0.5, positive),
    Case("Reciprocal", sn.reciprocal, lambda x: 1 / x, lambda d, n, c: [d.nonzero(n, c)]),
    Case("Exp", sn.exp, np.exp, normal),
    Case("Log", sn.log, np.log, positive),
    Case("Log1p", sn.log1p, lambda x: np.log(1 + x), lambda d, n, c: [d.positive(n, 9)]),
    Case("Expm1", sn.expm1, lambda x: np.exp(x) - 1, lambda d, n, c: [d.normal(n, 9)]),
    Case("Floor", sn.floor, np.floor, lambda d, n, c: [d.distinct(n, 9)]),
    Case("Ceil", sn.ceil, np.ceil, lambda d, n, c: [d.distinct(n, 9)]),
    Case("Round", sn.round, lambda x: np.floor(x + 0.5), lambda d, n, c: [d.distinct(n, 9)]),
    Case(
        "Round/halves",
        sn.round,
        lambda x: np.array([-2.0, 0, 0, 2, 2]),
        lambda d, n, c: [d.exactly([-1.5, -0.5, 0.5, 1.5, 2.5])],
        order=0,
    ),
    Case("Relu ReluGrad", sn.nn.relu, lambda x: x * (x > 0), clear_of_kinks),
    Case("Relu6 Relu6Grad", sn.nn.relu6, lambda x: np.minimum(x * (x > 0), 6), clear_of_kinks),
    Case(
        "LeakyRelu LeakyReluGrad",
        lambda x: sn.nn.leaky_relu(x, 0.25),
        lambda x: np.maximum(x, x / 4),
        clear_of_kinks,
    ),
    Case(
        "LeakyRelu/negative slope",
        lambda x: sn.nn.leaky_relu(x, -2),
        lambda x: np.maximum(x, -2 * x),
        lambda d, n, c: [d.distinct(n, 9)],
    ),
    Case("Elu EluGrad", sn.nn.elu, lambda x: np.where(x < 0, np.exp(x) - 1, x), clear_of_kinks),
    Case("Sigmoid SigmoidGrad", sn.sigmoid, oracles.sigmoid, clear_of_kinks),
    Case("Tanh TanhGrad", sn.tanh, np.tanh, normal),
    Case("Softplus", sn.nn.softplus, lambda x: np.logaddexp(0, x), clear_of_kinks),
    Case("Elu/scaled", sn.nn.selu, selu, lambda d, n, c: [d.distinct(n, 9)]),
    Case(
        "_Swish _SwishGrad",
        sn.nn.swish,
        lambda x: x / (1 + np.exp(-x)),
        lambda d, n, c: [d.distinct(n, 9)],
    ),
    Case(
        "Abs/softsign",
        sn.nn.softsign,
        lambda x: x / (1 + abs(x)),
        lambda d, n, c: [d.distinct(n, 9)],
    ),
    Case("Equal", sn.equal, operator.eq, with_ties),
    Case("NotEqual", sn.not_equal, operator.ne, with_ties),
    Case("Less", sn.less, operator.lt, with_ties),
    Case("LessEqual", sn.less_equal, operator.le, with_ties),
    Case("Greater", sn.greater, operator.gt, with_ties),
    Case("GreaterEqual", sn.greater_equal, operator.ge, with_ties),
    Case("Equal/booleans", sn.equal, operator.eq, flags),
    Case("LogicalAnd", sn.logical_and, operator.and_, flags),
    Case("LogicalOr", sn.logical_or, operator.or_, flags),
    Case("LogicalNot", lambda x, y: sn.logical_not(x), lambda x, y: ~x, flags),
    Case("IsNan", sn.is_nan, lambda x: x != x, special, order=0),
    Case("NotEqual/xor", operator.xor, operator.xor, flags),
    Case("IsInf", sn.is_inf, lambda x: abs(x) == np.inf, special, order=0),
    Case("IsFinite", sn.is_finite, lambda x: abs(x) < np.inf, special, order=0),
    Case("SelectV2", sn.where_v2, np.where, lambda d, n, c: [d.booleans(n, c), *two(d, n, c)]),
    Case(
        "SelectV2/crossed",
        sn.where_v2,
        np.where,
        lambda d, n, c: [d.booleans(4), *crossed(d, n, c)],
    ),
    Case(
        "SelectV2/fixed",
        lambda x, y: sn.where_v2(False, x, y[:1]),
        lambda x, y: 0 * x + y[:1],
        small,
    ),
    Case("Select", sn.where, np.where, lambda d, n, c: [d.booleans(n, 4), *small(d, n, c)]),
    Case(
        "Select/rows",
        sn.where,
        lambda rows, x, y: np.where(rows[:, None], x, y),
        lambda d, n, c: [d.booleans(n), d.normal(n, 3), d.normal(n, 3)],
    ),
    Case("Where", sn.where, np.argwhere, lambda d, n, c: [d.booleans(n, 4)], infers_sizes=False),
    Case("Cast/to float32", lambda x: sn.cast(x, "float32"), np.copy, normal, order=1),
    Case("Cast/to float64", lambda x: sn.cast(x, "float64"), np.copy, normal),
    Case(
        "Cast/to others",
        lambda x: [sn.cast(x, "int32"), sn.cast(x, "int64"), sn.cast(sn.floor(x), "bool")],
        lambda x: [np.trunc(x).astype(int), np.trunc(x).astype(int), np.floor(x) != 0],
        lambda d, n, c: [d.distinct(n, 19)],
    ),
    Case(
        "Cast/from others",
        lambda *xs: [sn.cast(x, "float32") for x in xs],
        lambda *xs: [x + 0.0 for x in xs],
        lambda d, n, c: [
            d.booleans(n, 19),
            d.integers(0, 256, n, 19, dtype=np.uint8),
            d.integers(-999, 999, n, 19),
            d.integers(-999, 999, n, 19, dtype=np.int64),
        ],
    ),
    Case("CheckNumerics", lambda x: sn.check_numerics(x, "x"), np.copy, normal),
]
