"""Train a ResNet-8 on Fashion-MNIST; then, from scratch, shrink one to a tenth of its FLOPs.

    python examples/fashion_mnist.py /usr/share/datasets/fashion-mnist

The folder holds the four files of Zalando's Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), which
Debian packages as dataset-fashion-mnist.
"""

import argparse
import time

import slimnet as sn
from slimnet import slim


def resnet8(x):
    with slim.arg_scope(
        [slim.conv2d], normalizer_fn=slim.batch_norm, normalizer_params={"scale": True}
    ):
        x = slim.conv2d(x, 16, 3, scope="stem")
        for index, (width, stride) in enumerate([(16, 1), (32, 2), (64, 2)], start=1):
            with sn.variable_scope(f"block{index}"):
                y = slim.conv2d(x, width, 3, stride, scope="conv1")
                y = slim.conv2d(y, width, 3, activation_fn=None, scope="conv2")
                if stride != 1:
                    x = slim.conv2d(x, width, 1, stride, activation_fn=None, scope="shortcut")
                x = sn.nn.relu(x + y)
    return slim.fully_connected(sn.reduce_mean(x, [1, 2]), 10, activation_fn=None, scope="logits")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="holds train-images-idx3-ubyte.gz and the other three")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    try:
        (x, y), test = sn.datasets.read_idx(arguments.folder)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    def show(name, model, start):
        seconds = time.perf_counter() - start
        accuracy = model.evaluate(*test)["accuracy"]
        print(f"{name}: {model.cost.flops:,} FLOPs, {accuracy:.2%} test accuracy, {seconds:.0f} s")

    dense = sn.Model(resnet8, x.shape[1:], seed=arguments.seed)
    start = time.perf_counter()
    dense.fit(x, y, epochs=arguments.epochs)
    show("dense", dense, start)

    untrained = sn.Model(resnet8, x.shape[1:], seed=arguments.seed)
    start = time.perf_counter()
    small = untrained.shrink(x, y, sn.Budget(flops=0.1), epochs=arguments.epochs)
    show("shrunk", small, start)
    print(small.report)


if __name__ == "__main__":
    main()
