"""``slimnet info`` and ``slimnet export``, and what every command says of a model."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from slimnet._cli.ends import first_of, schema_of
from slimnet._cli.files import MODEL_ENDINGS, check_output, open_model
from slimnet._cli.outcome import Outcome, listed
from slimnet._cpu import isa
from slimnet._cpu.threads import thread_count
from slimnet._cuda.driver import Gpu
from slimnet._cuda.errors import GpuUnavailableError
from slimnet._data.schema import MISSING, Schema
from slimnet._model.files import exchange
from slimnet._model.model import Model
from slimnet._model.tables import Table


def _described(ends: dict[str, Any]) -> dict[str, Any]:
    return {name: {"shape": end.shape, "dtype": end.dtype.name} for name, end in ends.items()}


def _has_cost(model: Model) -> bool:
    """Tell whether a model's sizes are known, as they are once it has met data."""
    try:
        return bool(model.cost)
    except ValueError:
        if not any(None in end.shape for end in model.inputs.values()):
            raise
        return False


def facts_of(model: Model) -> dict[str, Any]:
    """Describe a model for ``--json``."""
    report, costs = model.report, ("cost_before", "cost_after")
    counted: dict[str, Any] = dict.fromkeys(("flops", "params", "flash", "ram", "layers"))
    if _has_cost(model):
        counted |= model.cost._asdict() | {"layers": [layer._asdict() for layer in model.layers]}
        with suppress(ValueError):
            counted |= model.memory._asdict()
    return {
        "input_shape": first_of(model.inputs).shape,
        "output_shape": first_of(model.outputs).shape,
        "inputs": _described(model.inputs),
        "outputs": _described(model.outputs),
        "dtype": model.dtype.name,
        "quantized": model.is_quantized,
        **counted,
        "widths": model.widths,
        "columns": model.columns,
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


def _end_lines(role: str, ends: dict[str, Any], columns: dict[str, list[str]]) -> list[str]:
    lines = []
    for name, end in ends.items():
        sizes = ", ".join(str(size or "open") for size in end.shape)
        line = f"{role}{f' {name!r}' * (len(ends) > 1)}: {end.dtype.name} [{sizes}]"
        lines.append(f"{line}, the columns {listed(columns[name])}" if name in columns else line)
    return lines


def schema_lines(model: Model) -> list[str]:
    """Say what a model takes and what it gives."""
    schema = schema_of(model)
    if schema is None or not schema.inputs:
        lines = _end_lines("input", model.inputs, model.columns["inputs"])
    else:
        lines = [f"inputs: {listed(schema.inputs)}"]
        lines += [f"  {name!r} is one of {listed(of)}" for name, of in schema.inputs.items() if of]
        lines += _fill_lines(schema)
    if schema is None:
        return lines + _end_lines("output", model.outputs, model.columns["targets"])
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
    if _has_cost(model):
        lines = [*schema_lines(model), "", model.summary()]
    else:
        rows = [[name, f"{width:,}"] for name, width in model.widths.items()]
        advice = "; --input-shape gives them" * exchange.is_foreign(args.model)
        notes = [f"Its cost depends on the open sizes{advice}."]
        lines = [*schema_lines(model), "", Table(["layer", "width"], [rows], notes).text()]
    if model.report is not None:
        lines += ["", "It was shrunk:", str(model.report)]
    return Outcome("\n".join(lines), facts_of(model))


def export(args: Namespace) -> Outcome:
    """Write a model in another format, and say what that file cannot: the order of its numbers."""
    check_output(args, MODEL_ENDINGS)
    model = open_model(args)
    is_foreign, schema = exchange.is_foreign(args.output), schema_of(model)
    if is_foreign:
        model.export(args.output, ends=args.ends)
    elif args.ends:
        raise ValueError("a .slimnet file always has float ends, so leave --ends out")
    else:
        model.save(args.output)
    size = os.path.getsize(args.output)
    lines = [f"Wrote {args.output}, {size:,} bytes."]
    fields = {"output": args.output, "bytes": size, **facts_of(model)}
    fields["input_names"] = schema.input_names if schema and schema.inputs else None
    if exchange.ending_of(args.output) == ".c":
        header = Path(args.output).with_suffix(".h")
        lines += [f"Its header, {header}, has the names and the scales."]
        lines += ["It takes {flash:,} bytes of flash and {ram:,} of RAM.".format(**fields)]
        return Outcome("\n".join(lines), fields | {"header": str(header)})
    if is_foreign and not schema and any(model.columns.values()):
        lines += ["It holds no column names. They are in this order:", *schema_lines(model)]
    if is_foreign and schema:
        lines += ["It holds no names. Its numbers are in this order, which --json lists in full:"]
        lines += [f"inputs, unscaled: {listed(schema.input_names)}"] if schema.inputs else []
        lines += _fill_lines(schema)
        lines += [f"logits of {name!r}: {listed(of)}" for name, of in schema.targets.items() if of]
        lines += [] if schema.classes else [f"outputs: {listed(schema.targets)}"]
    return Outcome("\n".join(lines), fields)
