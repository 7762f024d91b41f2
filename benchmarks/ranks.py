"""`fit` of resnet8 on MPI ranks of one thread each. It needs mpi4py, and a free core for each.

``mpiexec -n 2 python -m benchmarks.ranks`` is one such job.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np

import slimnet as sn
from benchmarks.graphs import forward
from benchmarks.networks import NETWORKS

N_STEPS, N_EPOCHS = 64, 2


def main() -> None:
    """Print the seconds that a whole `fit` takes for each step, by the clock and on the CPU."""
    strategy, network = sn.distribute.MPIStrategy(), NETWORKS["resnet8"]
    x, y = network.batch(N_STEPS * network.batch_size)
    model = sn.Model(lambda x: forward(network.layers, x), network.example, seed=0)
    options = {"batch_size": network.batch_size, "strategy": strategy}
    model.fit(x[: network.batch_size], y[: network.batch_size], epochs=1, **options)
    start = time.perf_counter(), time.process_time()
    model.fit(x, y, epochs=N_EPOCHS, **options)
    wall, cpu = time.perf_counter() - start[0], time.process_time() - start[1]
    gradients, n_steps = np.zeros(model.cost.params, np.float32), N_STEPS * N_EPOCHS
    exchange = np.median(timeit.repeat(lambda: strategy._add_up(gradients), number=1, repeat=200))
    if strategy.rank == 0:
        print(json.dumps({"wall": wall / n_steps, "cpu": cpu / n_steps, "all-reduce": exchange}))


def _seconds_per_step(n_ranks: int) -> float:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = [shutil.which("mpiexec", path=path) or "mpiexec", "-n", str(n_ranks)]
    output = subprocess.check_output(
        [*launcher, sys.executable, "-m", "benchmarks.ranks"],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"SLIMNET_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    return float(json.loads(output)["wall"])


class Ranks:
    """The global batch stays 64, so each of two ranks takes 32 examples."""

    timeout = 600

    def setup(self) -> None:
        if importlib.util.find_spec("mpi4py") is None:
            raise NotImplementedError("mpi4py is not installed")

    def track_speedup_of_two_ranks(self) -> float:
        return _seconds_per_step(1) / _seconds_per_step(2)

    track_speedup_of_two_ranks.unit = "times"  # type: ignore[attr-defined]


if __name__ == "__main__":
    main()
