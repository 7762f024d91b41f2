"""``slimnet train``, ``slimnet shrink`` and ``slimnet quantize``."""

from __future__ import annotations

import dataclasses
import math
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.array_data import NamedArrays
from slimnet._cli.choosing import chosen_kind, fit_options
from slimnet._cli.describing import facts_of, schema_lines
from slimnet._cli.ends import Ends, first_of, schema_of, shaped_inputs
from slimnet._cli.evaluating import figures_for, in_short
from slimnet._cli.files import Data, check_output, open_data, open_model
from slimnet._cli.image_data import ImageData
from slimnet._cli.networks import new_model
from slimnet._cli.outcome import Outcome, counted, listed
from slimnet._data.arrays import arrays_in, map_arrays
from slimnet._data.labels import codes_of
from slimnet._data.schema import Schema
from slimnet._model.budget import Budget
from slimnet._model.model import Model
from slimnet._model.stock_networks import mlp_rate

_HELD_OUT_SHARE, _LEAST_TO_HOLD_OUT_FROM = 0.1, 100
# Holding examples out copies the others, which a memory-mapped array may be too large for.
_MOST_BYTES_TO_COPY = 1 << 30
_FOR_TRAINING = "batch_size", "learning_rate", "weight_decay", "class_weight", "patience"


class _Examples(NamedTuple):
    """Each of `x` and `y` is an array, or a dict of them."""

    x: Any
    y: Any
    validation: tuple[Any, Any] | None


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
    data: Data, x: Any, y: Any, schema: Schema | None, args: Namespace,
    open_other: Callable[[str], Data], read: Callable[[Data], tuple[Any, Any]],
) -> _Examples:  # fmt: skip
    """Set aside the examples to measure on, or read them from elsewhere."""
    source, count = args.validation, len(first_of(x))
    other: Data | None = data.test if source is None else None
    if isinstance(source, str):
        other = open_other(source)
    if other is not None:
        return _Examples(x, y, read(other))
    if source is None:
        n_bytes = sum(part.nbytes for part in arrays_in(x))
        is_affordable = count >= _LEAST_TO_HOLD_OUT_FROM and n_bytes <= _MOST_BYTES_TO_COPY
        source = _HELD_OUT_SHARE if is_affordable else 0
    is_held = _held_out_rows(count, source, y if schema and schema.classes else None)
    if not is_held.any():
        return _Examples(x, y, None)
    seen, held = (partial(map_arrays, itemgetter(rows)) for rows in (~is_held, is_held))
    return _Examples(seen(x), seen(y), (held(x), held(y)))


def _class_weight(args: Namespace, model: Model) -> Any:
    """Return `fit`'s argument, which knows the classes by their numbers."""
    given, schema = args.class_weight, schema_of(model)
    if not given:
        return None
    if getattr(args, "imitate", False) or (schema and len(schema.classes) != 1):
        raise ValueError("--class-weight needs one target that holds classes")
    if "balanced" in given:
        if len(given) > 1:
            raise ValueError("--class-weight is `balanced` or names labels, but not both")
        return "balanced"
    names, weights = zip(*given, strict=True)
    if schema is None:
        return {int(name) if name.isdecimal() else name: weight for name, weight in given}
    if (codes := codes_of(names, schema.classes[0])).min() < 0:
        odd, labels = names[codes.argmin()], listed(schema.classes[0])
        raise ValueError(f"--class-weight names {odd!r}, which is none of {labels}")
    return dict(zip(codes.tolist(), weights, strict=True))


def _options(
    args: Namespace, model: Model, examples: _Examples, is_new_mlp: bool = False
) -> dict[str, Any]:
    if args.patience and examples.validation is None:
        raise ValueError("--patience watches examples that are held out, so give --validation")
    x = max(arrays_in(examples.x), key=lambda part: part.ndim)
    options = fit_options(args, x)
    options |= {"weight_decay": args.weight_decay, "class_weight": _class_weight(args, model)}
    if is_new_mlp and not args.learning_rate:
        options["learning_rate"] = mlp_rate(options["epochs"], len(x), options["batch_size"])
    # With no penalty a noisy table is soon learned by heart, so the best epoch's weights are kept.
    keeps_best = x.ndim <= 2 and examples.validation and not is_new_mlp
    patience = args.patience or (options["epochs"] if keeps_best else None)
    return options | {"validation_data": examples.validation, "patience": patience}


