"""``slimnet train`` and ``slimnet shrink``."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.choosing import chosen_kind, fit_options
from slimnet._cli.describing import facts_of, schema_lines
from slimnet._cli.files import (
    Data,
    check_output,
    holds_arrays,
    inputs_for,
    open_data,
    open_model,
    shaped_inputs,
)
from slimnet._cli.labels import folded
from slimnet._cli.networks import new_model
from slimnet._cli.outcome import Outcome, counted, listed
from slimnet._data.schema import Columns, Schema
from slimnet._model.budget import Budget
from slimnet._model.files import exchange
from slimnet._model.model import Model
from slimnet._model.stock_networks import mlp_rate

_HELD_OUT_SHARE, _LEAST_TO_HOLD_OUT_FROM = 0.1, 100
# Holding examples out copies the others, which a memory-mapped array may be too large for.
_MOST_BYTES_TO_COPY = 1 << 30


class _Examples(NamedTuple):
    x: Array
    y: Array | None
    validation: tuple[Array, Array] | None


def _target_columns(schema: Schema | None, args: Namespace) -> Columns:
    """Return the model's targets, under the names that --target gives them in this data."""
    if schema is None:
        return dict.fromkeys(args.target)
    known = schema.targets
    if not args.target or holds_arrays(args.data):
        return known
    if len(args.target) != len(known):
        raise ValueError(f"the model's targets are {listed(known)}, so --target names as many")
    if set(map(folded, args.target)) == set(map(folded, known)):
        return known
    return dict(zip(args.target, known.values(), strict=True))


def _held_out_rows(n_examples: int, share: float, classes: Array | None) -> Array:
    """Choose by the data alone, so that `shrink` measures on rows that `train` has not seen."""
    order = np.random.default_rng(0).permutation(n_examples)
    is_held = np.zeros(n_examples, bool)
    is_held[order[: min(math.ceil(share * n_examples), n_examples - 1)]] = True
    for column in () if classes is None else classes.T:
        # Every class keeps an example to learn from.
        is_held[np.unique(column, return_index=True)[1]] = False
    return is_held


def _examples(
    data: Data, x: Array, schema: Schema | None, dtype: Any, args: Namespace,
    inputs_of: Callable[[Data], Array],
) -> _Examples:  # fmt: skip
    """Read the targets, and set aside the examples to measure on."""
    named, source = _target_columns(schema, args), args.validation
    y = data.targets(named, dtype)
    other: Data | None = data.test if source is None else None
    if isinstance(source, str):
        other = open_data(source, args, named, schema)
    if other is not None:
        return _Examples(x, y, (inputs_of(other), other.targets(named, dtype)))
    if source is None:
        is_affordable = len(x) >= _LEAST_TO_HOLD_OUT_FROM and x.nbytes <= _MOST_BYTES_TO_COPY
        source = _HELD_OUT_SHARE if is_affordable else 0
    is_held = _held_out_rows(len(x), source, y if schema and schema.classes else None)
    if not is_held.any():
        return _Examples(x, y, None)
    return _Examples(x[~is_held], y[~is_held], (x[is_held], y[is_held]))


def _options(
    args: Namespace, model: Model, examples: _Examples, is_new_mlp: bool = False
) -> dict[str, Any]:
    if args.patience and examples.validation is None:
        raise ValueError("--patience watches examples that are held out, so give --validation")
    options = fit_options(args, model, examples.x)
    if is_new_mlp and not args.learning_rate:
        options["learning_rate"] = mlp_rate(
            options["epochs"], len(examples.x), options["batch_size"]
        )
    # With no penalty a noisy table is soon learned by heart, so the best epoch's weights are kept.
    keeps_best = examples.x.ndim <= 2 and examples.validation and not is_new_mlp
    patience = args.patience or (options["epochs"] if keeps_best else None)
    return options | {"validation_data": examples.validation, "patience": patience}


def _figures(model: Model, x: Array, y: Array) -> tuple[dict[str, Any], str]:
    """Measure a model: a classifier by its accuracy, a regression in the units of each target."""
    state = model._state
    figures: dict[str, Any] = dict(model.evaluate(x, y))
    if "accuracy" in figures:
        return figures, f"accuracy {figures['accuracy']:.2%}"
    if not state.output.presumed_loss.is_regression or state.schema is None:
        return figures, f"loss {figures['loss']:.4g}"
    targets = y.reshape(len(y), -1).astype(float)
    errors = np.sqrt(np.mean(np.square(model.predict(x).reshape(targets.shape) - targets), 0))
    figures["rmse"] = dict(zip(state.schema.targets, errors.tolist(), strict=True))
    parts = zip(state.schema.targets, errors, targets.std(0), strict=True)
    each = (f"{error:.4g} in {name!r} (whose spread is {std:.4g})" for name, error, std in parts)
    return figures, f"RMS error {', '.join(each)}"


