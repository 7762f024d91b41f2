"""Cuts to a budget of time: channels are priced by timing the kernels, and each cut is timed."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._ops.families import Product
from slimnet._pruning.channels import Channels
from slimnet._pruning.pricing import Pricing
from slimnet._pruning.selection import choose
from slimnet._pruning.surgery import Surgery
from slimnet._runtime.tracing import RunMetadata, RunOptions

_N_TRACES = 15
# Two models take turns, each for this many seconds, so that both meet the same disturbances.
_N_TURNS, _TURN = 7, 0.002
# The last cut is searched for until it takes this share of the time allowed, or more.
_CLOSE_ENOUGH, _MAX_TRIES = 0.96, 12


def random_example(state: State) -> list[Array]:
    """Return one example's inputs. Any table has a row for the index 0."""
    rng, network = np.random.default_rng(0), state.network
    return [
        rng.uniform(size=(1, *network.example_shape(name))).astype(each.dtype)
        for name, each in state.inputs.items()
    ]


def _turn(predictor: Predictor, example: list[Array]) -> float:
    times: list[float] = []
    end = time.perf_counter() + _TURN
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        predictor.run(predictor.outputs, example)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def latencies(first: Predictor, second: Predictor) -> tuple[float, float]:
    """Return the seconds that each of two models takes to predict one example."""
    example = random_example(first.state)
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


class Timing:
    """Chooses cuts that bring the time of one prediction to a share of the original's.

    Kernels work in tiles, so a price says only which channels to take first. How many to take is
    settled by timing the network that would be left.

    Attributes
    ----------
    pricing : Pricing
        Its third resource is the time.
    estimate : float
        The priced time at which the budget should be met.
    """

    def __init__(
        self, state: State, channels: Channels, multiple: int | None, target: float
    ) -> None:
        self._state, self._channels, self._target = state, channels, target
        self._original = Predictor(state)
        # A GPU runs a plan as one graph, so its steps are priced on the CPU.
        traced = Predictor(replace(state, device="cpu"))
        self.pricing = Pricing(channels, multiple, _nanoseconds_by_op(traced))
        everything = np.ones(channels.n_groups, bool)
        self._shares = {everything.tobytes(): 1.0}
        self._least_price = self.pricing.cost(self.pricing.least)[2]
        ranks = np.zeros(channels.n_groups, np.intp)
        for family, count in enumerate(self.pricing.full):
            ranks[self.pricing.family == family] = np.arange(count)
        self._floor = self._share(ranks < self.pricing.least[self.pricing.family])
        if self._floor > target and target < 1:
            raise ValueError(
                f"the budget allows {target:.3g} of the present latency, but at its smallest "
                f"widths this network still takes {self._floor:.3g} of it on this machine"
            )
        self.estimate = self._price_for(target, everything)

    def _share(self, alive: Array) -> float:
        """Return the measured time with these groups, as a share of the original's."""
        key = alive.tobytes()
        if key not in self._shares:
            smaller = Predictor(self._state.after(Surgery(self._channels, alive)))
            before, after = latencies(self._original, smaller)
            self._shares[key] = after / before
        return self._shares[key]

    def _price(self, alive: Array) -> float:
        return float(self.pricing.cost(self.pricing.counts(alive))[2])

    def _price_for(self, goal: float, alive: Array) -> float:
        """Interpolate, between the smallest network and this one, the price that meets a goal."""
        share, price = self._share(alive), self._price(alive)
        if share <= max(goal, self._floor):
            return price
        way = max(goal - self._floor, 0) / (share - self._floor)
        return float(self._least_price + way * (price - self._least_price))

    def choose(
        self, alive: Array, scores: Array, limits: Array, progress: float, narrow: int
    ) -> Array:
        """Return the groups left by a cut to `limits`, and this share of the way to the target."""

        def cut_to(price: float) -> Array:
            return choose(
                self.pricing, alive, scores, np.append(limits, price), progress == 1, narrow
            )

        widest = cut_to(np.inf)
        if progress < 1:
            chosen = cut_to(self._price_for(self._target**progress, alive))
            # What is cut cannot come back, so only the last cut may pass the target.
            return chosen if self._share(chosen) > self._target else widest
        if self._share(widest) <= self._target:
            return widest
        low, high = self._least_price, self._price(widest)
        price, fitting = self._price_for(self._target, widest), []
        for _ in range(_MAX_TRIES):
            share = self._share(chosen := cut_to(price))
            if share <= self._target:
                fitting.append(chosen)
                if share >= _CLOSE_ENOUGH * self._target:
                    break
            low, high = (price, high) if share <= self._target else (low, price)
            price = (low + high) / 2
        return max(fitting, key=self._price) if fitting else cut_to(self._least_price)
