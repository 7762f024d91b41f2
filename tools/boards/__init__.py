"""Compiles exported networks into one program, and runs that here or on a Cortex-M in QEMU.

All that it knows of a network comes from its header, as for any other caller.
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

STRICT = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"
_QEMU = "qemu-system-arm -display none -serial none -monitor none -net none -semihosting"
_ARM = "arm-none-eabi-gcc -mthumb -O2"
_BARE = "--specs=rdimon.specs -Wl,--section-start=.vectors=0 -Wl,-Ttext-segment=0x8000"
_END = re.compile(r"^(const )?(\w+) \*(\w+)\((?:const )?void \*arena\);$", re.M)


class Board(NamedTuple):
    """The commands that compile for a machine, link for it and run a program on it."""

    compiler: str
    linking: str = ""
    emulator: str = ""


# AddressSanitizer sees what the checks of pointers would, which take long to compile.
HOST = Board(
    os.environ.get("CC", "cc") + " -fsanitize=address,undefined,float-cast-overflow "
    "-fno-sanitize=pointer-overflow,null,nonnull-attribute -fno-sanitize-recover=all"
)
M4 = Board(
    f"{_ARM} -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16",
    f"{_BARE} -DHAS_TIMER",
    f"{_QEMU} -M mps2-an386 -icount shift=6 -kernel",
)
# The micro:bit, with memory enough for many networks.
M0 = Board(
    f"{_ARM} -mcpu=cortex-m0",
    f"{_BARE} -Wl,-Tdata=0x20000000",
    f"{_QEMU} -M microbit -global nrf51-soc.flash-size=0x800000 "
    "-global nrf51-soc.sram-size=0x400000 -kernel",
)


class Result(NamedTuple):
    """Each output of a network, with a row for each example; and the cost of its last run."""

    outputs: list[np.ndarray]
    instructions: int
    stack: int


class _End(NamedTuple):
    function: str
    dtype: np.dtype
    size: int

    @property
    def n_bytes(self) -> int:
        return self.size * self.dtype.itemsize


def macros_of(source: Path) -> dict[str, str]:
    """Return the definitions in a network's header that take one line."""
    return dict(re.findall(r"^#define (\w+) (.*)$", source.with_suffix(".h").read_text(), re.M))


def _ends(source: Path) -> tuple[list[_End], list[_End]]:
    ends: tuple[list[_End], list[_End]] = [], []
    for const, kind, function in _END.findall(source.with_suffix(".h").read_text()):
        dtype = np.dtype({"float": "float32"}.get(kind, kind.removesuffix("_t")))
        size = int(macros_of(source)[f"{function.upper()}_SIZE"])
        ends[bool(const)].append(_End(function, dtype, size))
    return ends


def call(command: str, *arguments: str | Path, cwd: Path | None = None) -> str:
    """Run a command and return what it prints, or raise with its complaints."""
    done = subprocess.run(
        [*command.split(), *arguments], cwd=cwd, capture_output=True, text=True, timeout=600,
        stdin=subprocess.DEVNULL, env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},
    )  # fmt: skip
    if done.returncode:
        raise RuntimeError(f"{command} gave {done.returncode}:\n{done.stderr[:4000]}")
    return done.stdout


def sections(program: Path) -> dict[str, int]:
    """Return the bytes in each section of an object file for Arm."""
    rows = re.findall(r"^(\.\S+) +(\d+)", call("arm-none-eabi-size -A", program), re.M)
    return {name: int(size) for name, size in rows}


def _calls(source: Path, n_examples: int) -> str:
    (inputs, outputs), size = _ends(source), f"{source.stem.upper()}_ARENA_BYTES"
    each = [
        *(f"take({end.function}(arena), {end.n_bytes})" for end in inputs),
        f"run({source.stem}_run, arena)",
        *(f"give({end.function}(arena), {end.n_bytes})" for end in outputs),
    ]
    loop = f"for (int i = 0; i < {n_examples}; i++) {{ {'; '.join(each)}; }}"
    return f"arena = begin({size}); {loop} end({size});\n"


def run(board: Board, examples: Mapping[Path, Sequence[np.ndarray]]) -> dict[Path, Result]:
    """Run C files of one folder, each on an array of examples for each of its inputs.

    Their stems are plain identifiers. Their object files are left beside them.
    """
    folder = next(iter(examples)).parent
    includes = "".join(f'#include "{source.stem}.h"\n' for source in examples)
    calls = "".join(_calls(source, len(arrays[0])) for source, arrays in examples.items())
    text = f"{includes}static void run_networks(void)\n{{\nvoid *arena;\n{calls}}}\n"
    (folder / "networks.inc").write_text(text)
    with open(folder / "in.bin", "wb") as file:
        for source, arrays in examples.items():
            pairs = list(zip(arrays, _ends(source)[0], strict=True))
            rows = [np.asarray(x, end.dtype).reshape(len(x), end.size) for x, end in pairs]
            file.write(b"".join(row.tobytes() for each in zip(*rows, strict=True) for row in each))

    call(board.compiler, *STRICT, "-c", *examples, cwd=folder)
    objects = [source.with_suffix(".o") for source in examples]
    driver, program = Path(__file__).with_name("driver.c"), folder / "program"
    call(
        f"{board.compiler} {board.linking} -I.", driver, *objects, "-lm", "-o", program, cwd=folder
    )
    call(board.emulator, program, cwd=folder)

    results, costs = {}, (folder / "costs.txt").read_text().splitlines()
    with open(folder / "out.bin", "rb") as file:
        for (source, arrays), cost in zip(examples.items(), costs, strict=True):
            ends = _ends(source)[1]
            rows = [[np.frombuffer(file.read(x.n_bytes), x.dtype) for x in ends] for _ in arrays[0]]
            outputs = [np.array(each) for each in zip(*rows, strict=True)]
            results[source] = Result(outputs, *map(int, cost.split()))
    return results


def grid_of(source: Path, end: str) -> tuple[np.float32, int]:
    """Return the scale and the zero point of an end, such as ``"input"``."""
    macros, name = macros_of(source), f"{source.stem}_{end}".upper()
    scale, zero_point = macros[f"{name}_SCALE"], macros[f"{name}_ZERO_POINT"]
    return np.float32(scale.removesuffix("f")), int(zero_point.strip("()"))
