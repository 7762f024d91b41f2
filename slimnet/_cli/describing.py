"""``slimnet info`` and ``slimnet export``, and what every command says of a model."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from slimnet._cli.files import MODEL_ENDINGS, check_output, open_model
from slimnet._cli.outcome import Outcome, listed
from slimnet._cpu import isa
from slimnet._cpu.threads import thread_count
from slimnet._cuda.driver import Gpu
from slimnet._cuda.errors import GpuUnavailableError
from slimnet._data.schema import MISSING, Schema
from slimnet._model.files import exchange
from slimnet._model.model import Model
from slimnet._model.report import rows_of


def facts_of(model: Model) -> dict[str, Any]:
    """Describe a model for ``--json``."""
    state, report = model._state, model.report
    costs = ("cost_before", "cost_after")
    return {
        "input_shape": state.input.shape,
        "output_shape": state.output.shape,
        "dtype": state.dtype.name,
        **model.cost._asdict(),
        "layers": [layer._asdict() for layer in rows_of(model._channels)],
        "schema": model.schema,
        "report": report
        and asdict(report) | {key: getattr(report, key)._asdict() for key in costs},
    }


def _fill_lines(schema: Schema) -> list[str]:
    lines = []
    if schema.flagged:
        medians = listed(schema.fills[name] for name in schema.flagged)
        lines += [f"  a missing {listed(schema.flagged)} sets a flag, and is the median: {medians}"]
    if apart := [name for name, fill in schema.fills.items() if fill == MISSING]:
        lines += [f"  a missing {listed(apart)} is the category {MISSING!r}"]
    if len(schema.fills) > len(apart) + len(schema.flagged):
        lines += ["  a missing cell of another column is its median, or its commonest category"]
    return lines


def schema_lines(model: Model) -> list[str]:
    """Say what a model takes and what it gives."""
    state, schema = model._state, model._state.schema
    if schema is None or not schema.inputs:
        lines = [f"input: {state.dtype.name} {list(state.input.shape)}"]
    else:
        lines = [f"inputs: {listed(schema.inputs)}"]
        lines += [f"  {name!r} is one of {listed(of)}" for name, of in schema.inputs.items() if of]
        lines += _fill_lines(schema)
    if schema is None:
        return [*lines, f"output: {state.dtype.name} {list(state.output.shape)}"]
    return lines + [
        f"target: {name!r}, " + (f"a class among {listed(labels)}" if labels else "an amount")
        for name, labels in schema.targets.items()
    ]


def _machine() -> Outcome:
    gpu = why_not = None
    try:
        gpu = Gpu().name
    except GpuUnavailableError as error:
        why_not = str(error)
    fields = {
        "version": sys.modules["slimnet"].__version__,
        "instruction_set": isa.selected(),
        "instruction_sets": isa.available(),
        "threads": thread_count(),
        "gpu": gpu,
    }
    lines = [
        f"slimnet {fields['version']}",
        f"instruction set: {isa.selected()} (this CPU has {', '.join(isa.available())})",
        f"threads: {fields['threads']}",
        f"GPU: {gpu or f'none ({why_not})'}",
    ]
    return Outcome("\n".join(lines), fields)


def info(args: Namespace) -> Outcome:
    """Describe a model's file, or this machine."""
    if args.model is None:
        if args.input_tensor or args.output_tensor or args.input_shape:
            raise ValueError("name the model that these options are for")
        return _machine()
    model = open_model(args)
    lines = [*schema_lines(model), "", model.summary()]
    if model.report is not None:
        lines += ["", "It was shrunk:", str(model.report)]
    return Outcome("\n".join(lines), facts_of(model))


def export(args: Namespace) -> Outcome:
    """Write a model in another format, and say what that file cannot: the order of its numbers."""
    check_output(args, MODEL_ENDINGS)
    model = open_model(args)
    is_foreign, schema = exchange.is_foreign(args.output), model._state.schema
    (model.export if is_foreign else model.save)(args.output)
    size = os.path.getsize(args.output)
    lines = [f"Wrote {args.output}, {size:,} bytes."]
    fields = {"output": args.output, "bytes": size, **facts_of(model)}
    fields["input_names"] = schema.input_names if schema and schema.inputs else None
    if is_foreign and schema:
        lines += ["It holds no names. Its numbers are in this order, which --json lists in full:"]
        lines += [f"inputs, unscaled: {listed(schema.input_names)}"] if schema.inputs else []
        lines += _fill_lines(schema)
        lines += [f"logits of {name!r}: {listed(of)}" for name, of in schema.targets.items() if of]
        lines += [] if schema.classes else [f"outputs: {listed(schema.targets)}"]
    return Outcome("\n".join(lines), fields)
