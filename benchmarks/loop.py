"""What surrounds a training step: Slim's loop and checkpoints; and the step of an embedding."""

import tempfile

import numpy as np

import slimnet as sn
from slimnet import slim


class Loop:
    """100,000 steps of a model with one weight. The difference is the cost of the loop."""

    n_steps = 100_000

    def setup(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        with sn.Graph().as_default() as self.graph:
            x = sn.Variable(1.0)
            optimizer = sn.train.GradientDescentOptimizer(1e-6)
            self.train_op = slim.learning.create_train_op(x * x, optimizer)
            self.session = sn.Session()
            self.session.run(sn.global_variables_initializer())

    def teardown(self) -> None:
        self.folder.cleanup()

    def time_bare_runs(self) -> None:
        for _ in range(self.n_steps):
            self.session.run(self.train_op)

    def time_train(self) -> None:
        logdir = tempfile.mkdtemp(dir=self.folder.name)
        slim.learning.train(self.train_op, logdir, graph=self.graph, number_of_steps=self.n_steps)


class Checkpoint:
    """256 MiB in 64 variables."""

    def setup(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        with sn.Graph().as_default():
            for _ in range(64):
                sn.Variable(sn.random_uniform([2**20], seed=0))
            self.saver, self.session = sn.train.Saver(), sn.Session()
            self.session.run(sn.global_variables_initializer())
        self.prefix = self.saver.save(self.session, f"{self.folder.name}/model")

    def teardown(self) -> None:
        self.folder.cleanup()

    def time_save(self) -> None:
        self.saver.save(self.session, f"{self.folder.name}/model")

    def time_restore(self) -> None:
        self.saver.restore(self.session, self.prefix)


class Embedding:
    """100 steps on a table of 64 columns, each on 1,024 ids and with a clipped global norm."""

    params = [["GradientDescent", "Momentum", "Adagrad", "RMSProp", "Adam"], [10_000, 1_000_000]]
    param_names = ["optimizer", "n_rows"]

    def setup(self, optimizer: str, n_rows: int) -> None:
        self.batches = np.random.default_rng(0).integers(n_rows, size=(100, 1024))
        with sn.Graph().as_default():
            table, self.ids = sn.Variable(sn.ones([n_rows, 64])), sn.placeholder(sn.int64, [1024])
            rates = (0.01, 0.9) if optimizer == "Momentum" else (0.01,)
            rule = getattr(sn.train, f"{optimizer}Optimizer")(*rates)
            pairs = rule.compute_gradients(sn.nn.l2_loss(sn.nn.embedding_lookup(table, self.ids)))
            self.step = rule.apply_gradients(sn.train.clip_gradients_by_global_norm(pairs)[0])
            self.session = sn.Session()
            self.session.run(sn.global_variables_initializer())
        self.session.run(self.step, {self.ids: self.batches[0]})

    def time_steps(self, optimizer: str, n_rows: int) -> None:
        for batch in self.batches:
            self.session.run(self.step, {self.ids: batch})
