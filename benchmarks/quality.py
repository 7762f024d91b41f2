"""Compares ways to get a small network, at equal FLOPs and equal training steps.

    python -m benchmarks.quality FASHION_MNIST_FOLDER LetterRecognition.rda

Debian packages the data as dataset-fashion-mnist and r-cran-mlbench.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import slimnet as sn
from benchmarks.quality_tasks import BATCH_SIZE, TASKS, Examples, Task, examples, model_of, narrowed


class Result(NamedTuple):
    accuracy: float
    flops: int
    widths: list[int]


def _result(model: sn.Model, held_out: Examples) -> Result:
    accuracy = model.evaluate(*held_out)["accuracy"]
    return Result(accuracy, model.cost.flops, list(model.widths.values()))


def dense(task: Task, training: Examples, held_out: Examples, seed: int) -> Result:
    model = model_of(task, training, seed)
    model.fit(*training, epochs=task.epochs, batch_size=BATCH_SIZE, verbose=0)
    return _result(model, held_out)


def narrow(task: Task, training: Examples, held_out: Examples, seed: int) -> Result:
    return dense(narrowed(task, training), training, held_out, seed)


def shrink(method: str, task: Task, training: Examples, held_out: Examples, seed: int) -> Result:
    small = model_of(task, training, seed).shrink(
        *training, sn.Budget(flops=task.share), epochs=task.epochs, batch_size=BATCH_SIZE,
        method=method, verbose=0,
    )  # fmt: skip
    return _result(small, held_out)


def torch_pruning(task: Task, training: Examples, held_out: Examples, seed: int) -> Result:
    from benchmarks.peers.for_torch_pruning import CHOSEN, Contender

    return Result(*Contender(task, training, seed).run(CHOSEN[task], held_out))


METHODS: dict[str, Callable[[Task, Examples, Examples, int], Result]] = {
    "dense": dense,
    "narrow": narrow,
    "torch-pruning": torch_pruning,
    "morphnet": partial(shrink, "morphnet"),
    "shrink": partial(shrink, "taylor"),
}


def _cell(name: str, method: str, seeds: list[int], data: tuple[Examples, Examples]) -> str:
    """Print each seed's run, and return the mean and the standard deviation of the accuracy."""
    percents = []
    for seed in seeds:
        start = time.process_time()
        accuracy, flops, widths = METHODS[method](TASKS[name], *data, seed)
        percents.append(100 * accuracy)
        print(
            f"{name}, {method}, seed {seed}: {accuracy:.2%}, {flops:,} FLOPs, widths {widths}, "
            f"{time.process_time() - start:.1f} s of CPU",
            flush=True,
        )
    spread = f" ± {np.std(percents, ddof=1):.1f}" if len(seeds) > 1 else ""
    return f"{np.mean(percents):.1f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("fashion", type=Path, help="the folder of Fashion-MNIST's four files")
    parser.add_argument("letters", type=Path, help="LetterRecognition.rda of R's mlbench")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--validate", action="store_true", help="score a held-out sixth of the training set"
    )
    parser.add_argument(
        "--search", action="store_true", help="only choose Torch-Pruning's settings, on that sixth"
    )
    arguments = parser.parse_args()

    rows = [["Task", *arguments.methods], ["---"] * (1 + len(arguments.methods))]
    for name in arguments.tasks:
        task = TASKS[name]
        path = getattr(arguments, task.data)
        data = examples(task.data, path, arguments.validate or arguments.search)
        if arguments.search:
            from benchmarks.peers.for_torch_pruning import search

            print(f"{name}: the best is {search(task, *data)}", flush=True)
        else:
            cells = [_cell(name, method, arguments.seeds, data) for method in arguments.methods]
            rows.append([name, *cells])
    if not arguments.search:
        print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
