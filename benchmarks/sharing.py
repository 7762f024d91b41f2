"""What threads gain, and what sharing the cores costs: ``python -m benchmarks.sharing``."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks import graphs
from benchmarks.networks import NETWORKS

SECONDS = 2.0


def step_times(*cases, n_turns=12):
    """Return the least median time of a step for each (network, threads). They take turns."""
    steps = [graphs.training_step(NETWORKS[name], threads) for name, threads in cases]

    def median(step):
        clock = [time.perf_counter()]
        for _ in range(3):
            step()
            clock.append(time.perf_counter())
        return np.median(np.diff(clock))

    return np.min([[median(step) for step in steps] for _ in range(n_turns)], axis=0)


def steps_per_second(start):
    """Train on all the cores, and count the steps from the time `start` on."""
    step, n_steps = graphs.training_step(NETWORKS["resnet8"], threads=0), 0
    while (now := time.time()) < start + SECONDS:
        step()
        n_steps += now >= start
    return n_steps / SECONDS


def rates(n_processes):
    with ProcessPoolExecutor(n_processes, get_context("spawn")) as pool:
        return list(pool.map(steps_per_second, [time.time() + 1.5] * n_processes))


def main():
    cases = [(name, threads) for name in ("resnet8", "wide", "pruned") for threads in (1, 2)]
    times = dict(zip(cases, step_times(*cases), strict=True))
    for name in ("resnet8", "wide"):
        print(f"{name}, two threads against one: {times[name, 1] / times[name, 2]:.2f}")
    for threads in (1, 2):
        gain = times["resnet8", threads] / times["pruned", threads]
        print(f"pruned against resnet8, {threads} threads: {gain:.2f}")
    print(f"the slower of two processes against one alone: {min(rates(2)) / rates(1)[0]:.2f}")


if __name__ == "__main__":
    main()
