"""Train one network on two tasks, where each batch has examples of only one of them.

    python examples/multitask.py [LOGDIR]

A shared convolutional trunk reads 8×8 digits. One head names the digit; the other, which gets one
batch in five, estimates how much ink it took. The idle head's gradient is all zeros, and
`MultitaskOptimizerWrapper` keeps Adam's momentum from moving it. With a LOGDIR, training writes
checkpoints and TensorBoard events there; without one, into a temporary folder.
"""

import argparse
import tempfile

import numpy as np

import slimnet as sn
from slimnet import slim

N_STEPS, BATCH_SIZE = 1000, 64


def network(images: sn.Tensor) -> tuple[sn.Tensor, sn.Tensor]:
    features = slim.conv2d(images, 16, 3, scope="trunk/conv1")
    features = slim.conv2d(features, 32, 3, stride=2, scope="trunk/conv2")
    features = slim.fully_connected(slim.flatten(features), 64, scope="trunk/dense")
    with slim.arg_scope([slim.fully_connected], activation_fn=None):
        logits = slim.fully_connected(features, 10, scope="digit")
        return logits, slim.fully_connected(features, 1, scope="ink")


def ink_of(images: sn.Tensor) -> sn.Tensor:
    return sn.reduce_sum(images, [1, 2]) / 8


def train(x: np.ndarray, y: np.ndarray, logdir: str) -> None:
    with sn.Graph().as_default():
        sn.set_random_seed(0)
        step = sn.train.get_or_create_global_step()
        batch = sn.random_uniform([BATCH_SIZE], 0, len(x), sn.int32)
        images, labels = sn.gather(x, batch), sn.gather(y, batch)
        logits, ink = network(images)

        is_ink_batch = sn.cast(sn.equal(step % 5, 0), sn.float32)
        digit_loss = sn.losses.sparse_softmax_cross_entropy(labels, logits)
        ink_loss = sn.losses.mean_squared_error(ink_of(images), ink)
        loss = (1 - is_ink_batch) * digit_loss + is_ink_batch * ink_loss
        sn.summary.scalar("loss/digit", digit_loss)
        sn.summary.scalar("loss/ink", ink_loss)

        rate = sn.train.cosine_decay(0.005, step, N_STEPS)
        optimizer = sn.train.MultitaskOptimizerWrapper(sn.train.AdamOptimizer(rate))
        pairs, _ = sn.train.clip_gradients_by_global_norm(optimizer.compute_gradients(loss), 5.0)
        with sn.control_dependencies([optimizer.apply_gradients(pairs, step)]):
            train_op = sn.identity(loss)
        slim.learning.train(train_op, logdir, number_of_steps=N_STEPS, save_summaries_secs=0.1)


def evaluate(x: np.ndarray, y: np.ndarray, logdir: str) -> dict[str, float]:
    with sn.Graph().as_default():
        images = sn.placeholder(sn.float32, [None, 8, 8, 1])
        logits, ink = network(images)
        relative_error = sn.abs(ink / ink_of(images) - 1)
        values, updates = slim.metrics.aggregate_metric_map(
            {
                "digit accuracy": slim.metrics.streaming_accuracy(sn.argmax(logits, 1), y),
                "ink error": slim.metrics.streaming_mean(relative_error),
            }
        )
        scores: dict[str, float] = slim.evaluation.evaluate_once(
            "",
            sn.train.latest_checkpoint(logdir),
            None,
            eval_op=updates,
            eval_op_feed_dict={images: x},
            final_op=values,
        )
        return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("logdir", nargs="?")
    arguments = parser.parse_args()
    training_set, test_set = sn.datasets.digits()
    with tempfile.TemporaryDirectory() as temporary:
        logdir = arguments.logdir or temporary
        train(*training_set, logdir)
        for name, score in evaluate(*test_set, logdir).items():
            print(f"{name}: {score:.1%}")


if __name__ == "__main__":
    main()
