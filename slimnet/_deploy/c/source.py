"""The text of a translated graph: its C file, and its header."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slimnet._deploy.c import syntax
from slimnet._deploy.c.arena import ALIGNMENT
from slimnet._deploy.c.library import definitions_for
from slimnet._deploy.c.loops import total
from slimnet._deploy.c.program import Block, Constant, Step, Value
from slimnet._deploy.c.syntax import c_type, in_comment, literal
from slimnet._deploy.c.translation import End, Translated, translated
from slimnet._deploy.frozen import Frozen

_WIDTH, _TAB = 100, "    "
_FOR_CPP = '#ifdef __cplusplus\nextern "C" {{\n#endif\n\n{}\n\n#ifdef __cplusplus\n}}\n#endif'


class Names(NamedTuple):
    """A list of texts for the header, as ``NET_<title>_NAMES``, with what it is a list of."""

    title: str
    meaning: str
    texts: Sequence[str]


class Files(NamedTuple):
    source: str
    header: str


class _Function(NamedTuple):
    comment: str
    signature: str
    body: str


def _comment(text: str) -> str:
    return "/* " + "\n   ".join(textwrap.wrap(in_comment(text), _WIDTH - 6)) + " */"


def _rows(items: Iterable[str], indent: str, ending: str = "") -> str:
    """Join items by commas, in lines that are as full as fits."""
    lines, line = [], indent
    for item in items:
        if len(line) + len(item) >= _WIDTH - len(ending) and line != indent:
            lines.append(line.rstrip())
            line = indent
        line += f"{item}, "
    return f"{ending}\n".join([*lines, line.removesuffix(", ")])


def _member(constant: Constant, name: str) -> str:
    if constant.fields:
        return f"struct {constant.role} {name};"
    count = constant.n_bytes // constant.array.itemsize
    return f"{c_type(constant.array.dtype)} {name}[{count}];"


def _numbers(constant: Constant) -> Iterable[str]:
    array = constant.array
    if constant.fields:
        return map(".{} = {}".format, constant.fields, array.tolist())
    if array.dtype.kind in "iu" and array.itemsize <= 2:
        return map(str, array.ravel().tolist())
    return (literal(number, array.dtype) for number in array.flat)


def _constants(names: Mapping[Constant, str]) -> str:
    ordered = sorted(names, key=lambda constant: -constant.alignment)
    members = [_TAB + _member(constant, names[constant]) for constant in ordered]
    values = (f"{_TAB}.{names[x]} = {{\n{_rows(_numbers(x), 2 * _TAB)}\n{_TAB}}}," for x in ordered)
    head = "/* All that is stored, the most aligned first. */\nstatic const struct {"
    return "\n".join([head, *members, "} constants = {", *values, "};"])


class _Writer:
    def __init__(self, translation: Translated, stem: str) -> None:
        self.program, self.arena, self.inputs, self.outputs = translation
        self.prefix = syntax.identifier(stem, "net")
        constants = self.program.constants
        scopes = (
            syntax.short_identifier(re.sub("/weights$", "", x.name), "layer") for x in constants
        )
        names = (f"{scope}_{x.role}" for scope, x in zip(scopes, constants, strict=True))
        self.members = dict(zip(constants, syntax.numbered(names), strict=True))
        self.ends = [*self._named("input", self.inputs), *self._named("output", self.outputs)]

    def _named(self, role: str, ends: Sequence[End]) -> Iterator[tuple[str, End]]:
        names = syntax.numbered(syntax.identifier(f"{role}_{end.name}", role) for end in ends)
        return zip(names if len(ends) > 1 else [role], ends, strict=True)

    def _pointer(self, name: str, value: Value, qualifier: str) -> str:
        home, kind = value.home, qualifier + c_type(value.dtype)
        if isinstance(home, Block):
            return f"{kind} *{name} = ({kind} *)arena + {self._index(value)};"
        if home.fields:
            return f"const struct {home.role} *{name} = &constants.{self.members[home]};"
        return f"{kind} *{name} = {total(f'constants.{self.members[home]}', str(value.offset))};"

    def _index(self, value: Value) -> int:
        assert isinstance(value.home, Block)
        return self.arena.offsets[value.home] // value.dtype.itemsize + value.offset

    def _step(self, step: Step) -> str:
        used = set(re.findall(r"\w+", step.code))
        pointers = (
            self._pointer(name, value, qualifier)
            for qualifier, values in (("const ", step.reads), ("", step.writes))
            for name, value in values.items()
            if name in used
        )
        body = textwrap.indent("\n".join([*pointers, step.code]), _TAB)
        return f"{_comment(step.title)}\n{{\n{body}\n}}"

    def _run(self) -> str:
        lines, depth = [], 1
        for step in self.program.steps:
            depth -= step == ""
            if isinstance(step, str):
                lines.append(_TAB * depth + (f"{step} {{" if step else "}"))
                depth += bool(step)
            elif step.code:
                lines.append(textwrap.indent(self._step(step), _TAB * depth))
        return "\n".join(lines) if any(" *)arena" in x for x in lines) else f"{_TAB}(void)arena;"

    def _accessor(self, name: str, end: End) -> _Function:
        words, const = name.replace("_", " ", 1), "const " * name.startswith("output")
        kind = const + c_type(end.value.dtype)
        return _Function(
            f"Where a run leaves the {words}, until the next input is put in."
            if const
            else f"Where to put the {words}, anew before each run.",
            f"{kind} *{self.prefix}_{name}({const}void *arena)",
            f"{_TAB}return ({kind} *)arena + {self._index(end.value)};",
        )

    def _predict(self) -> _Function:
        parameters, lines = [], []
        for name, end in self.ends:
            kind, is_input = c_type(end.value.dtype), name.startswith("input")
            # It must not hide a function, as it would in a file whose stem is "input".
            given = name + "_" * name.startswith(f"{self.prefix}_")
            parameters.append(f"{'const ' * is_input}{kind} *{given}")
            to, source = (f"{self.prefix}_{name}(arena)", given)[:: 1 if is_input else -1]
            lines.append(f"memmove({to}, {source}, {end.value.size} * sizeof({kind}));")
        lines.insert(len(self.inputs), f"{self.prefix}_run(arena);")
        signature = f"void {self.prefix}_predict({', '.join(parameters)}, void *arena)"
        body = textwrap.indent("\n".join(lines), _TAB)
        return _Function("Copies in, runs, and copies out.", signature, body)

    @cached_property
    def functions(self) -> list[_Function]:
        """The public functions, in the order in which they are called."""
        found = [self._accessor(name, end) for name, end in self.ends]
        run = f"void {self.prefix}_run(void *arena)", self._run()
        found.insert(len(self.inputs), _Function("Runs the network on one example.", *run))
        return [*found, self._predict()]

    def source(self) -> str:
        code = [f"{signature}\n{{\n{body}\n}}" for _, signature, body in self.functions]
        steps = (step.code for step in self.program.steps if isinstance(step, Step))
        parts = definitions_for("\n".join(steps))
        parts += [_constants(self.members)] if self.members else []
        text = re.sub(r"/\*.*?\*/", "", "".join([*parts, *code]), flags=re.S)
        headers = "math.h " * bool(re.search(r"\b(float|double)\b", text)) + "stdint.h string.h"
        # It does not include its header, whose name need not be one that C can spell.
        prototypes = "\n".join(f"{function.signature};" for function in self.functions)
        first = [
            _comment("A neural network, written by slimnet. Its header says how to call it."),
            "\n".join(f"#include <{name}>" for name in headers.split()),
            _FOR_CPP.format(prototypes),
        ]
        return "\n\n".join([*first, *parts, *code]) + "\n"

    def _end_macros(self, name: str, end: End) -> str:
        macro, shape = f"{self.prefix}_{name}".upper(), list(end.value.sizes)
        text = f"{end.name}: {end.value.dtype.name} {shape}, with the last axis varying fastest."
        lines = [f"#define {macro}_SIZE {end.value.size}"]
        if end.grid:
            text += " The integer q stands for SCALE times (q - ZERO_POINT)."
            lines.append(f"#define {macro}_SCALE {literal(end.grid.scale, np.float32)}")
            lines.append(f"#define {macro}_ZERO_POINT ({end.grid.zero_point})")
        return "\n".join([_comment(text), *lines])

    def _lists(self, lists: Sequence[Names]) -> Iterator[str]:
        titles = syntax.numbered(syntax.identifier(names.title, "list") for names in lists)
        for title, (_, meaning, texts) in zip(titles, lists, strict=True):
            macro = f"{self.prefix}_{title}".upper()
            rows = _rows(map(syntax.string, texts), _TAB, " \\")
            yield (
                _comment(f"{meaning}, to initialize an array of strings with.")
                + f"\n#define {macro}_COUNT {len(texts)}"
                + f"\n#define {macro}_NAMES {{ \\\n{rows} \\\n}}"
            )

    def header(self, lists: Sequence[Names]) -> str:
        macro = self.prefix.upper()
        arena = (
            f"All the RAM but a little stack. An arena is aligned to {ALIGNMENT} bytes, and holds "
            "nothing from one run to the next. Threads need one each."
        )
        prototypes = (f"{_comment(text)}\n{signature};" for text, signature, _ in self.functions)
        parts = [
            _comment("A neural network, written by slimnet."),
            f"#ifndef SLIMNET_{macro}_H\n#define SLIMNET_{macro}_H\n\n#include <stdint.h>",
            f"{_comment(arena)}\n#define {macro}_ARENA_BYTES {self.arena.n_bytes}",
            *(self._end_macros(name, end) for name, end in self.ends), *self._lists(lists),
            _FOR_CPP.format("\n\n".join(prototypes)), "#endif",
        ]  # fmt: skip
        return "\n\n".join(parts) + "\n"


def files_of(
    frozen: Frozen, stem: str, ends: str | None = None, lists: Sequence[Names] = ()
) -> Files:
    """Return the C of a graph, whose public names start with a file's stem.

    `ends` is as for `integer_form`.
    """
    writer = _Writer(translated(frozen, ends), stem)
    return Files(writer.source(), writer.header(lists))