def _saved(
    model: Model, args: Namespace, examples: _Examples, history: Any, *lines: str
) -> Outcome:
    model.save(args.output)
    n_epochs, n_held = len(history["loss"]), len((examples.validation or [()])[0])
    fields = {"output": args.output, **facts_of(model), "history": history, "validation": None}
    fields |= {"examples": len(examples.x), "held_out": n_held, "epochs": n_epochs}
    lines += (
        f"Trained for {counted(n_epochs, 'epoch')} on {counted(len(examples.x), 'example')}.",
    )
    if examples.validation:
        fields["validation"], figures = _figures(model, *examples.validation)
        lines += (f"On {counted(n_held, 'example')} held out: {figures}.",)
        if (loss := fields["validation"]["loss"]) < history["val_loss"][-1]:
            best = np.abs(np.subtract(history["val_loss"], loss)).argmin() + 1
            lines += (f"The weights are those of epoch {best}, which did best on them.",)
    return Outcome("\n".join([*lines, f"Saved {args.output}."]), fields)


def train(args: Namespace) -> Outcome:
    """Learn a new model from data."""
    check_output(args, [".slimnet"])
    data = open_data(args.data, args, dict.fromkeys(args.target), None)
    task = args.task or data.task()
    schema, dtype = data.schema(task), args.dtype or "float32"
    for name, labels in schema.targets.items() if schema else ():
        if labels is not None and len(labels) < 2:
            raise ValueError(
                f"{args.data}: {name!r} is always {labels[0]!r}, so there is nothing to learn"
            )
    x = data.inputs(schema, dtype)
    inputs_of = partial(shaped_inputs, schema=schema, shape=x.shape[1:], dtype=dtype)
    examples = _examples(data, x, schema, dtype, args, inputs_of)
    assert examples.y is not None
    build = partial(new_model, args=args, schema=schema, task=task)
    kind = args.network or chosen_kind(args, examples.x, examples.y, task, build)
    model = build(kind, x=examples.x, y=examples.y)
    untrained = model._state
    try:
        history = model.fit(
            examples.x, examples.y, **_options(args, model, examples, kind == "mlp")
        )
    except KeyboardInterrupt:
        if model._state is untrained:
            raise
        # Half a run must not replace a finished model.
        spare = Path(args.output).with_suffix(".interrupted.slimnet")
        model.save(spare)
        raise KeyboardInterrupt(f"after {model._state.n_steps:,} steps; saved {spare}") from None
    lines = [*schema_lines(model), f"network: {kind}", "", model.summary(), ""]
    text, fields = _saved(model, args, examples, history, *lines)
    return Outcome(text, fields | {"network": kind})


def shrink(args: Namespace) -> Outcome:
    """Cut a model to a budget, while training it on data."""
    if not (args.flops or args.params or args.latency):
        raise ValueError("give a budget, such as --flops 0.25, --params 5000 or --latency 0.5")
    check_output(args, [".slimnet"])
    model = open_model(args)
    state = model._state
    if args.imitate and args.validation:
        raise ValueError("--imitate reads no targets, so leave --validation out")
    schema, inputs_of = state.schema, partial(inputs_for, state)
    data = open_data(args.data, args, {} if args.imitate else _target_columns(schema, args), schema)
    examples = _Examples(inputs_of(data), None, None)
    if not args.imitate:
        examples = _examples(data, examples.x, schema, state.dtype, args, inputs_of)
    if exchange.is_foreign(args.model):
        # Such a file holds no loss, and a target for each output may be an amount or a class.
        is_open = examples.y is not None and examples.y[0].size == math.prod(state.output.shape)
        task = args.task or (data.task() if is_open else None)
        if task == "regress":
            model = open_model(args, "mse")
        elif task and state.output.presumed_loss.squashing == "Sigmoid":
            model = open_model(args, "binary_cross_entropy")
    elif args.task:
        raise ValueError(f"--task is for another runtime's file; {args.model} has its own loss")
    small = model.shrink(
        examples.x, examples.y, Budget(args.flops, args.params, args.latency), keep=args.keep,
        round_to=args.round_to, method=args.method, **_options(args, model, examples),
    )  # fmt: skip
    assert small.report is not None
    return _saved(small, args, examples, small.report.history, str(small.report), "")
