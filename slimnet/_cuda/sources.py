"""The text that the compiler gets for one variant of a kernel."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import NamedTuple

from slimnet._cuda.declarations import KERNELS
from slimnet._cuda.structs import C_TYPES

THREADS = 256
"""The size of a block, unless a launch asks for another."""

_FOLDER = Path(__file__).parent


class Variant(NamedTuple):
    """A kernel for one element type, block size and `tile`: the template's further arguments."""

    kernel: str
    element: str
    threads: int = THREADS
    tile: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        """That of its entry point for one job. The one for a table of jobs ends in ``_many``."""
        block = [f"t{self.threads}"] * (self.threads != THREADS)
        return "_".join(map(str, [self.kernel, self.element, *self.tile, *block]))


@cache
def _text(file: str) -> str:
    """Return a file with its headers written out, since CuPy's cache is keyed on the text."""
    lines = (_FOLDER / file).read_text("utf-8").splitlines()
    return "\n".join(
        f'#line 1 "{header}"\n{_text(header)}\n#line {number + 1} "{file}"'
        if line.startswith('#include "') and (header := line.split('"')[1])
        else line
        for number, line in enumerate(lines, 1)
    )


def source(*variants: Variant) -> str:
    """Return the code of variants that share a file and a block size, with their checks."""
    ((file, threads),) = {(KERNELS[x.kernel].file, x.threads) for x in variants}
    lines = [f"constexpr int THREADS = {threads};", f'#line 1 "{file}"', _text(file)]
    for variant in variants:
        arguments = ", ".join(["T", *map(str, variant.tile)])
        lines += [
            f"namespace for_{variant.name} {{",
            f"using T = {C_TYPES[variant.element]};",
            f"using Job = {variant.kernel}<{arguments}>;",
            *dict.fromkeys(KERNELS[variant.kernel].arguments.assertions(variant.element)),
            f"ENTRY_POINTS({variant.name})",
            "}",
        ]
    return "\n".join(lines) + "\n"