def _saved(
    model: Model, args: Namespace, examples: _Examples, history: Any, *lines: str
) -> Outcome:
    model.save(args.output)
    n_epochs, count = len(history.get("loss", ())), len(first_of(examples.x))
    n_held = len(first_of(examples.validation[0])) if examples.validation else 0
    fields = {"output": args.output, **facts_of(model), "history": history, "validation": None}
    fields |= {"examples": count, "held_out": n_held, "epochs": n_epochs}
    work = f"Trained for {counted(n_epochs, 'epoch')}" if n_epochs else "Calibrated"
    lines += (f"{work} on {counted(count, 'example')}.",)
    if examples.validation:
        fields["validation"] = figures = figures_for(model, *examples.validation)
        lines += (f"On {counted(n_held, 'example')} held out: {in_short(model, figures)}.",)
        # A quantized model trains on a simulation of its integers, whose loss is a little off.
        is_comparable = figures["loss"] is not None and not model.is_quantized
        if is_comparable and (loss := figures["loss"]) < history["val_loss"][-1]:
            best = np.abs(np.subtract(history["val_loss"], loss)).argmin() + 1
            lines += (f"The weights are those of epoch {best}, which did best on them.",)
    return Outcome("\n".join([*lines, f"Saved {args.output}."]), fields)


def train(args: Namespace) -> Outcome:
    """Learn a new model from data."""
    check_output(args, [".slimnet"])
    data = open_data(args.data, args, dict.fromkeys(args.target), {})
    assert not isinstance(data, NamedArrays)
    task = args.task or data.task()
    schema, dtype = data.schema(task), args.dtype or "float32"
    for name, labels in schema.targets.items() if schema else ():
        if labels is not None and len(labels) < 2:
            raise ValueError(
                f"{args.data}: {name!r} is always {labels[0]!r}, so there is nothing to learn"
            )
    named, columns = (schema.targets, schema.inputs) if schema else ({}, {})
    if isinstance(data, ImageData):
        x: Any = data.images(data.usual_shape(), dtype, is_known=True)
    else:
        x = data.inputs(schema, dtype)

    def read(other: Any) -> tuple[Any, Any]:
        return shaped_inputs(other, schema, x.shape[1:], dtype), other.targets(named, dtype)

    open_other = partial(open_data, args=args, targets=named, columns=columns)
    examples = _examples(data, x, data.targets(named, dtype), schema, args, open_other, read)
    build = partial(new_model, args=args, schema=schema, task=task)
    kind = args.network or chosen_kind(args, examples.x, examples.y, task, build)
    model = build(kind, x=examples.x, y=examples.y)
    untrained = model.get_weights()
    try:
        history = model.fit(
            examples.x, examples.y, **_options(args, model, examples, kind == "mlp")
        )
    except KeyboardInterrupt:
        if all(np.array_equal(model.get_weights()[x], old) for x, old in untrained.items()):
            raise
        # Half a run must not replace a finished model.
        spare = Path(args.output).with_suffix(".interrupted.slimnet")
        model.save(spare)
        raise KeyboardInterrupt(f"during training; saved {spare}") from None
    lines = [*schema_lines(model), f"network: {kind}", "", model.summary(), ""]
    text, fields = _saved(model, args, examples, history, *lines)
    return Outcome(text, fields | {"network": kind})


def _model_and_examples(args: Namespace) -> tuple[Model, _Examples]:
    check_output(args, [".slimnet"])
    model = open_model(args)
    if args.imitate and args.validation:
        raise ValueError("--imitate reads no targets, so leave --validation out")
    ends = Ends(model, args, has_targets=not args.imitate)
    data = ends.open(args.data)

    def read(part: Data) -> tuple[Any, Any]:
        return ends.inputs(part), None if args.imitate else ends.targets(part)

    examples = _Examples(*read(data), None)
    if not args.imitate:
        examples = _examples(data, examples.x, examples.y, ends.schema, args, ends.open, read)
    return model, examples


def _reported(model: Model, args: Namespace, examples: _Examples) -> Outcome:
    assert model.report is not None
    text, fields = _saved(model, args, examples, model.report.history, str(model.report), "")
    return Outcome(text, fields | {"agreement": model.report.agreement})


def shrink(args: Namespace) -> Outcome:
    """Cut a model to a budget, while training it on data."""
    limits = {field.name: getattr(args, field.name) for field in dataclasses.fields(Budget)}
    if not any(limits.values()):
        raise ValueError("give a budget, such as --flops 0.25, --params 5000 or --ram 16000")
    model, examples = _model_and_examples(args)
    small = model.shrink(
        examples.x, examples.y, Budget(**limits), keep=args.keep,
        round_to=args.round_to, method=args.method, quantize=args.quantize or None,
        **_options(args, model, examples),
    )  # fmt: skip
    return _reported(small, args, examples)


def quantize(args: Namespace) -> Outcome:
    """Calibrate a model on data, and with --epochs train it with the rounding in place."""
    for name in () if args.epochs else _FOR_TRAINING:
        if getattr(args, name):
            raise ValueError(f"--{name.replace('_', '-')} is for training, so give --epochs too")
    model, examples = _model_and_examples(args)
    options = _options(args, model, examples) if args.epochs else {}
    options["validation_data"] = examples.validation
    return _reported(model.quantize(examples.x, examples.y, **options), args, examples)
