"""``slimnet evaluate``, and the figures that other commands give for held-out examples."""

from __future__ import annotations

import math
from argparse import Namespace
from typing import Any

import numpy as np

from slimnet._cli.ends import Ends, first_of, part_of, schema_of
from slimnet._cli.files import open_named_model
from slimnet._cli.outcome import Outcome, counted
from slimnet._model.model import Model
from slimnet._model.tables import Table


def _prefixes(model: Model, figures: dict[str, Any]) -> dict[str, str]:
    """Return what starts the keys of each output that has had targets."""
    found = {name: f"{name}/" * (len(model.outputs) > 1) for name in model.outputs}
    return {name: prefix for name, prefix in found.items() if f"{prefix}loss" in figures}


def _class_names(model: Model, recall: list[Any]) -> list[list[str]]:
    """Return a name for each class of each target. Unused logits, at a row's end, get none."""
    rows, schema = np.atleast_2d(recall), schema_of(model)
    targets: Any = schema.targets if schema else dict.fromkeys(range(len(rows)), range(len(rows.T)))
    return [
        [f"{name}={label}" if len(targets) > 1 else str(label) for label in labels]
        for name, labels in targets.items()
    ]


def _plain(value: float) -> float | None:
    return value if math.isfinite(value) else None


def figures_for(model: Model, x: Any, y: Any) -> dict[str, Any]:
    """Measure a model. What there is for each class or target goes by its name."""
    figures, schema = model.evaluate(x, y, details=True), schema_of(model)
    for name, prefix in _prefixes(model, figures).items():
        if recall := figures.get(f"{prefix}recall"):
            for key in (f"{prefix}recall", f"{prefix}support"):
                rows = zip(_class_names(model, recall), np.atleast_2d(figures[key]), strict=True)
                pairs = (pair for names, row in rows for pair in zip(names, row.tolist()))  # noqa: B905
                figures[key] = {label: _plain(value) for label, value in pairs}
        elif errors := figures.get(f"{prefix}rmse"):
            names = list(schema.targets if schema else model.columns["targets"].get(name, ()))
            names = names if len(names) == len(errors) else list(map(str, range(len(errors))))
            for key in (f"{prefix}rmse", f"{prefix}constant_rmse"):
                figures[key] = dict(zip(names, map(_plain, figures[key]), strict=True))
    return {key: _plain(x) if isinstance(x, float) else x for key, x in figures.items()}


def _shown(value: float | None, form: str = ".4g") -> str:
    return "-" if value is None else format(value, form)


def in_short(model: Model, figures: dict[str, Any]) -> str:
    """Give a classifier's accuracy, or a regression's error in the units of each target."""

    def score(prefix: str) -> str:
        if f"{prefix}accuracy" in figures:
            return f"accuracy {figures[f'{prefix}accuracy']:.2%}"
        if "rmse" not in figures or not model.schema:
            return f"loss {_shown(figures[f'{prefix}loss'])}"
        return "RMS error " + ", ".join(
            f"{_shown(error)} in {name!r} (whose spread is {figures['constant_rmse'][name]:.4g})"
            for name, error in figures["rmse"].items()
        )

    prefixes = _prefixes(model, figures).items()
    return "; ".join(f"{name}: " * bool(prefix) + score(prefix) for name, prefix in prefixes)


def _tables(figures: dict[str, Any], title: str) -> list[Table]:
    """Tabulate one output's figures."""
    rows = [["loss", _shown(figures["loss"]), _shown(figures["constant_loss"])]]
    if "accuracy" in figures:
        rows.append(["accuracy", *(f"{figures[x + 'accuracy']:.2%}" for x in ("", "constant_"))])
    if "r2" in figures:
        rows.append(["R²", _shown(figures["r2"], ".4f"), "0"])
        rows += [
            [f"RMS error of {name}", _shown(error), _shown(figures["constant_rmse"][name])]
            for name, error in figures["rmse"].items()
        ]
    tables = [Table([title, "model", "constant guess"], [rows])]
    if "recall" in figures:
        rows = [
            [repr(name)[1:-1], f"{figures['support'][name]:,}", _shown(recall, ".2%")]
            for name, recall in figures["recall"].items()
        ]
        tables.append(Table(["class", "count", "recall"], [rows]))
    return tables


def evaluate(args: Namespace) -> Outcome:
    """Score a model on examples with targets, beside a guess that knows only those targets."""
    model = open_named_model(args)
    ends = Ends(model, args, has_targets=True)
    data = part_of(ends.open(args.data), args, "evaluating")
    x = ends.inputs(data)
    figures, tables = figures_for(model, x, ends.targets(data)), []
    for name, prefix in _prefixes(model, figures).items():
        own = {key[len(prefix) :]: x for key, x in figures.items() if key.startswith(prefix)}
        tables += _tables(own, name * bool(prefix))
    heading = f"On {counted(len(first_of(x)), 'example')} of {data.path}:"
    text = "\n\n".join([heading, *(table.text() for table in tables)])
    return Outcome(text, {"examples": len(first_of(x)), **figures})
