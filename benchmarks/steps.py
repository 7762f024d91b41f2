"""Whole networks: a training step, one prediction, planning, memory, and the cost of `fit`."""

import time
import timeit
from functools import partial
from unittest import mock

import numpy as np

import slimnet as sn
from benchmarks import graphs
from benchmarks.networks import (
    CLIP_NORM,
    LEARNING_RATE,
    LOGITS,
    MOMENTUM,
    NETWORKS,
    Dense,
    Network,
    resnet50,
)
from slimnet._model.fitting.run import Run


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


class TenTimesTheBatch:
    params = ["mlp", "resnet8", "mobile"]
    param_names = ("network",)
    unit = "times as much"

    def setup(self, name):
        network = NETWORKS[name]
        larger = network._replace(batch_size=10 * network.batch_size)
        self.steps = [graphs.training_step(each, threads=2) for each in (network, larger)]

    def track_time(self, name):
        turns = [[min(timeit.repeat(s, number=1, repeat=3)) for s in self.steps] for _ in range(4)]
        small, large = np.min(turns, axis=0)
        return large / small

    def track_arena(self, name):
        plans = (session.explain(fetches, feeds) for session, fetches, feeds in self.steps)
        small, large = (int(plan.split("arena ")[1].split()[0].replace(",", "")) for plan in plans)
        return large / small


class Fit:
    """Against the step of `TrainingStep`, which has the same optimizer as "momentum"."""

    params = (["mlp", "resnet8"], ["momentum", "default"])
    param_names = ("network", "optimizer")
    unit = "times the bare step"
    timeout = 180

    def track_step_of_fit(self, name, optimizer):
        """The median over epochs, each of which takes turns with as many bare steps.

        That leaves out what a run does once: checking the data, planning, and settling batch norm.
        """
        network = NETWORKS[name]
        bare = graphs.training_step(network, threads=0)
        n_steps = max(int(0.2 / min(timeit.repeat(bare, number=1, repeat=10))), 16)
        train_epoch, ratios = Run.train_epoch, []

        def timed_epoch(run, epoch):
            start = time.perf_counter()
            loss = train_epoch(run, epoch)
            ratios.append((time.perf_counter() - start) / timeit.timeit(bare, number=n_steps))
            return loss

        momentum = {
            "optimizer": sn.train.MomentumOptimizer(LEARNING_RATE, MOMENTUM),
            "clip_norm": CLIP_NORM,
        }
        model = sn.Model(partial(graphs.forward, network.layers), network.example, seed=0)
        with mock.patch.object(Run, "train_epoch", timed_epoch):
            model.fit(
                *network.batch(n_steps * network.batch_size), epochs=15, verbose=1,
                batch_size=network.batch_size, **(momentum if optimizer == "momentum" else {}),
            )  # fmt: skip
        return np.median(ratios)


def timeraw_import():
    return "import slimnet", "import numpy"
