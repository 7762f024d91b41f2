"""Chooses the penalty on an MLP's weights, by trying several on held-out rows.

No one penalty serves: noise wants a few hundred times more than a smooth function bears. Narrow
copies of the network, one for each penalty and fold, train side by side in one graph, because
building and planning a graph takes longer than these few steps.

What is tried is a *strength*: the penalty's factor times the number of targets in the data. That is
the precision of a prior on the weights, so it carries over from a sample of the rows to them all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.moments import as_columns, varies
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Tensor
from slimnet._model.stock_networks import Activation
from slimnet._ops.activations import relu, softplus
from slimnet._ops.matmul import matmul
from slimnet._ops.reductions import reduce_sum
from slimnet._ops.shaping import reshape
from slimnet._ops.softmax import log_softmax
from slimnet._ops.sources import placeholder
from slimnet._ops.unary import square
from slimnet._runtime.session import Session
from slimnet._training.optimizers import AdamOptimizer
from slimnet._variables.variable import Variable, global_variables_initializer

_STRENGTHS = np.geomspace(0.1, 30, 5)
_MOST_ROWS, _N_FOLDS = 1200, 4
_MOST_ELEMENTS_TO_FILL = 1 << 22
# The share of the rows from which on a sparse feature has its full size.
_COMMON = 0.03
_WIDTH, _N_STEPS, _BATCH_SIZE = 32, 200, 64
_PEAK_RATE, _FULL_RATE_INPUTS, _WARM_UP = 0.06, 64, 0.1
# Among fewer distinct rows, such as a truth table's, the others say nothing of one held out.
_LEAST_ROWS, _UNTRIED_ALPHA, _UNTRIED_STRENGTH = 20, 0.005, 10


def sampled_rows(y: Array, has_classes: bool, most: int, rng: np.random.Generator) -> Array:
    """Return some rows in the order of their targets, so that dealing them out gives like folds."""
    rows = rng.permutation(len(y))
    if has_classes:
        # The classes take turns, so a rare one keeps all its examples.
        rows = rows[np.argsort(y[rows, 0], kind="stable")]
        turns = np.arange(len(y)) - np.searchsorted(y[rows, 0], y[rows, 0])
        rows = rows[np.argsort(turns + rng.random(len(y)))]
    rows = rows[:most]
    return rows[np.lexsort(y[rows].T)]


def _standardized(examples: Array) -> Array:
    """Shift and scale each index of the last axis, as `Model` does."""
    columns = as_columns(examples)
    centred = np.where(varies(columns), columns - columns.mean(0, float), 0)
    # The square of a value may overflow, or vanish.
    centred /= np.maximum(np.abs(centred).max(0), np.finfo(float).tiny)
    return (centred / np.maximum(centred.std(0), np.finfo(float).tiny)).reshape(examples.shape)  # type: ignore[no-any-return]


def sparse_factors(sparse: Any) -> Array:
    """Return what brings the entries in each column of a sparse matrix to a size of about 1.

    Over its spread, a word that occurs once would count for far more than a common one. Here it
    counts for less, since there is less to learn its weight from.
    """
    totals, counts = (np.ravel(each.sum(0)).astype(float) for each in (abs(sparse), sparse != 0))
    sizes = np.sqrt(np.minimum(counts / np.clip(counts.max(), 1, _COMMON * sparse.shape[0]), 1))
    factors: Array = np.divide(sizes * counts, totals, out=np.zeros_like(totals), where=totals > 0)
    return factors


def _dense(rows: Any, standardize: bool) -> Array:
    """Return rows as an array. Of wide sparse ones, that is their coordinates in what they span."""
    if not hasattr(rows, "toarray"):
        dense = np.asarray(rows)
        return (_standardized(dense) if standardize else dense).reshape(len(dense), -1)
    rows = rows.astype(float).multiply(sparse_factors(rows) if standardize else 1)
    if math.prod(rows.shape) <= _MOST_ELEMENTS_TO_FILL:
        filled: Array = rows.toarray()
        return filled - filled.mean(0) if standardize else filled
    products = (rows @ rows.T).toarray()
    if standardize:
        products -= products.mean(0) + products.mean(1)[:, None] - products.mean()
    values, vectors = np.linalg.eigh(products)
    root: Array = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return root


def _copies(
    x: Tensor, sizes: Sequence[int], activation: Activation, n_copies: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return each copy's outputs, and the sum of its squared weights. All start alike."""
    y, squares = x[None], []
    for index, (n_inputs, width) in enumerate(pairwise(sizes), start=2):
        reach = math.sqrt(6 / (n_inputs + width))
        start = np.tile(rng.uniform(-reach, reach, (1 + n_inputs, width)), (n_copies, 1, 1))
        biases, weights = map(Variable, np.split(start.astype(np.float32), [1], axis=1))
        y = matmul(y, weights) + biases
        y = activation(y) if activation and index < len(sizes) else y
        squares.append(reduce_sum(square(weights), [1, 2]))
    return y, sum(squares[1:], squares[0])


