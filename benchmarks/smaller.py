"""Whether a network with half the FLOPs is quicker, in slimnet, LiteRT and ONNX Runtime.

    SLIMNET_NUM_THREADS=1 python -m benchmarks.smaller MODEL EXAMPLES.npy [--seeds 0 1 2]

The model is shrunk with no labels, on the examples in each seed's order. A cell has the time of one
example on one thread, over the original's in the same runtime.
"""

from __future__ import annotations

import argparse
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import slimnet as sn

Call = Callable[[], object]

_HALF = sn.Budget(flops=0.5)


def slimnet(model: sn.Model, x: np.ndarray, folder: Path) -> Call:
    return partial(model.predict, x)


def litert(model: sn.Model, x: np.ndarray, folder: Path) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    model.export(path := folder / "net.tflite")
    runtime = Interpreter(model_content=path.read_bytes(), num_threads=1)
    runtime.allocate_tensors()
    runtime.set_tensor(runtime.get_input_details()[0]["index"], x)
    return runtime.invoke


def onnxruntime(model: sn.Model, x: np.ndarray, folder: Path) -> Call:
    from onnxruntime import InferenceSession, SessionOptions

    model.export(path := folder / "net.onnx")
    options = SessionOptions()
    options.intra_op_num_threads = 1
    session = InferenceSession(path, options)
    return partial(session.run, None, {session.get_inputs()[0].name: x})


RUNTIMES = slimnet, litert, onnxruntime


def ratio(small: Call, whole: Call, n_passes: int = 30) -> float:
    """The two take turns, so that a slow spell spoils neither for good."""
    passes = [[timeit.timeit(call, number=20) for call in (small, whole)] for _ in range(n_passes)]
    return float(np.divide(*np.min(passes, axis=0)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("examples", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--round-to", type=int)
    arguments = parser.parse_args()
    model, examples = sn.load(arguments.model), np.load(arguments.examples)
    print(f"| seed | FLOPs | {' | '.join(x.__name__ for x in RUNTIMES)} |\n{'|---' * 5}|")
    for seed in arguments.seeds:
        x = np.random.default_rng(seed).permutation(examples)
        small = model.shrink(x, None, _HALF, epochs=1, round_to=arguments.round_to, verbose=0)
        with tempfile.TemporaryDirectory() as folder:
            ratios = [
                ratio(*(runtime(each, x[:1], Path(folder)) for each in (small, model)))
                for runtime in RUNTIMES
            ]
        cells = (f"{each:.2f}" for each in (small.cost.flops / model.cost.flops, *ratios))
        print(f"| {seed} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
