"""Training steps of a small ResNet, against the same steps in PyTorch in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import slimnet as sn
from slimnet import slim

RATE, MOMENTUM, DECAY, CLIP, AVERAGING, EPSILON = 0.05, 0.9, 1e-3, 1.5, 0.75, 2**-10
# Odd widths as pruning leaves them, and one wide enough for the other convolution algorithms.
STEM, BLOCKS = 7, [("a", 5, 7, 1), ("b", 19, 48, 2), ("c", 40, 48, 1)]
RNG = np.random.default_rng(0)
BATCHES = [(RNG.normal(size=(8, 12, 12, 3)), RNG.integers(0, 10, 8)) for _ in range(5)]


def resnet(x, conv, relu):
    x, width = relu(conv(x, STEM, 3, 1, "stem")), STEM
    for name, inner, outer, stride in BLOCKS:
        y = conv(relu(conv(x, inner, 3, stride, f"{name}/first")), outer, 3, 1, f"{name}/second")
        skip = x if outer == width else conv(x, outer, 1, stride, f"{name}/skip")
        x, width = relu(y + skip), outer
    return x


def our_logits(x, is_training):
    norm = {"decay": AVERAGING, "epsilon": EPSILON, "scale": True, "is_training": is_training}

    def conv(x, width, taps, stride, name):
        return slim.conv2d(
            x, width, taps, stride, activation_fn=None, scope=name,
            normalizer_fn=slim.batch_norm, normalizer_params=norm,
            weights_regularizer=slim.l2_regularizer(DECAY),
        )  # fmt: skip

    with sn.variable_scope(sn.get_variable_scope(), reuse=sn.AUTO_REUSE):
        features = sn.reduce_mean(resnet(x, conv, sn.nn.relu), [1, 2])
        return slim.fully_connected(features, 10, activation_fn=None, scope="logits")


def their_logits(images, values, is_training, relu=F.relu):
    def conv(x, width, taps, stride, name):
        # SAME on an even size: the odd pixel of padding goes on the far side.
        total = max(taps - stride, 0)
        x = F.pad(x, [total // 2, total - total // 2] * 2)
        x = F.conv2d(x, values[f"{name}/weights"].permute(3, 2, 0, 1), stride=stride)
        parts = ("moving_mean", "moving_variance", "gamma", "beta")
        vectors = (values[f"{name}/BatchNorm/{part}"] for part in parts)
        return F.batch_norm(x, *vectors, is_training, 1 - AVERAGING, EPSILON)

    features = resnet(torch.tensor(images).permute(0, 3, 1, 2), conv, relu).mean((2, 3))
    return features @ values["logits/weights"] + values["logits/biases"]


def train_in_torch(start, margin):
    def relu(x):
        # Rounding to the other side of the kink would change the gradient, and every later step.
        assert x.abs().min() > margin, "the seed must keep clear of the kink"
        return F.relu(x)

    values = {name: torch.tensor(value, dtype=torch.float64) for name, value in start.items()}
    trained = [x.requires_grad_() for name, x in values.items() if "moving" not in name]
    optimizer, losses = torch.optim.SGD(trained, RATE, MOMENTUM), []
    for images, labels in BATCHES:
        loss = F.cross_entropy(their_logits(images, values, True, relu), torch.tensor(labels))
        loss = loss + DECAY / 2 * sum(x.square().sum() for x in trained if x.ndim == 4)
        optimizer.zero_grad()
        loss.backward()
        norm = torch.cat([x.grad.flatten() for x in trained]).norm()
        assert norm > CLIP, "the clipping must take effect"
        for x in trained:
            x.grad *= CLIP / norm
        optimizer.step()
        losses.append(loss.item())
    with torch.no_grad():
        logits = their_logits(BATCHES[0][0], values, False).numpy()
    return losses, {name: x.detach().numpy() for name, x in values.items()}, logits


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-9)])
def test_training_a_resnet_takes_pytorchs_steps(dtype, tolerance):
    sn.set_random_seed(7)
    x, labels = sn.placeholder(dtype, [None, 12, 12, 3]), sn.placeholder(sn.int64, [None])
    losses = sn.nn.sparse_softmax_cross_entropy_with_logits(
        labels=labels, logits=our_logits(x, True)
    )
    loss = sn.add_n([sn.reduce_mean(losses), *sn.get_collection("regularization_losses")])
    variables, trained = {v.op.name: v for v in sn.global_variables()}, sn.trainable_variables()
    gradients, _ = sn.clip_by_global_norm(sn.gradients(loss, trained), CLIP)
    optimizer = sn.train.MomentumOptimizer(RATE, MOMENTUM)
    update = optimizer.apply_gradients(zip(gradients, trained, strict=True))
    step = sn.group(update, sn.get_collection("update_ops"))

    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        start = session.run(variables)
        wanted_losses, wanted_values, wanted_logits = train_in_torch(start, tolerance / 2)
        history = [session.run([loss, step], {x: images, labels: y})[0] for images, y in BATCHES]
        values = session.run(variables)
        logits = session.run(our_logits(x, False), {x: BATCHES[0][0]})

    np.testing.assert_allclose(history, wanted_losses, rtol=tolerance)
    for name, wanted in wanted_values.items():
        np.testing.assert_allclose(values[name], wanted, rtol=0, atol=tolerance, err_msg=name)
    np.testing.assert_allclose(logits, wanted_logits, rtol=0, atol=10 * tolerance)