def _summed_loss(loss: str, n_classes: int, targets: Tensor, outputs: Tensor) -> Tensor:
    """Return the loss of each copy on each row. Classes are one-hot."""
    if loss == "mse":
        return reduce_sum(square(outputs - targets), 2)
    if loss == "binary_cross_entropy":
        return reduce_sum(softplus(outputs) - outputs * targets, 2)
    n_copies, _, n_outputs = outputs.sizes or ()
    logs = reshape(log_softmax(reshape(outputs, [-1, n_classes])), [n_copies, -1, n_outputs])
    return -reduce_sum(logs * targets, 2)


def _trained_copies(
    x: Array, targets: Array, shares: Array, factors: Array, network: Callable[..., Any],
    loss: Callable[[Tensor, Tensor], Tensor], rng: np.random.Generator,
) -> Any:  # fmt: skip
    """Return each copy's loss and outputs for each row. It has its `shares` of the rows' losses."""
    batch_size = min(_BATCH_SIZE, len(x))
    n_epochs = math.ceil(_N_STEPS * batch_size / len(x))
    order = np.concatenate([rng.permutation(len(x)) for _ in range(n_epochs)])
    peak = _PEAK_RATE * min(1, _FULL_RATE_INPUTS / x.shape[1])
    rates = np.interp((np.arange(_N_STEPS) + 0.5) / _N_STEPS, [0, _WARM_UP, 1], [0, peak, 0])
    with np.errstate(over="ignore"):
        x, targets, shares = (each.astype(np.float32) for each in (x, targets, shares / batch_size))
    with Session(graph=Graph()) as session:
        fed_x, fed_y = (placeholder("float32", (None, each.shape[1])) for each in (x, targets))
        fed_shares, rate = placeholder("float32", (len(shares), None)), placeholder("float32", ())
        outputs, squares = network(fed_x)
        losses = loss(fed_y, outputs)
        penalty = reduce_sum(squares * (factors / 2).astype(np.float32))
        step = AdamOptimizer(rate, 0.9, 0.99).minimize(reduce_sum(losses * fed_shares) + penalty)
        session.run(global_variables_initializer())
        for index, now in enumerate(rates.tolist()):
            batch = order[index * batch_size :][:batch_size]
            feeds = {fed_x: x[batch], fed_y: targets[batch], fed_shares: shares[:, batch]}
            session.run(step, feeds | {rate: now})
        return session.run([losses, outputs], {fed_x: x, fed_y: targets})


def chosen_alpha(
    x: Any,
    y: Array,
    loss: str,
    widths: Sequence[int],
    seed: int,
    activation: Activation = relu,
    sample_weight: Array | None = None,
    standardize: bool = True,
) -> float:
    """Return the `alpha` for `stock_networks.mlp` that does best on rows that it has not seen.

    `y` has a column for each target, and classes are counted from 0.
    """
    rng, has_classes = np.random.default_rng(seed), loss == "cross_entropy"
    rows = sampled_rows(y, has_classes, _MOST_ROWS, rng)
    n_rows, inputs, targets = len(rows), _dense(x[rows], standardize), y[rows]
    targets = _standardized(targets) if standardize and loss == "mse" else targets
    if len({row.tobytes() for row in inputs}) < _LEAST_ROWS:
        return min(_UNTRIED_ALPHA / y.shape[1], _UNTRIED_STRENGTH / y.size)
    if inputs.shape[1] > n_rows:
        # The penalty is the same on any axes, and so many rows span only so many of them.
        # A random turn gives each of those a like spread, which Adam needs.
        turn = np.linalg.qr(rng.normal(size=(n_rows, n_rows))).Q
        inputs = np.transpose(np.linalg.qr(inputs.T, "r")) @ turn
    n_classes = int(targets.max()) + 1 if has_classes else 1
    if has_classes:
        targets = (targets[..., None] == np.arange(n_classes)).reshape(n_rows, -1)
    weights = np.ones(n_rows) if sample_weight is None else sample_weight[rows]

    # The more rows there are, the fewer folds it takes to hold out enough of them.
    n_folds = min(_N_FOLDS, math.ceil(_MOST_ROWS / n_rows))
    is_held = np.arange(n_rows) % _N_FOLDS == np.arange(n_folds).repeat(len(_STRENGTHS))[:, None]
    sizes = [inputs.shape[1], *(min(width, _WIDTH) for width in widths), targets.shape[1]]
    losses, outputs = _trained_copies(
        inputs, targets, ~is_held * weights / weights.mean(), np.tile(_STRENGTHS, n_folds) / n_rows,
        partial(_copies, sizes=sizes, activation=activation, n_copies=len(is_held), rng=rng),
        partial(_summed_loss, loss, n_classes), rng,
    )  # fmt: skip

    def held_out(by_row: Array) -> Any:
        return np.where(is_held, by_row * weights, 0).reshape(n_folds, -1, n_rows).sum((0, 2))

    errors = held_out(losses)
    if loss == "binary_cross_entropy":
        # The least loss may come of never naming a rare label, so it only breaks ties in F1.
        named = (outputs > 0).astype(float)
        f1 = held_out((named * targets).sum(2)) / held_out((named + targets).sum(2) + 1e-9)
        errors[f1 < f1.max()] = np.inf
    return float(_STRENGTHS[errors.argmin()] / y.size)
