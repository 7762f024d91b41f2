"""PyTorch, eager and compiled, and ONNX Runtime on what it exports. Images are channels-last."""

import io

import torch
from torch import nn

from benchmarks import networks
from benchmarks.networks import Conv, Dense, Lstm, Residual


class Sum(nn.Module):
    def __init__(self, main, shortcut):
        super().__init__()
        self.main, self.shortcut = main, shortcut

    def forward(self, x):
        return torch.relu_(self.main(x) + self.shortcut(x))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Recurrent(nn.Module):
    """PyTorch's own LSTM has no peepholes and no projection as wide as its units: those loop."""

    def __init__(self, layer, channels):
        super().__init__()
        self.layer, units, self.width = layer, layer.units, layer.projection or layer.units
        self.is_plain = not (layer.peepholes or layer.projection)
        if self.is_plain:
            self.native = nn.LSTM(channels, units, batch_first=True)
            return
        self.input = nn.Linear(channels, 4 * units)
        self.state = nn.Parameter(torch.randn(self.width, 4 * units) * units**-0.5)
        self.peepholes = nn.Parameter(torch.zeros(3, units)) if layer.peepholes else None
        self.project = nn.Linear(units, self.width, False) if layer.projection else nn.Identity()

    def loop(self, x):
        h, c = (x.new_zeros(x.shape[0], n) for n in (self.width, self.layer.units))
        outputs, peeps = [], self.layer.peepholes and self.peepholes.unbind()
        for driven in self.input(x).unbind(1):
            i, j, f, o = torch.addmm(driven, h, self.state).chunk(4, 1)
            if peeps:
                i, f = i + peeps[0] * c, f + peeps[1] * c
            c = (f + 1).sigmoid() * c + i.sigmoid() * j.tanh()
            h = self.project((o + peeps[2] * c if peeps else o).sigmoid() * c.tanh())
            outputs.append(h)
        return torch.stack(outputs, 1)

    def forward(self, x):
        outputs = self.native(x)[0] if self.is_plain else self.loop(x)
        return outputs[:, -1] if self.layer.is_last else outputs


def _chain(layers, channels):
    """Return the layers as a module, and the width of its output."""
    modules = []
    for layer in layers:
        if isinstance(layer, Residual):
            (main, width), (shortcut, _) = (_chain(part, channels) for part in layer)
            modules.append(Sum(main, shortcut))
        elif isinstance(layer, Dense):
            width = layer.width
            modules += [nn.Linear(channels, width), *[nn.ReLU(inplace=True)] * layer.relu]
        elif isinstance(layer, Lstm):
            modules.append(Recurrent(layer, channels))
            width = modules[-1].width
        elif isinstance(layer, Conv):
            modules += _convolution(layer, channels)
            width = layer.width or channels
        else:
            width = channels
            modules.append(Function(lambda x: x.mean((2, 3))))
        channels = width
    return nn.Sequential(*modules), channels


def _convolution(layer, channels):
    width, stride, before = layer.width or channels, layer.stride, []
    if layer.taps == 1 < stride and channels < 8:
        # PyTorch 2.13 crashes in the gradient of such a layer, so the pixels are picked first.
        stride, before = 1, [Function(lambda x: x[..., :: layer.stride, :: layer.stride])]
    groups = 1 if layer.width else channels
    conv = nn.Conv2d(channels, width, layer.taps, stride, layer.taps // 2, 1, groups, bias=False)
    return [*before, conv, nn.BatchNorm2d(width), *[nn.ReLU(inplace=True)] * layer.relu]


def build(network, threads):
    """Return the network as a module that takes NHWC input."""
    torch.set_num_threads(threads)
    module, _ = _chain(network.layers, network.example[-1])
    if len(network.example) == 3:
        module.insert(0, Function(lambda x: x.permute(0, 3, 1, 2)))
    return module.to(memory_format=torch.channels_last)


def train(network, threads, transform=lambda module: module):
    module = build(network, threads)
    weights, run = list(module.parameters()), transform(module)
    descent = torch.optim.SGD(weights, networks.LEARNING_RATE, networks.MOMENTUM, fused=True)
    batch = network.batch()

    def step():
        x, y = map(torch.from_numpy, batch)
        descent.zero_grad()
        loss = nn.functional.cross_entropy(run(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, networks.CLIP_NORM, foreach=True)
        descent.step()
        return float(loss.detach())

    return step


def train_compiled(network, threads):
    return train(network, threads, torch.compile)


def infer_in_onnxruntime(network, threads):
    from onnxruntime import InferenceSession, SessionOptions

    example, file, settings = network.batch(1)[0], io.BytesIO(), SessionOptions()
    module = build(network, threads).eval()
    torch.onnx.export(module, torch.from_numpy(example), file, input_names=["input"], dynamo=False)
    settings.intra_op_num_threads = threads
    runtime, feeds = InferenceSession(file.getvalue(), settings), {"input": example}
    return lambda: runtime.run(None, feeds)
