"""Tunes the panel's networks on a few examples, with `fit`'s defaults and with Adam in PyTorch.

    python -m benchmarks.panel.tuning CACHE

The cache is one that `benchmarks.panel` has filled. The examples come from the half of the test
split that is not scored, so no network has seen them. Each cell is a mean score over the seeds.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.panel.cases import NETWORKS, load, path_of
from benchmarks.panel.data import Split

# PyTorch's schedule divides by zero in a run of exactly ten steps.
_EPOCHS, _RATES = 12, (1e-4, 1e-3, 1e-2)
# These had no part in choosing how `fit` finds its rate.
_NETWORKS = ["norm_last", "normed", "vit", "vgg"]


def _ranks(y: np.ndarray) -> np.ndarray:
    return y.reshape(len(y), -1).mean(1)


def narrow(split: Split, rng: np.random.Generator) -> Split:
    """Keep the examples of the lowest classes or targets. The test stays whole."""
    rows = _ranks(split.y) <= np.quantile(_ranks(split.y), 0.25, method="lower")
    return split._replace(x=split.x[rows], y=split.y[rows])


def noisy(split: Split, rng: np.random.Generator) -> Split:
    """Give a fifth of the examples the target of another."""
    y, rows = split.y.copy(), rng.random(len(split.y)) < 0.2
    y[rows] = rng.permutation(y)[rows]
    return split._replace(y=y)


def dimmed(split: Split, rng: np.random.Generator) -> Split:
    """Shrink the inputs towards their mean, as a weaker sensor would."""
    mean = split.x.mean(0)
    return split.with_inputs(lambda x: mean + (x - mean) / 3)


def relabelled(split: Split, rng: np.random.Generator) -> Split:
    """Renumber the classes, or mirror the targets."""

    def changed(y: np.ndarray) -> np.ndarray:
        is_class = y.dtype.kind == "i"
        return (y + 1) % (split.y_test.max() + 1) if is_class else 2 * split.y.mean(0) - y

    return split._replace(y=changed(split.y), y_test=changed(split.y_test))


CHANGES: dict[str, Callable[[Split, np.random.Generator], Split]] = {
    "same": lambda split, rng: split,
    **{change.__name__: change for change in (narrow, noisy, dimmed, relabelled)},
}


def split_for(cache: Path, name: str, change: str, n_examples: int, seed: int) -> Split:
    with np.load(path_of(cache, name).with_suffix(".npz")) as arrays:
        x, y = arrays["x_test"], arrays["y_test"]
    rng = np.random.default_rng(seed)
    given, scored = (rows[:2000] for rows in np.array_split(rng.permutation(len(x)), 2))
    split = CHANGES[change](Split(x[given], y[given], x[scored], y[scored]), rng)
    return split._replace(x=split.x[:n_examples], y=split.y[:n_examples])


def _with_adam(cache: Path, name: str, split: Split, rate: float, seed: int) -> np.ndarray:
    import torch

    from benchmarks.panel.making import loss_for, module_of, predict
    from benchmarks.peers.for_torch_pruning import train
    from benchmarks.quality_tasks import BATCH_SIZE

    torch.manual_seed(seed)
    x, y = torch.from_numpy(split.x), torch.from_numpy(split.y)
    steps = range(_EPOCHS * math.ceil(len(x) / BATCH_SIZE))
    return predict(
        train(module_of(cache, name), x, y, steps, rate, seed, loss_for(y)), split.x_test
    )


def _scores(cache: Path, name: str, split: Split, rates: list[float], seed: int) -> list[float]:
    model = load(cache, name)
    answers = [model.predict(split.x_test)]
    model.fit(split.x, split.y, epochs=_EPOCHS, verbose=0)
    answers += [model.predict(split.x_test)]
    answers += [_with_adam(cache, name, split, rate, seed) for rate in rates]
    return [100 * NETWORKS[name].scorer(split.y_test, each) for each in answers]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cache", type=Path)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=_NETWORKS)
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--sizes", nargs="+", type=int, default=[50, 500])
    parser.add_argument("--rates", nargs="*", type=float, default=_RATES, help="for Adam")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    titles = ["Network", "Change", "Examples", "Before", "fit", *(f"Adam {x}" for x in given.rates)]
    print(f"| {' | '.join(titles)} |\n{'| --- ' * len(titles)}|")
    for name in given.networks:
        if not path_of(given.cache, name).with_suffix(".npz").exists():
            print(f"| {name} | not in the cache |")
            continue
        for change in given.changes:
            for size in given.sizes:
                splits = {x: split_for(given.cache, name, change, size, x) for x in given.seeds}
                scores = [_scores(given.cache, name, splits[x], given.rates, x) for x in splits]
                n_given = min(len(split.x) for split in splits.values())
                cells = " | ".join(f"{score:.1f}" for score in np.mean(scores, 0))
                print(f"| {name} | {change} | {n_given} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
