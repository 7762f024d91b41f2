"""The ranks of test_mpi.py: ``python mpi_jobs.py JOB FOLDER``. Each writes what it found."""

import os
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import slimnet as sn
from slimnet import slim

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(21, 4, 4, 1)).astype(np.float32), RNG.integers(3, size=21)
# Shares of 3 and 2, or of 2, 2 and 1, and then a batch of one example.
OPTIONS = {"epochs": 4, "batch_size": 5, "validation_data": (X[:2], Y[:2]), "clip_norm": 0.5}


def new_model(seed, is_plain=True):
    def network(x):
        normalizer, penalty = None if is_plain else slim.batch_norm, slim.l2_regularizer(0.01)
        x = slim.conv2d(x, 8, 3, normalizer_fn=normalizer, weights_regularizer=penalty)
        x = slim.flatten(x if is_plain else slim.dropout(x))
        return slim.fully_connected(x, 3, None)

    return sn.Model(network, X.shape[1:], seed=seed, standardize=True)


def jitter(x, y, rng):
    return x + rng.normal(0, 0.1, x.shape), y


class Shaken(sn.train.Optimizer):
    """Descent with noise that has no seed."""

    def _apply_dense(self, grad, var):
        return var.assign_sub(0.1 * grad + 0.01 * sn.random_normal(var.shape))


def by_hand(strategy, start):
    """Take three clipped steps with the graph's own optimizer."""
    optimizer = sn.train.MomentumOptimizer(0.1, 0.9)

    def step(x):
        losses = sn.square(sn.reduce_sum(x * weights, [1, 2, 3]) + bias - 1)
        pairs = optimizer.compute_gradients(sn.nn.compute_average_loss(losses, None, 2))
        return optimizer.apply_gradients(sn.train.clip_gradients_by_global_norm(pairs, 1.0)[0])

    with sn.Session(graph=sn.Graph()) as session, strategy.scope():
        weights, bias = sn.Variable(X[start]), sn.Variable(float(start))
        share = strategy.experimental_distribute_values_from_function(
            lambda c: X[:2][c.replica_id_in_sync_group :: c.num_replicas_in_sync]
        )
        update = strategy.run(step, [share])
        session.run(sn.global_variables_initializer())
        for _ in range(3):
            session.run(update)
        assert session.explain(update).count("SumOverRanks") <= 2
        return session.run(
            {"weights": weights, "bias": bias, "mean": strategy.reduce("MEAN", share, 0)}
        )


def embedding_by_hand(strategy):
    """Take clipped steps on the rows of a table, with shares that are unequal or empty."""
    optimizer = sn.train.MomentumOptimizer(0.1, 0.9)

    def step(ids):
        pairs = optimizer.compute_gradients(sn.nn.embedding_lookup(parts, ids) ** 2)
        return optimizer.apply_gradients(sn.train.clip_gradients_by_global_norm(pairs, 1.0)[0])

    with sn.Session(graph=sn.Graph()) as session, strategy.scope():
        parts, batch = [sn.Variable(x) for x in X[:2, ..., 0]], sn.placeholder(sn.int32, [None])
        share = strategy.experimental_distribute_values_from_function(
            lambda c: batch[c.replica_id_in_sync_group :: c.num_replicas_in_sync]
        )
        update = strategy.run(step, [share])
        session.run(sn.global_variables_initializer())
        for ids in [0, 0, 5], [7], [1, 2, 2, 2, 0], [3, 3, 4]:
            session.run(update, {batch: ids})
        return session.run(dict(zip("ab", parts, strict=True)))


def train(strategy, folder, rank=0):
    """Each rank starts from values of its own, which rank 0's must replace."""
    np.save(folder / f"x{rank}.npy", X)
    x, plain, noisy = np.load(folder / f"x{rank}.npy", "r"), new_model(rank), new_model(rank, False)
    history = plain.fit(x, Y, strategy=strategy, logdir=folder / f"log{rank}", verbose=1, **OPTIONS)
    noisy.fit(X, Y, strategy=strategy, augment=jitter, **OPTIONS)
    small = new_model(rank).shrink(X, Y, sn.Budget(flops=0.5), strategy=strategy, **OPTIONS)
    steered = new_model(rank).shrink(
        X, Y, sn.Budget(flops=0.5), method="morphnet", strategy=strategy, **OPTIONS
    )
    refitted = plain.shrink(X, Y, sn.Budget(flops=0.5), strategy=strategy, **OPTIONS)
    shaken = new_model(rank, False)
    shaken.fit(X, Y, strategy=strategy, optimizer=Shaken(False, "Shaken"), **OPTIONS)
    found = {"shaken": shaken, "plain": plain, "noisy": noisy, "small": small, "steered": steered}
    found["refitted"] = refitted
    found = {name: model.get_weights() for name, model in found.items()}
    found["embedding"] = embedding_by_hand(strategy)
    return found | {"history": history, "by hand": by_hand(strategy, rank)}


def on_gpus(strategy, folder, rank):
    """Train on a machine with two emulated GPUs, and note which this rank's threads have used."""
    from tests.oracles.emulation import device, streams

    with device.emulated(n_devices=2):
        weights = linear_fit(strategy, "cuda")
        with ThreadPoolExecutor(1) as thread:
            thread.submit(linear_fit, None, "cuda").result()
        return weights, {gpu for gpu, _ in streams.kernels_run}


def linear_fit(strategy, device):
    model = sn.Model(lambda x: slim.fully_connected(x, 3, None), (16,), seed=0, device=device)
    model.fit(X.reshape(-1, 16), Y, epochs=1, batch_size=5, strategy=strategy)
    return model.get_weights()


def refuse(strategy, folder, rank):
    """Meet errors that all ranks share, and go on to train."""
    (folder / "checkpoint").touch()
    messages = []
    for x, y, options in [
        (np.concatenate([X[1:], X[:1] * np.nan]), Y, {}),
        (X[rank:], Y[rank:], {}),
        (X, Y, {"logdir": folder}),
        (X, Y, {"optimizer": sn.train.GradientDescentOptimizer(1e30), "batch_size": 5}),
        (X, Y, {}),
    ]:
        try:
            new_model(0).fit(x, y, epochs=1, strategy=strategy, **options)
        except (ValueError, FloatingPointError) as error:
            messages.append(str(error))
    return messages, os.environ["SLIMNET_NUM_THREADS"]


def fit_until(stop, strategy, folder, rank):
    def rate(progress):
        if rank == 1 and progress > 0.6:
            stop()
        return 0.01

    model, options = new_model(0), {"logdir": folder / "log", "resume": True, **OPTIONS}
    model.fit(X, Y, strategy=strategy, learning_rate=rate, **options)
    return model.get_weights()


def fail(*arguments):
    return fit_until(lambda: {}["the cause"], *arguments)


def fail_quietly(*arguments):
    try:
        return fail(*arguments)
    except KeyError:
        return None


def leave(strategy, folder, rank):
    return sys.exit() if rank else resume(strategy, folder, rank)


def get_killed(*arguments):
    return fit_until(lambda: os.kill(os.getpid(), signal.SIGKILL), *arguments)


def resume(*arguments):
    return fit_until(lambda: None, *arguments)


if __name__ == "__main__":
    job, folder, strategy = globals()[sys.argv[1]], Path(sys.argv[2]), sn.distribute.MPIStrategy()
    found = job(strategy, folder, strategy.rank)
    (folder / f"{strategy.rank}.pickle").write_bytes(pickle.dumps(found))
