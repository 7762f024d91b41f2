"""Train and shrink a classifier of digits on several processes.

    mpiexec -n 4 python examples/train_mpi.py RUN_FOLDER

It runs without mpiexec too. Started again with the same folder, on any number of processes, it goes
on from its last epoch.
"""

import argparse
from pathlib import Path

import slimnet as sn
from slimnet import slim


def network(x):
    with slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm):
        x = slim.conv2d(x, 32, 3, scope="conv1")
        x = slim.conv2d(x, 64, 3, stride=2, scope="conv2")
    return slim.fully_connected(slim.flatten(x), 10, activation_fn=None, scope="logits")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="gets the checkpoints and the model")
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()

    strategy = sn.distribute.MPIStrategy()
    # Every rank passes all the data, and reads only its share of each batch.
    (x, y), test = sn.datasets.digits()
    small = sn.Model(network, x.shape[1:], seed=0).shrink(
        x,
        y,
        sn.Budget(flops=0.25),
        epochs=arguments.epochs,
        batch_size=128,
        strategy=strategy,
        logdir=arguments.folder / "log",
        resume=True,
    )
    if strategy.rank == 0:
        small.save(arguments.folder / "small.slimnet")
        accuracy = small.evaluate(*test)["accuracy"]
        print(f"{strategy.num_replicas_in_sync} replicas: {small.widths}, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
