"""Train a detector with two heads, for what a digit is and where, then shrink it and export it.

Run ``python examples/detector.py [detector.tflite]``.
"""

import sys

import numpy as np

import slimnet as sn
from slimnet import slim

SIDE, DIGIT = 16, 8


def scattered(digits, labels, rng):
    """Put each digit somewhere in a noisy image. A box is its top, left, bottom and right."""
    images = rng.uniform(0, 0.2, (len(digits), SIDE, SIDE, 1)).astype(np.float32)
    corners = rng.integers(0, SIDE - DIGIT + 1, (len(digits), 2))
    for image, digit, (top, left) in zip(images, digits, corners, strict=True):
        image[top : top + DIGIT, left : left + DIGIT] += digit
    return images, {"kind": labels, "box": np.hstack([corners, corners + DIGIT])}


def network(images):
    with slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm):
        x = slim.conv2d(images, 16, 3, scope="conv1")
        x = slim.conv2d(x, 32, 3, stride=2, scope="conv2")
        x = slim.conv2d(x, 48, 3, stride=2, scope="conv3")
    # A digit is the same anywhere, so only the box's head keeps the pixels apart.
    kind = slim.fully_connected(sn.reduce_mean(x, [1, 2]), 10, activation_fn=None, scope="kind")
    box = slim.fully_connected(slim.flatten(x), 4, activation_fn=None, scope="box")
    return {"kind": kind, "box": box}


def main(path="detector.tflite", n_copies=4, epochs=10):
    rng, (train, test) = np.random.default_rng(0), sn.datasets.digits()
    x, y = scattered(*(part.repeat(n_copies, 0) for part in train), rng)
    x_test, y_test = scattered(*test, rng)

    model = sn.Model(
        network, (SIDE, SIDE, 1), loss={"kind": "cross_entropy", "box": "huber"}, seed=0
    )
    model.fit(x, y, epochs=epochs)
    small = model.shrink(x, y, sn.Budget(flops=0.4), epochs=epochs)
    small.export(path)

    for name, each in (("trained", model), ("shrunk", small), (path, sn.load(path))):
        found = each.predict(x_test)
        accuracy = np.mean(found["kind"].argmax(1) == y_test["kind"])
        error = np.abs(found["box"] - y_test["box"]).mean()
        print(f"{name}: {each.cost.flops:,} FLOPs, {accuracy:.1%} right, {error:.2f} pixels off")
    return accuracy, error


if __name__ == "__main__":
    main(*sys.argv[1:2])
