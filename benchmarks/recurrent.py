"""Recurrent layers: a training step and one prediction, on sequences of 28 steps of 28 numbers."""

import numpy as np

import slimnet as sn
from benchmarks import networks
from benchmarks.graphs import Run

cells = sn.nn.rnn_cell
STEPS, FEATURES, BATCH_SIZE = 28, 28, 16


def _stack(*layers):
    return cells.MultiRNNCell([cells.LSTMCell(n, peep, num_proj=out) for n, peep, out in layers])


CELLS = {
    "pruned lstm": lambda: _stack((37, True, None), (23, False, 19), (13, True, 27)),
    "wide lstm": lambda: cells.LSTMCell(256),
    "gru": lambda: cells.GRUCell(64),
}


def request(name, batch_size, threads, trains):
    """Return a step of clipped momentum descent, or the logits alone."""
    rng = np.random.default_rng(1)
    examples = rng.random((batch_size, STEPS, FEATURES), np.float32)
    with sn.Graph().as_default():
        x = sn.placeholder(sn.float32, examples.shape)
        outputs, _ = sn.nn.dynamic_rnn(CELLS[name](), x, dtype=sn.float32)
        fetches = sn.slim.linear(outputs[:, -1], networks.N_CLASSES)
        if trains:
            labels = rng.integers(networks.N_CLASSES, size=batch_size)
            loss = sn.losses.sparse_softmax_cross_entropy(labels, fetches)
            optimizer = sn.train.MomentumOptimizer(networks.LEARNING_RATE, networks.MOMENTUM)
            grads, variables = zip(*optimizer.compute_gradients(loss), strict=True)
            clipped, _ = sn.clip_by_global_norm(grads, networks.CLIP_NORM)
            fetches = [loss, optimizer.apply_gradients(zip(clipped, variables, strict=True))]
        session = sn.Session(config=sn.ConfigProto(intra_op_parallelism_threads=threads))
        session.run(sn.global_variables_initializer())
    return Run(session, fetches, {x: examples})


class TrainingStep:
    params = (list(CELLS), [1, 2])
    param_names = ("cell", "threads")

    def setup(self, cell, threads):
        self.step = request(cell, BATCH_SIZE, threads, trains=True)
        self.step()

    def time_step(self, cell, threads):
        self.step()


class Latency:
    params = list(CELLS)
    param_names = ("cell",)

    def setup(self, cell):
        self.predict = request(cell, 1, threads=1, trains=False)
        self.predict()

    def time_one_example(self, cell):
        self.predict()
