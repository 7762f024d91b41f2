"""What models take on a Cortex-M4, in QEMU: python -m benchmarks.cortex_m FILE...

A file is any that `sn.load` reads, with one input and one output. Its C is compiled with ``-O2``
and run on random examples, whose outputs must be those of `predict`: to the bit, in int8.
Instructions are counted, not cycles.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import slimnet as sn
from slimnet._model.tables import Table
from tools import boards


def measure(model: sn.Model, source: Path, board: boards.Board) -> list[int]:
    model.export(source)
    (shape,), rng = (x.shape for x in model.inputs.values()), np.random.default_rng(0)
    x = given = rng.random((2, *shape), np.float32)
    if has_bytes := "NET_INPUT_SCALE" in boards.macros_of(source):
        scale, zero_point = boards.grid_of(source, "input")
        given = rng.integers(
            0 if "uint8_t *net_input" in source.read_text() else -128, 128, x.shape
        )
        x = np.float32(given - zero_point) * scale
    (found,), instructions, stack = boards.run(board, {source: [given]})[source]
    expected = model.predict(x).reshape(found.shape)
    if "NET_OUTPUT_SCALE" in boards.macros_of(source):
        scale, zero_point = boards.grid_of(source, "output")
        found = (np.float32(found) - zero_point) * scale
    np.testing.assert_allclose(
        found, expected, 0, 0 if has_bytes else 1e-4 * np.abs(expected).max()
    )
    sizes = boards.sections(source.with_suffix(".o"))
    arena = int(boards.macros_of(source)["NET_ARENA_BYTES"])
    return [instructions, arena, sizes.get(".rodata", 0), sizes[".text"], stack]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--flags", default="", help="more for the compiler, as in --flags=-Os")
    args, rows = parser.parse_args(), []
    board = boards.M4._replace(compiler=f"{boards.M4.compiler} {args.flags}")
    for path in args.files:
        model = sn.load(path)
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(model, Path(folder, "net.c"), board)
        ratio = f"{figures[0] / max(model.cost.flops / 2, 1):.2f}"
        rows.append([path.name, f"{figures[0]:,}", ratio, *(f"{x:,}" for x in figures[1:])])
    header = ["", "instructions", "a multiply-add", "arena", "constants", "code", "stack"]
    print(Table(header, [rows]).text())


if __name__ == "__main__":
    main()
