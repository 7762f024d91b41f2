"""Loads, shrinks and exports the models that other projects publish in their wheels.

    pip download --no-deps -d wheels mediapipe==0.10.14 basic-pitch==0.4.0 magika \\
        openwakeword==0.4.0 silero-vad
    python -m benchmarks.published_files wheels [--only NAME]

Every `.tflite` and `.onnx` file in the folder, or in a wheel there, gets a row. The examples are
random, so a row shows that each step works and gives the right numbers, and not how good the small
model is. An error is the largest difference in any output, over that output's largest value.
"""

from __future__ import annotations

import argparse
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import slimnet as sn

ENDINGS = ".tflite", ".onnx"
N_EXAMPLES = 8
# What random numbers would not do for: Silero's sample rate, and the length of its chunks.
VALUES, OPEN_SIZES, OTHER_OPEN_SIZE = {"sr": 16000}, {"input": 576}, 24
HIGHEST_INTEGERS = {"bytes": 255, "input_ids": 30000}

Arrays = Mapping[str, Any]


def files_in(folder: Path, scratch: Path) -> Iterator[tuple[str, Path]]:
    """Yield a name and a path for each model, with those in wheels unpacked."""
    for path in sorted(folder.iterdir()):
        if path.suffix in ENDINGS:
            yield path.name, path
        elif path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                for member in sorted(x for x in wheel.namelist() if x.endswith(ENDINGS)):
                    name = f"{path.name.partition('-')[0]}/{Path(member).name}"
                    yield name, Path(wheel.extract(member, scratch))


def examples_for(model: sn.Model) -> Arrays:
    rng, examples = np.random.default_rng(0), {}
    for name, end in model.inputs.items():
        sizes = N_EXAMPLES, *(n or OPEN_SIZES.get(name, OTHER_OPEN_SIZE) for n in end.shape)
        scale = 1 if end.dtype.kind == "f" else HIGHEST_INTEGERS.get(name, 1) + 1
        numbers = np.full(sizes, VALUES[name]) if name in VALUES else scale * rng.random(sizes)
        examples[name] = numbers.astype(end.dtype)
    return examples


def run_once(path: Path, example: Arrays) -> Arrays:
    """Run a file in its own runtime, on one example in the shapes that the file declares."""
    if path.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(path, options)
        feeds = {}
        for end in session.get_inputs():
            x, sizes = example[end.name], [n if isinstance(n, int) else None for n in end.shape]
            axis = sizes.index(None) if None in sizes and sizes[0] != 1 else 0
            feeds[end.name] = np.expand_dims(x, axis) if sizes else np.asarray(x)
        names = [end.name for end in session.get_outputs()]
        return dict(zip(names, session.run(None, feeds), strict=True))
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for end in interpreter.get_input_details():
        interpreter.set_tensor(end["index"], example[end["name"]].reshape(end["shape"]))
    interpreter.invoke()
    return {x["name"]: interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()}


def error_of(model: sn.Model, path: Path, examples: Arrays) -> float:
    """Compare `predict` on all the examples with a file's runtime on each of two."""
    found, errors = model.predict(examples), []
    outputs = found if isinstance(found, dict) else dict.fromkeys(model.outputs, found)
    for index in (0, -1):
        expected = run_once(path, {name: x[index] for name, x in examples.items()})
        if list(expected) != list(outputs):
            raise AssertionError(f"{path} has the outputs {list(expected)}, not {list(outputs)}")
        for name, y in expected.items():
            difference = np.abs(outputs[name][index].ravel() - y.ravel().astype(float)).max()
            errors.append(difference / max(np.abs(y).max(), 1e-3))
    return float(np.max(errors))


def row_for(path: Path, scratch: Path, share: float) -> str:
    step = "load"
    try:
        model = sn.load(path)
        examples = examples_for(model)
        cells = [f"{len(model.inputs)} → {len(model.outputs)}"]
        cells.append(f"{error_of(model, path, examples):.0e}")
        step = "shrink"
        small = model.shrink(examples, None, sn.Budget(flops=share), epochs=2, verbose=0)
        assert small.report is not None
        cells.append(f"{small.report.cost_after.flops / small.report.cost_before.flops:.2f}")
        step = "export"
        for ending in ENDINGS:
            small.export(exported := scratch / f"small{ending}")
            cells.append(f"{error_of(small, exported, examples):.0e}")
    except ValueError as error:
        return f"cannot {step}: {str(error).removeprefix(f'cannot load {path}: ')}"
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a part of the names of the files to try")
    parser.add_argument("--flops", type=float, default=0.8, help="the share to shrink to")
    arguments = parser.parse_args()
    print(
        "| File | Ends | Error | FLOPs | Error of .tflite | Error of .onnx |",
        "|---" * 6 + "|",
        sep="\n",
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in files_in(arguments.folder, Path(scratch)):
            if arguments.only in name:
                print(f"| {name} | {row_for(path, Path(scratch), arguments.flops)} |", flush=True)


if __name__ == "__main__":
    main()
