"""What ``gpu_report.py`` measures of a network: its step, its kernels, and its products' tiles."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import slimnet as sn
from benchmarks import graphs, networks
from benchmarks.networks import Network
from benchmarks.peers import for_gpu
from slimnet._cuda import tiles
from slimnet._cuda.driver import Gpu, download
from slimnet._cuda.launch import Launch
from slimnet._cuda.merging import callable_for, merged
from slimnet._cuda.tiles import Tile
from slimnet._runtime.feeds import read_feeds
from slimnet._runtime.plan import describe

_MAKERS = {
    "slimnet": for_gpu.train,
    "torch": for_gpu.train_in_torch,
    "torch_graph": for_gpu.train_in_torch_graph,
}


class Effort(NamedTuple):
    """The steps to warm up with, the seconds to time them for, and the repeats of a launch."""

    n_steps: int
    seconds: float
    n_repeats: int


FULL, TRIAL = Effort(20, 0.4, 40), Effort(5, 0, 1)


def _median_gap(clock: list[float]) -> float:
    return statistics.median(later - earlier for earlier, later in pairwise(clock))


def time_step(effort: Effort, contender: str, network: Network) -> dict[str, Any]:
    """Time a training step, once it has shown that it learns."""
    if contender == "fit":
        return {"seconds": _step_of_fit(effort, network)}
    step = _MAKERS[contender](network, threads=2)
    first, *later = losses = [step() for _ in range(effort.n_steps)]
    if not (np.isfinite(losses).all() and min(later) < first):
        raise ArithmeticError(f"it does not learn: the losses were {losses}")
    clock = [time.perf_counter()]
    while len(clock) < 2 or clock[-1] < clock[0] + effort.seconds:
        step()
        clock.append(time.perf_counter())
    return {"seconds": _median_gap(clock)}


def _step_of_fit(effort: Effort, network: Network) -> float:
    """Time the default optimizer on data that stays on the GPU, by when it asks for its rate."""
    clock = []

    def rate(progress: float) -> float:
        clock.append(time.perf_counter())
        return networks.LEARNING_RATE / 10

    model = sn.Model(partial(graphs.forward, network.layers), network.example, device="cuda")
    x, y = network.batch(2 * effort.n_steps * network.batch_size)
    model.fit(x, y, epochs=1, batch_size=network.batch_size, learning_rate=rate, verbose=0)
    return _median_gap(clock[-effort.n_steps :])


def _planned(network: Network) -> tuple[Any, Any]:
    """Return the plan of a training step that has run, and its device's kernels."""
    session, fetches, feeds = step = graphs.training_step(network, threads=2, device="/gpu:0")
    step()
    plan, _ = session._plan(session._elements(fetches), read_feeds(session.graph, feeds))
    return plan, session._store.kernels


def _time_launches(effort: Effort, gpu: Gpu, launches: Iterable[Launch]) -> float:
    """Return what launches add to a CUDA graph, as the least of a few tries."""
    graph, tries = gpu.capture([callable_for(gpu, x) for x in launches] * effort.n_repeats), []
    for _ in range(min(effort.n_repeats, 3)):
        gpu.synchronize()
        start = time.perf_counter()
        graph()
        gpu.synchronize()
        tries.append(time.perf_counter() - start)
    return min(tries) / effort.n_repeats


def time_kernels(effort: Effort, network: Network) -> dict[str, Any]:
    """Time each launch of a step, in their order."""
    plan, kernels = _planned(network)
    work = [x for part in (*plan.executable.reading, plan.executable.commit) for x in part.work]
    launches = [item for item in work if isinstance(item, Launch)]
    return {"launches": [(x.name, _time_launches(effort, kernels.gpu, [x])) for x in launches]}


def _label(*sizes: int) -> str:
    return "/".join(map(str, sizes))


def _time_tiles(effort: Effort, kernels: Any, op: Any, likes: list[Any]) -> dict[str, Any]:
    """Time an op on random numbers with each tile, all of which must give the same result."""
    rng = np.random.default_rng(0)
    inputs = [
        kernels.asarray(rng.standard_normal(x.sizes, np.float32)) if x.dtype.is_floating else like
        for x, like in zip(op.inputs, likes, strict=True)
    ]
    outputs = [kernels.empty(y.sizes, y.dtype.numpy) for y in op.outputs]
    blank = np.full(outputs[0].shape, np.nan, np.float32)

    def timed(allowed: list[Tile]) -> tuple[float, str, Any]:
        with mock.patch.dict(tiles.TILES, float32=allowed):
            launches = merged(op.definition.bind(kernels, op, inputs, outputs).launches)
        kernels.gpu.fill(outputs[0], blank)
        seconds, first = _time_launches(effort, kernels.gpu, launches), launches[0].variant
        return seconds, _label(*first.tile[:5], first.threads), download(outputs[0])

    seconds, chosen, expected = timed(tiles.TILES["float32"])
    times, tolerance = {}, 1e-4 * np.abs(expected).max()
    for tile in tiles.TILES["float32"]:
        own, label, result = timed([tile])
        if not np.abs(result - expected).max() <= tolerance:
            raise ArithmeticError(f"{op.name}: the tiles {label} and {chosen} disagree")
        times[label] = own
    return {"seconds": seconds, "tile": chosen, "times": times}


def sweep_tiles(effort: Effort, network: Network) -> dict[str, Any]:
    """Time each distinct product of a step."""
    (plan, kernels), alike = _planned(network), defaultdict(list)
    for entry in plan.parts["body"]:
        if any(launch.variant.kernel == "Product" for launch in entry.step.launches):
            operands = [x for x in entry.op.inputs if x.dtype.is_floating][:2] + entry.op.outputs[
                :1
            ]
            sizes = ("×".join(map(str, x.sizes)) for x in operands)
            alike["{} of {} and {} to {}".format(describe(entry).split()[0], *sizes)].append(
                entry.op
            )
    return {
        "products": [
            {"product": name, "count": len(ops)}
            | _time_tiles(effort, kernels, ops[0], plan.memory.inputs(ops[0]))
            for name, ops in alike.items()
        ]
    }


JOBS = {"steps": time_step, "kernels": time_kernels, "sweep": sweep_tiles}
