"""Rows for the ops that read, sum and change some rows of a table."""

import numpy as np

import slimnet as sn
from slimnet._ops import updates
from slimnet._ops.indexed_rows import SumByIndex
from tests.ops import cases_state, cases_updates
from tests.ops.table import Case

N_ROWS = 7


def ids(d, n, dtype=np.int32):
    return d.integers(0, N_ROWS, 2 * n, dtype=dtype)


def dense(values, indices, n_rows=N_ROWS):
    return np.eye(n_rows)[indices].T @ values


def sums_by_index(values, indices):
    distinct, length = np.unique(indices[indices < N_ROWS]), min(len(indices), N_ROWS)
    padded = np.concatenate([distinct, np.full(length - len(distinct), N_ROWS)])
    return dense(values, indices, N_ROWS + 1)[padded] * (padded < N_ROWS)[:, None], padded


def on_rows(kind, rule, n_scalars, label="", moves_all=False, **attrs):
    """Return the row of an update, given its dense `rule`, which takes the gradient last."""
    n_tables = kind.writes

    def build(*tensors):
        *others, values, indices = tensors
        others.insert(kind.grad, sn.IndexedSlices(values, indices, others[0].shape))
        return kind.write(*others, **attrs).op

    def oracle(*arrays):
        *others, values, indices = arrays
        is_moved = np.isin(np.arange(N_ROWS), indices)[:, None] | moves_all
        new = rule(*others, dense(values, indices))
        return [np.where(is_moved, *pair) for pair in zip(new, others, strict=False)]

    def inputs(d, n, c):
        # Slots that hold squares are positive, and greater than the squares of the means.
        tables = [d.fraction(N_ROWS, c) + (at >= n_tables - 2) for at in range(n_tables)]
        return [*tables, *d.fraction(n_scalars), d.normal(2 * n, c), ids(d, n)]

    name = f"{kind.type}ToRows SumByIndex{label}"
    return Case(name, build, oracle, inputs, variables=n_tables, order=0)


def nesterov(value, velocity, rate, momentum, grad):
    velocity = momentum * velocity + grad
    return [value - rate * (grad + momentum * velocity), velocity]


def scattered(table, indices, rows):
    table = table.copy()
    for index, row in zip(indices, rows, strict=True):
        table[index] = row
    return [table, table]


def scatter_inputs(d, n, c):
    return [d.normal(N_ROWS, c), ids(d, n, np.int64), d.normal(2 * n, c)]


CASES = [
    Case(
        "SumByIndex/padded",
        lambda values, indices: SumByIndex.create(values, indices, N_ROWS, is_padded=True).outputs,
        sums_by_index,
        lambda d, n, c: [d.normal(3 * n, c), d.integers(2, N_ROWS + 1, 3 * n)],
    ),
    Case(
        "GatherGrad/rows",
        lambda values, indices: sn.IndexedSlices(values, indices, [300, 2]),
        lambda values, indices: dense(values.reshape(-1, 2), indices.ravel(), 300),
        lambda d, n, c: [d.normal(n, 9, 2), 37 * d.integers(0, 9, n, 9, dtype=np.int64)],
    ),
    Case(
        "GatherGrad/integers",
        lambda values, indices: sn.IndexedSlices(values, indices, [N_ROWS]),
        lambda values, indices: np.array([values[indices == i].sum() for i in range(N_ROWS)]),
        lambda d, n, c: [d.integers(-(2**60), 2**60, 2 * n, dtype=np.int64), ids(d, n)],
    ),
    Case(
        "_GatherFromParts/mod",
        lambda a, b, indices: sn.nn.embedding_lookup([a, b], indices),
        lambda a, b, indices: np.concatenate([a, b])[np.array([0, 4, 1, 5, 2, 6, 3])[indices]],
        lambda d, n, c: [d.normal(4, c), d.normal(3, c), ids(d, n).reshape(n, 2)],
    ),
    Case(
        "_GatherFromParts/div, within a norm",
        lambda a, b, indices: sn.nn.embedding_lookup([a, b], indices, "div", max_norm=1.5),
        lambda a, b, indices: (lambda x: x / np.maximum(np.hypot(*x.T) / 1.5, 1)[:, None])(
            np.concatenate([a, b])[indices]
        ),
        lambda d, n, c: [d.normal(4, 2), d.normal(3, 2), ids(d, n)],
    ),
    on_rows(updates.ApplyGradientDescent, lambda x, rate, grad: [x - rate * grad], 1),
    on_rows(updates.ApplyMomentum, nesterov, 2, use_nesterov=True),
    on_rows(updates.ApplyAdagrad, cases_updates.adagrad, 1),
    on_rows(updates.ApplyRMSProp, cases_updates.rmsprop, 4),
    on_rows(updates.ApplyCenteredRMSProp, cases_updates.centered_rmsprop, 4),
    on_rows(updates.ApplyAdam, cases_state.adam, 6, moves_all=True),
    Case("ScatterUpdate", sn.scatter_update, scattered, scatter_inputs, variables=1, order=0),
    Case(
        "ApplyGradientDescentToRows/scatter_add",
        sn.scatter_add,
        lambda table, indices, rows: [table + dense(rows, indices)] * 2,
        scatter_inputs,
        variables=1,
        order=0,
    ),
]
