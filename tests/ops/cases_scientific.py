"""Rows for trigonometry, the error function, stacks of matrices, einsum and the collectives."""

import math

import numpy as np

import slimnet as sn
from slimnet._ops.collectives import FromFirstRank, SumOverRanks
from slimnet._ops.weighted_sum import WeightedSum
from tests.ops.table import Case


def normal(d, n, c):
    return [d.normal(n, c)]


def fraction(d, n, c):
    return [d.exactly(1.6 * d.fraction(n, c) - 0.8)]


def stacks(label, shapes, turn_a=False, turn_b=False):
    return Case(
        f"BatchMatMulV2/{label}",
        lambda a, b: sn.matmul(a, b, turn_a, turn_b),
        lambda a, b: (a.mT if turn_a else a) @ (b.mT if turn_b else b),
        lambda d, n, c: [d.normal(*shape) for shape in shapes(n, c)],
        needs="rank",
    )


def einsum(equation, shapes):
    return Case(
        f"Identity/einsum {equation}",
        lambda *tensors: sn.einsum(equation, *tensors),
        lambda *arrays: np.einsum(equation, *arrays),
        lambda d, n, c: [d.normal(*shape) for shape in shapes(n)],
        needs="rank",
    )


CASES = [
    Case("Tan", sn.tan, np.tan, fraction),
    Case("Asin", sn.asin, np.arcsin, fraction),
    Case("Acos", sn.acos, np.arccos, fraction),
    Case("Atan", sn.atan, np.arctan, normal),
    Case("Sinh", sn.sinh, np.sinh, normal),
    Case("Cosh", sn.cosh, np.cosh, normal),
    Case("Asinh", sn.asinh, np.arcsinh, normal),
    Case("Acosh", sn.acosh, np.arccosh, lambda d, n, c: [d.exactly(1 + d.positive(n, c))]),
    Case("Atanh", sn.atanh, np.arctanh, fraction),
    Case("Atan2", sn.atan2, np.arctan2, lambda d, n, c: [d.nonzero(n, c), d.nonzero(c)]),
    Case("Erf", sn.erf, np.vectorize(math.erf, otypes="d"), normal),
    Case("Erfc", sn.erfc, np.vectorize(math.erfc, otypes="d"), normal),
    stacks("plain", lambda n, c: [(n, 2, 3), (n, 3, c)]),
    stacks("turned", lambda n, c: [(n, 3, 2), (n, 4, 3)], True, True),
    stacks("crossed", lambda n, c: [(n, 1, 3, 2), (2, 3, 4)], turn_a=True),
    stacks("one matrix", lambda n, c: [(n, 2, 3), (3, 4)]),
    stacks("one turned matrix", lambda n, c: [(n, 2, 3), (4, 3)], turn_b=True),
    einsum("bij,bkj->bik", lambda n: [(n, 2, 3), (n, 4, 3)]),
    einsum("...ii,i->...", lambda n: [(n, 4, 4), (4,)]),
    Case(
        "WeightedSum",
        WeightedSum.apply,
        lambda x, weights: np.sum(x * weights),
        lambda d, n, c: [d.normal(n, c), d.normal(n, 1)],
    ),
    Case(
        "WeightedSum/three axes",
        WeightedSum.apply,
        lambda x, weights: np.sum(x * weights),
        lambda d, n, c: [d.normal(n, 2, 4), d.normal(n, 1, 4)],
    ),
    Case("SumOverRanks", SumOverRanks.apply, np.copy, normal),
    Case("FromFirstRank", FromFirstRank.apply, np.copy, normal, order=0),
]
