"""The networks that speed is measured on, on the GPU."""

from functools import partial

import numpy as np
import pytest

import slimnet as sn
from benchmarks import graphs
from benchmarks.networks import NETWORKS
from slimnet._runtime.gpu.executor import GpuExecutable

pytestmark = pytest.mark.usefixtures("cupy")


@pytest.mark.parametrize("build", [graphs.training_step, graphs.prediction])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_warm_run_of_a_benchmark_is_one_cuda_graph(name, build):
    session, fetches, feeds = build(NETWORKS[name], threads=1)
    session._move_to_gpu()
    plan = session.explain(fetches, feeds)
    assert " 0 of them not native, on the GPU" in plan and " in 1 CUDA graph\n" in plan


@pytest.mark.parametrize("name", ["encoder", "mbconv", "unet", "tcn", "gru"])
def test_fit_of_a_benchmark_runs_ahead_and_reaches_the_losses_of_the_cpu(name, monkeypatch):
    network, started, start_next = NETWORKS[name].smallest(), [], GpuExecutable.start_next
    monkeypatch.setattr(
        GpuExecutable, "start_next", lambda *given: started.append(None) or start_next(*given)
    )
    forward = partial(graphs.forward, network.layers)
    losses = [
        sn.Model(forward, network.example, seed=0, dtype="float64", device=device).fit(
            *network.batch(4), epochs=1, batch_size=2, verbose=0
        )["loss"]
        for device in ("cuda", "cpu")
    ]
    np.testing.assert_allclose(*losses, 1e-6)
    assert len(started) == 1
