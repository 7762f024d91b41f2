"""A budget of time: channels are priced by timing the kernels, and each cut is timed."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._model.predicting import predicted
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._ops.families import Product
from slimnet._pruning.constraints import Measured, remembering
from slimnet._pruning.pricing import Pricing, Total
from slimnet._pruning.surgery import Surgery
from slimnet._runtime.tracing import RunMetadata, RunOptions

_N_TRACES = 15
# Two models take turns, each for this many seconds, so that both meet the same disturbances.
_N_TURNS, _TURN = 7, 0.002
# A time that is this near to its limit is taken so many times, and the longest counts.
_NEAR, _N_CONFIRMATIONS = 0.8, 4
# The next measurement, which is the user's, must be within the budget too.
_MARGIN = 1.02


def random_example(state: State) -> list[Array]:
    """Return one example's inputs. Any table has a row for the index 0."""
    rng, network = np.random.default_rng(0), state.network
    return [
        rng.uniform(size=(1, *network.example_shape(name))).astype(each.dtype)
        for name, each in state.inputs.items()
    ]


def _turn(predictor: Predictor, example: Any) -> float:
    times: list[float] = []
    end = time.perf_counter() + _TURN
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        predicted(predictor, example)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def latencies(first: Predictor, second: Predictor) -> tuple[float, float]:
    """Return the seconds that each of two models takes to predict one example."""
    state = first.state
    example = state.plain(dict(zip(state.inputs, random_example(state), strict=True)), "inputs")
    turns = [(_turn(first, example), _turn(second, example)) for _ in range(_N_TURNS)]
    seconds = statistics.median(before for before, _ in turns)
    return seconds, seconds * statistics.median(after / before for before, after in turns)


def _nanoseconds_by_op(predictor: Predictor) -> dict[str, float]:
    """Time each step of the plan for one example, under the name of the op that it came from."""
    network, example = predictor.network, random_example(predictor.state)
    options, metadata = RunOptions(trace_level=RunOptions.FULL_TRACE), RunMetadata()
    predictor.run(predictor.outputs, example)
    feeds = dict(zip(network.inputs.values(), example, strict=True))
    times: dict[str, Array] = defaultdict(lambda: np.zeros(_N_TRACES))
    for index in range(_N_TRACES):
        predictor.session.run(predictor.outputs, feeds, options, metadata)
        for step in metadata.step_stats.dev_stats[0].node_stats:
            times[step.node_name][index] += step.all_end_rel_nanos
    # A step is named after the last op that was fused into it, and its time is that of the first.
    layers: dict[str, str] = {}
    for op in network.per_example:
        fused = [x.op.name for x in op.inputs if x.op.name in layers and x.op.name not in times]
        if isinstance(op.definition, Product):
            layers[op.name] = op.name
        elif fused:
            layers[op.name] = layers[fused[0]]
    totals: dict[str, float] = defaultdict(float)
    for name, samples in times.items():
        totals[layers.get(name, name)] += float(np.median(samples))
    return totals


def latency_constraint(state: State, pricing: Pricing, share: float) -> Measured:
    """Return the limit of one prediction's time to a share of the original's."""
    channels, original = pricing.channels, Predictor(state)
    # A layer's time grows with its weights, and another op's with its output.
    sized = {op.name: op.outputs[0] for op in channels.network.per_example}
    sized |= {site.op.name: site.weights for site in reversed(channels.sites)}
    # A GPU runs a plan as one graph, so its steps are priced on the CPU.
    times = _nanoseconds_by_op(Predictor(replace(state, device="cpu")))

    @remembering
    def measure(alive: Array) -> float:
        if alive.all():
            return 1
        smaller = state.after(Surgery(channels, alive))
        found = [_share_of_time(original, Predictor(smaller))]
        # A search would keep whichever network was lucky once, or had lucky addresses.
        while len(found) < _N_CONFIRMATIONS and _NEAR * share < max(found) <= share:
            found.append(_share_of_time(Predictor(state), Predictor(smaller)))
        return max(found)

    axes = {name: pricing.axes_of(tensor) for name, tensor in sized.items()}
    price = Total(pricing, [(axes.get(name, ()), n) for name, n in times.items()])
    return Measured(pricing, price, share, "of the present latency on this machine", measure)


def _share_of_time(original: Predictor, smaller: Predictor) -> float:
    before, after = latencies(original, smaller)
    return _MARGIN * after / before
