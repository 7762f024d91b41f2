"""Whole networks: a training step, one prediction, planning, memory, and the cost of `fit`."""

import time
import timeit
from functools import partial

import slimnet as sn
from benchmarks import graphs
from benchmarks.networks import LOGITS, NETWORKS, Dense, Network, resnet50


class TrainingStep:
    params = (list(NETWORKS), [1, 2])
    param_names = ("network", "threads")

    def setup(self, network, threads):
        self.step = graphs.training_step(NETWORKS[network], threads)
        self.step()

    def time_step(self, network, threads):
        self.step()

    def peakmem_step(self, network, threads):
        self.step()


class Latency:
    params = list(NETWORKS)
    param_names = ("network",)

    def setup(self, network):
        self.predict = graphs.prediction(NETWORKS[network], threads=1)
        self.predict()

    def time_one_example(self, network):
        self.predict()


class Planning:
    """From an empty graph to a plan of the training step, with the variables initialized."""

    networks = {
        "resnet8": NETWORKS["resnet8"],
        "resnet50": resnet50(),
        "100 layers": Network([*[Dense(8)] * 100, LOGITS], (8,), 8),
        "1000 layers": Network([*[Dense(8)] * 1000, LOGITS], (8,), 8),
    }
    params = list(networks)
    param_names = ("network",)
    number = 1

    def time_build_and_plan(self, network):
        session, fetches, feeds = graphs.training_step(self.networks[network], threads=2)
        session.explain(fetches, feeds)


class Shrinking:
    params = ["resnet8", "resnet50"]
    param_names = ("network",)
    number = 1

    def setup(self, network):
        layers, example, _ = Planning.networks[network]
        self.model = sn.Model(partial(graphs.forward, layers), example, seed=0)

    def time_analyse_channels_and_cut(self, network):
        self.model.prune({"Conv": [0]})


class Fit:
    params = ["mlp", "resnet8"]
    param_names = ("network",)
    unit = "times the bare step"

    def track_step_of_fit(self, name):
        """The cost of one more step of `fit`, from the difference between two lengths of run."""
        network = NETWORKS[name]
        bare = graphs.training_step(network, threads=0)
        step = min(timeit.repeat(bare, number=10, repeat=5)) / 10
        n_steps = max(int(0.25 / step), 32)
        x, y = network.batch(n_steps * network.batch_size)

        def seconds(epochs):
            model = sn.Model(partial(graphs.forward, network.layers), network.example, seed=0)
            start = time.perf_counter()
            model.fit(x, y, epochs=epochs, batch_size=network.batch_size, verbose=1)
            return time.perf_counter() - start

        short, long = (min(seconds(epochs) for _ in range(3)) for epochs in (1, 3))
        return (long - short) / (2 * n_steps) / step


def timeraw_import():
    return "import slimnet", "import numpy"
