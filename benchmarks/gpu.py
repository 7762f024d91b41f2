"""A training step, and `fit`, on an NVIDIA GPU. Without one these are skipped."""

from functools import partial

import slimnet as sn
from benchmarks import graphs
from benchmarks.networks import NETWORKS
from slimnet._cuda.driver import GpuUnavailableError, require_gpu


class OnGpu:
    params = list(NETWORKS)
    param_names = ("network",)
    # The first run on a machine compiles the kernels.
    timeout = 300

    def setup(self, network):
        try:
            require_gpu()
        except GpuUnavailableError as error:
            # This is how a benchmark tells asv to skip it.
            raise NotImplementedError(str(error)) from None
        self.step = graphs.training_step(NETWORKS[network], threads=1, device="/gpu:0")
        self.step()

    def time_step(self, network):
        """The batch comes from the host and the loss goes back, so the GPU is waited for."""
        self.step()

    def time_fit_of_100_steps(self, name):
        network = NETWORKS[name]
        forward = partial(graphs.forward, network.layers)
        model = sn.Model(forward, network.example, seed=0, device="cuda")
        x, y = network.batch(10 * network.batch_size)
        model.fit(x, y, epochs=10, batch_size=network.batch_size, verbose=0)
