"""Rows for running sums, norms, counts and ranks."""

import numpy as np

import slimnet as sn
from tests.ops.table import Case


def block(d, n, c):
    return [d.distinct(n, 4, 3)]


def with_zeros(d, n, c):
    return [d.integers(-1, 2, n, 7)]


def running_sum(label, exclusive, reverse):
    terms = np.triu(np.ones((4, 4)), int(exclusive))
    return Case(
        f"Cumsum/{label}",
        lambda x: sn.cumsum(x, -2, exclusive, reverse),
        lambda x: np.einsum("nic,ij->njc", x, terms.T if reverse else terms),
        block,
    )


def norm(order, axis):
    return Case(
        f"Abs/{order} norm",
        lambda x: sn.norm(x, order, axis),
        lambda x: np.linalg.norm(x, order, axis),
        lambda d, n, c: [d.normal(n, 4, 3)],
    )


CASES = [
    running_sum("plain", False, False),
    running_sum("exclusive", True, False),
    running_sum("exclusive and reverse", True, True),
    Case("Cumsum/integers", sn.cumsum, lambda x: x.cumsum(0), with_zeros),
    Case(
        "Log/logsumexp",
        lambda x: sn.reduce_logsumexp(x, 1),
        lambda x: np.logaddexp.reduce(x, 1),
        block,
    ),
    norm(1, -1),
    norm(2, 1),
    norm(np.inf, 1),
    norm("fro", (1, 2)),
    Case(
        "Sum/count_nonzero",
        lambda x: sn.count_nonzero(x, 1),
        lambda x: np.count_nonzero(x, 1),
        with_zeros,
    ),
    Case("Mean/zero_fraction", sn.nn.zero_fraction, lambda x: np.mean(x == 0), with_zeros),
    Case(
        "OneHot/in_top_k",
        lambda scores, targets: sn.nn.in_top_k(scores, targets, 2),
        lambda scores, targets: (np.argsort(-scores)[:, :2] == targets[:, None]).any(1),
        lambda d, n, c: [d.distinct(4 * n, 4), d.integers(-1, 5, 4 * n)],
    ),
]
