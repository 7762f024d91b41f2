"""Train a ResNet on Fashion-MNIST in PyTorch, and shrink its ONNX file to a quarter of the FLOPs.

    python examples/shrink_onnx.py /usr/share/datasets/fashion-mnist OUTPUT_FOLDER

It needs torch, onnxscript and onnxruntime. If OUTPUT_FOLDER holds resnet.onnx, that file is used.
Fashion-MNIST is by Xiao, Rasul and Vollgraf (2017).
"""

import argparse
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

import slimnet as sn


def conv(n_inputs, width, size, stride=1):
    return [nn.Conv2d(n_inputs, width, size, stride, size // 2, bias=False), nn.BatchNorm2d(width)]


class Block(nn.Module):
    """Two convolutions and a shortcut around them."""

    def __init__(self, n_inputs, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *conv(n_inputs, width, 3, stride), nn.ReLU(), *conv(width, width, 3)
        )
        self.shortcut = nn.Sequential(*conv(n_inputs, width, 1, stride) if stride > 1 else [])

    def forward(self, x):
        return torch.relu(self.body(x) + self.shortcut(x))


def train_in_pytorch(x, y, epochs, path):
    torch.manual_seed(0)
    network = nn.Sequential(
        *conv(1, 32, 3, 2), nn.ReLU(), Block(32, 32, 1), Block(32, 64, 2),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10),
    ).to(memory_format=torch.channels_last)  # fmt: skip
    x, y = torch.tensor(x), torch.tensor(y).long()
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(x)).split(128)]
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
        optimizer.step()
        schedule.step()
    torch.onnx.export(network.eval(), (x[:1],), path, input_names=["image"], verbose=False)


def measure(path, x, y):
    """Return a file's accuracy in ONNX Runtime, and its median time for one image on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    answers, seconds = [], []
    for image in x:
        start = time.perf_counter()
        (scores,) = session.run(None, {"image": image[None]})
        seconds.append(time.perf_counter() - start)
        answers.append(scores.argmax())
    return np.mean(answers == y), np.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--epochs", type=int, default=3, help="of training, and of shrinking")
    arguments = parser.parse_args()
    (x, y), (x_test, y_test) = sn.datasets.read_idx(arguments.data)
    # The file takes its input as PyTorch does, with the channels first.
    x, x_test = x.transpose(0, 3, 1, 2), x_test.transpose(0, 3, 1, 2)
    arguments.output.mkdir(parents=True, exist_ok=True)
    large, small = arguments.output / "resnet.onnx", arguments.output / "small.onnx"
    if not large.exists():
        train_in_pytorch(x, y, arguments.epochs, large)

    model = sn.load(large)
    # ONNX Runtime works on blocks of 8 or 16 channels, and pads other widths.
    shrunk = model.shrink(x, y, sn.Budget(flops=0.25), epochs=arguments.epochs, round_to=8)
    shrunk.export(small)

    print(shrunk.report)
    for path, cost in ((large, model.cost), (small, shrunk.cost)):
        accuracy, seconds = measure(path, x_test, y_test)
        print(f"{path.name}: {cost.flops:,} FLOPs, accuracy {accuracy:.2%}, {seconds * 1e6:.0f} µs")


if __name__ == "__main__":
    main()
