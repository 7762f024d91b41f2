"""Prints a table of slimnet's time beside its peers': ``python -m benchmarks.compare train``.

Each library runs in a process of its own, held to as many cores as it has threads, and they take
turns, so that whatever else the machine does falls on all of them. A time is the least of the
turns' medians. The lead is the quickest peer's time divided by slimnet's.
"""

from __future__ import annotations

import argparse
import importlib
import os
import resource
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context

from benchmarks.networks import NETWORKS, VARIATIONS

# Functions in peers/, which take a network and a number of threads. That folder has no __init__.py,
# or asv would import the peers to look for benchmarks.
LIBRARIES = {
    "train": {
        "slimnet": "for_slimnet.train",
        "PyTorch": "for_torch.train",
        "torch.compile": "for_torch.train_compiled",
        "JAX": "for_jax.train",
        "TensorFlow": "for_tensorflow.train",
    },
    "infer": {
        "slimnet": "for_slimnet.infer",
        "LiteRT": "runtimes.infer_in_litert",
        "ONNX Runtime": "runtimes.infer_in_onnxruntime",
    },
    "int8": {
        "slimnet": "for_slimnet.infer_in_int8",
        "LiteRT": "runtimes.int8_in_litert",
        "ONNX Runtime": "runtimes.int8_in_onnxruntime",
    },
    "gpu": {
        "slimnet": "for_gpu.train",
        "PyTorch": "for_gpu.train_in_torch",
        "PyTorch, CUDA graph": "for_gpu.train_in_torch_graph",
    },
}
THREADS = {"train": 2, "infer": 1, "int8": 1, "gpu": 2}
# LiteRT and ONNX Runtime have no such setting.
AVX2_ONLY = {
    "SLIMNET_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
TURN_SECONDS = 0.4
WARM_UP_CALLS = 10

# The one function that a worker process times.
_workload = None


def _prepare(maker: str, network: str, threads: int) -> None:
    global _workload
    warnings.simplefilter("ignore")
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    module, function = maker.split(".")
    make = getattr(importlib.import_module(f"benchmarks.peers.{module}"), function)
    _workload = make((NETWORKS | VARIATIONS)[network], threads)
    first, *_, last = (_workload() for _ in range(WARM_UP_CALLS))
    if function.startswith("train") and not last < first:
        raise ArithmeticError(f"it does not learn: the loss was {first}, and then {last}")


def _take_turn() -> tuple[float, int]:
    """Return the median time of a call, and the process's peak memory in MiB."""
    clock = [time.perf_counter()]
    while len(clock) < 4 or clock[-1] < clock[0] + TURN_SECONDS:
        _workload()
        clock.append(time.perf_counter())
    median = statistics.median(map(float.__sub__, clock[1:], clock))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return median, peak >> (20 if sys.platform == "darwin" else 10)


def measure(makers: dict[str, str], network: str, threads: int, n_turns: int) -> dict[str, tuple]:
    """Return the time and the memory of each library that can run the network."""
    with ExitStack() as stack:
        workers = {}
        for library, maker in makers.items():
            worker = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            problem = worker.submit(_prepare, maker, network, threads).exception()
            if problem is None:
                workers[library] = worker
            else:
                print(f"{library} cannot run {network}: {problem!r:.200}", file=sys.stderr)
        turns = {library: [] for library in workers}
        for _ in range(n_turns):
            for library, worker in workers.items():
                # The threads of the library before go on spinning for a while.
                time.sleep(0.1)
                turns[library].append(worker.submit(_take_turn).result())
    return {library: (min(seen)[0], seen[-1][1]) for library, seen in turns.items()}


def _row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=LIBRARIES)
    names = f"by default {', '.join(NETWORKS)}; there are also {', '.join(VARIATIONS)}"
    parser.add_argument("networks", nargs="*", help=names)
    parser.add_argument("--avx2", action="store_true", help="ask each library not to use AVX-512")
    parser.add_argument("--threads", type=int, help="by default 2 to train and 1 to infer")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--without", action="append", default=[], metavar="LIBRARY")
    options = parser.parse_args()
    if options.avx2:
        os.environ.update(AVX2_ONLY)
    makers, threads = LIBRARIES[options.mode], options.threads or THREADS[options.mode]
    _row([f"{options.mode}, threads: {threads}", *makers, "lead"])
    _row(["---"] * (len(makers) + 2))
    for network in options.networks or NETWORKS:
        chosen = {name: maker for name, maker in makers.items() if name not in options.without}
        results = measure(chosen, network, threads, options.turns)
        cells = {name: f"{1e3 * time:.3g} ms, {mib} MiB" for name, (time, mib) in results.items()}
        ours = results.pop("slimnet", None)
        lead = f"{min(results.values())[0] / ours[0]:.2f}" if ours and results else "-"
        _row([network, *(cells.get(library, "-") for library in makers), lead])


if __name__ == "__main__":
    main()
