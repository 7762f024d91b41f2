"""What `train` chooses when it is not told: the length of a run, and the kind of network."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.outcome import note
from slimnet._data.moments import varies
from slimnet._model.fitting.options import DEFAULT_BATCH_SIZE
from slimnet._model.model import Model
from slimnet._model.penalty import sampled_rows
from slimnet._model.stock_networks import epochs_for

# The least steps of a run, then its usual steps and their most epochs. A table's steps are cheap.
_FOR_TABLES, _FOR_OTHERS = (1_000, 30_000, 100), (500, 2_000, 30)
_LEAST_EPOCHS = 3
_LEAST_BATCH_SIZE, _LEAST_BATCHES = 16, 16

_LEAST_SIDE = 8
# An LSTM is slow on longer series, and does not learn to remember so far.
_MOST_RECURRENT_STEPS = 200
_TRIAL_STEPS, _N_FOLDS, _LEAST_TO_TRY, _MOST_TO_TRY, _ENOUGH_HELD_OUT = 300, 3, 12, 3000, 500
_STANDARD_ERRORS = 2


def fit_options(args: Namespace, x: Array) -> dict[str, Any]:
    """Return arguments for `fit` or `shrink`. Few examples need as many steps as many do."""
    least, usual, most_epochs = _FOR_TABLES if x.ndim <= 2 else _FOR_OTHERS
    fitting = min(max(len(x) // _LEAST_BATCHES, _LEAST_BATCH_SIZE), DEFAULT_BATCH_SIZE)
    batch_size = args.batch_size or fitting
    epochs = min(usual // math.ceil(len(x) / batch_size), most_epochs)
    return {
        "epochs": args.epochs or max(epochs, _LEAST_EPOCHS, epochs_for(least, len(x), batch_size)),
        "batch_size": batch_size,
        "learning_rate": args.learning_rate,
    }


def _candidates(x: Array, y: Array) -> list[str]:
    """Return the stock networks that may suit these examples, the likeliest first."""
    if x.ndim != 3 or y.ndim > 2:
        return ["cnn" if x.ndim == 4 else "mlp"]
    _, n_steps, n_features = x.shape
    may_be_image = min(n_steps, n_features) >= _LEAST_SIDE
    if may_be_image and x.dtype.itemsize == 1:
        return ["cnn"]
    kinds = ["cnn1d", "mlp", *["lstm"] * (n_steps <= _MOST_RECURRENT_STEPS)]
    if may_be_image and n_steps == n_features:
        return ["cnn", *kinds]
    return kinds + ["cnn"] * (n_features >= _LEAST_SIDE)


def _is_clear(gains: Array) -> bool:
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / math.sqrt(len(gains)))


def chosen_kind(args: Namespace, x: Array, y: Array, task: str, build: Callable[..., Model]) -> str:
    """Return the likeliest network, unless another is clearly better on held-out examples.

    A shape does not say whether a series' answer lies in a pattern anywhere, in certain steps or in
    their order. But on a few dozen examples, the one that merely scores best is often not the best.
    """
    first, *others = _candidates(x, y)
    if not others or len(x) < _LEAST_TO_TRY:
        return first
    note(f"trying {', '.join([first, *others])} on held-out examples; --network skips this")
    y, rng = y.reshape(len(y), -1), np.random.default_rng(args.seed)
    rows = sampled_rows(y, task == "classify", _MOST_TO_TRY, rng)
    x, y, folds = x[rows], y[rows], np.arange(len(rows)) % _N_FOLDS
    n_folds = min(_N_FOLDS, math.ceil(_ENOUGH_HELD_OUT * _N_FOLDS / len(x)))

    def errors_in(kind: str, is_held: Array) -> Array:
        x_seen, y_seen = x[~is_held], y[~is_held]
        model = build(kind, x=x_seen, y=y_seen)
        options = fit_options(args, x_seen)
        most = epochs_for(_TRIAL_STEPS, len(x_seen), options["batch_size"])
        options["epochs"] = min(options["epochs"], most)
        model.fit(x_seen, y_seen, **options, verbose=0)
        outputs = model.predict(x[is_held]).reshape(*y[is_held].shape, -1)
        if task == "classify":
            return np.mean(outputs.argmax(2) != y[is_held], 1)  # type: ignore[no-any-return]
        spreads = np.where(varies(y), y.std(0), np.inf)
        return np.mean(np.abs(outputs[..., 0] - y[is_held]) / spreads, 1)  # type: ignore[no-any-return]

    def errors_of(kind: str) -> Array:
        return np.concatenate([errors_in(kind, folds == fold) for fold in range(n_folds)])

    errors = errors_of(first)
    # If even a network with no errors would not be clearly better, none need be tried.
    gains = {kind: errors - errors_of(kind) for kind in (others if _is_clear(errors) else ())}
    better = (kind for kind in gains if _is_clear(gains[kind]))
    return max(better, key=lambda kind: gains[kind].mean(), default=first)
