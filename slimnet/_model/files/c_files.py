"""A model as a C file and its header, with the names of its columns and its classes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from slimnet._deploy.c.source import Files, Names, files_of
from slimnet._deploy.exporting.file_layout import in_file_layout
from slimnet._deploy.frozen import Frozen, freeze_network
from slimnet._formats.atomic import PathLike, atomic_write
from slimnet._model.state import State


def _lists(state: State) -> Iterator[Names]:
    if (schema := state.schema) is None:
        for key, columns in state.columns.items():
            role, _, end = key.partition("/")
            title, ends = ("input", state.inputs) if role == "input" else ("output", state.outputs)
            yield Names(title + f" {end}" * (len(ends) > 1), f"The columns of {end}", columns)
        return
    if schema.inputs:
        fills = ", ".join(f"{name}: {fill!r}" for name, fill in schema.fills.items())
        meaning = "The inputs, unscaled" + f" (for a missing cell, {fills})" * bool(fills)
        yield Names("input", meaning, schema.input_names)
    if not schema.classes:
        yield Names("output", "The outputs", list(schema.targets))
    for target, labels in schema.targets.items():
        if labels is not None:
            title = "class" + f" {target}" * (len(schema.targets) > 1)
            yield Names(title, f"The classes of {target}", list(map(str, labels)))


def frozen_of(state: State) -> Frozen:
    frozen = freeze_network(state.network, state.values, keeps_open=False)
    return in_file_layout(frozen, state.interface)


def encode(state: State, path: PathLike, ends: str | None = None) -> Files:
    return files_of(frozen_of(state), Path(path).stem, ends, list(_lists(state)))


def write(files: Files, path: PathLike) -> None:
    """Write both files. Neither takes its place until both are whole."""
    with atomic_write(Path(path).with_suffix(".h")) as header, atomic_write(path) as source:
        for file, text in ((source, files.source), (header, files.header)):
            file.write(text.encode("ascii"))
            file.flush()
