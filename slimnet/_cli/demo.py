"""Trains a small CNN on the digits in the package, shrinks it to int8 and exports it."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from slimnet._cli.describing import facts_of
from slimnet._cli.outcome import Outcome
from slimnet._data.datasets import digits
from slimnet._graph.operation import Tensor
from slimnet._layers.arg_scope import arg_scope
from slimnet._layers.convolution import convolution2d as conv2d
from slimnet._layers.core import fully_connected
from slimnet._layers.normalization import batch_norm
from slimnet._model.budget import Budget
from slimnet._model.model import Model
from slimnet._ops.reductions import reduce_mean


def _network(x: Tensor) -> Tensor:
    with arg_scope([conv2d], normalizer_fn=batch_norm, normalizer_params={"scale": True}):
        x = conv2d(x, 32, 3, scope="conv1")
        x = conv2d(x, 64, 3, stride=2, scope="conv2")
        x = conv2d(x, 64, 3, scope="conv3")
    logits: Tensor = fully_connected(reduce_mean(x, [1, 2]), 10, None, scope="logits")
    return logits


def _exported(model: Model) -> str:
    """Write each format where it leaves nothing behind, and tell how large the files are."""
    with TemporaryDirectory() as folder:
        for ending in ("tflite", "onnx", "c"):
            model.export(Path(folder, f"digits.{ending}"))
        sizes = [
            f"  {x.name:14}{x.stat().st_size:7,} bytes" for x in sorted(Path(folder).iterdir())
        ]
    return "\n".join(["Exported to a temporary folder:", *sizes])


def demo(args: Namespace) -> Outcome:
    """Run the demonstration, saying at each stage what it is doing."""

    def say(*paragraphs: str) -> None:
        if not args.json:
            print(*paragraphs, sep="\n\n", flush=True)

    (x, y), held_out = digits()
    model = Model(_network, input_shape=(8, 8, 1), seed=0)
    say(model.summary(), f"Training on {len(x):,} handwritten digits.")
    model.fit(x, y, epochs=10)
    say("Shrinking to a tenth of the FLOPs, in int8.")
    small = model.shrink(
        x, y, Budget(flops=0.1), epochs=20, validation_data=held_out, quantize=True
    )
    return Outcome(f"\n{small.report}\n\n{_exported(small)}", facts_of(small))
