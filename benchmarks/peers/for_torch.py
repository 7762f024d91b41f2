"""PyTorch, eager and compiled, and what it exports for ONNX Runtime. Images are channels-last."""

import io
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import nn

from benchmarks import networks


class Sum(nn.Module):
    def __init__(self, main, shortcut, relu):
        super().__init__()
        self.main, self.shortcut, self.relu = main, shortcut, relu

    def forward(self, x):
        total = self.main(x) + self.shortcut(x)
        return torch.relu_(total) if self.relu else total


class Gate(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x).sigmoid()[..., None, None]


class Coarser(nn.Sequential):
    def forward(self, x):
        coarse = super().forward(nn.functional.max_pool2d(x, 2))
        return torch.cat([nn.functional.interpolate(coarse, scale_factor=2), x], 1)


class SelfAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.into, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        operands = self.into(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*operands.unbind())
        return self.out(mixed.transpose(1, 2).flatten(2))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Recurrent(nn.Module):
    """PyTorch's own LSTM has no peepholes and no projection as wide as its units: those loop."""

    def __init__(self, layer, channels):
        super().__init__()
        is_gru = isinstance(layer, networks.Gru)
        self.layer, units, self.width = layer, layer.units, layer.units
        self.is_plain = is_gru or not (layer.peepholes or layer.projection)
        if self.is_plain:
            self.native = (nn.GRU if is_gru else nn.LSTM)(channels, units, batch_first=True)
            return
        self.width = layer.projection or units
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


def _chain(layers, channels, n_axes):
    """Return the layers as a module, and the width of its output.

    Convolutions slide along `n_axes` axes, which follow the channels. With none, channels are last.
    """
    modules = []
    for layer in layers:
        width = channels
        match layer:
            case networks.Dense(width, relu):
                modules += [nn.Linear(channels, width), *[nn.ReLU(inplace=True)] * relu]
            case networks.Conv():
                modules += _convolution(layer, channels, n_axes)
                width = layer.width or channels
            case networks.Residual():
                (main, width), (shortcut, _) = (_chain(x, channels, n_axes) for x in layer[:2])
                modules.append(Sum(main, shortcut, layer.relu))
            case networks.Gate(inner):
                modules.append(Gate(*_chain(inner, channels, n_axes)[0]))
            case networks.Coarser(inner):
                chain, added = _chain(inner, channels, n_axes)
                modules.append(Coarser(*chain))
                width += added
            case networks.Activation(name):
                modules.append({"swish": nn.SiLU, "gelu": nn.GELU}[name]())
            case networks.LayerNorm():
                modules.append(nn.LayerNorm(channels))
            case networks.SelfAttention(heads):
                modules.append(SelfAttention(channels, heads))
            case networks.MeanPool():
                axes = tuple(range(2, 2 + n_axes)) or (1,)
                modules.append(Function(lambda x, axes=axes: x.mean(axes)))
            case _:
                modules.append(Recurrent(layer, channels))
                width = modules[-1].width
        channels = width
    return nn.Sequential(*modules), channels


def _convolution(layer, channels, n_axes):
    width, stride, before = layer.width or channels, layer.stride, []
    if layer.taps == 1 < stride and channels < 8:
        # PyTorch 2.13 crashes in the gradient of such a layer, so the pixels are picked first.
        stride, before = 1, [Function(lambda x: x[..., :: layer.stride, :: layer.stride])]
    kind, norm = (nn.Conv2d, nn.BatchNorm2d) if n_axes == 2 else (nn.Conv1d, nn.BatchNorm1d)
    padding, groups = layer.taps // 2 * layer.dilation, 1 if layer.width else channels
    conv = kind(channels, width, layer.taps, stride, padding, layer.dilation, groups, bias=False)
    return [*before, conv, norm(width), *[nn.ReLU(inplace=True)] * layer.relu]


def build(network, threads):
    """Return the network as a module whose input has its channels last."""
    torch.set_num_threads(threads)
    n_axes = (len(network.example) - 1) * isinstance(network.layers[0], networks.Conv)
    module, _ = _chain(network.layers, network.example[-1], n_axes)
    if n_axes:
        module.insert(0, Function(lambda x: x.permute(0, n_axes + 1, *range(1, n_axes + 1))))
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


def exported(network):
    example, file = torch.from_numpy(network.batch(1)[0]), io.BytesIO()
    module = build(network, 1)
    # Untouched batch norms fold into equal biases, which the exporter shares, and then ONNX
    # Runtime's quantizer leaves their layers in floats.
    module(torch.from_numpy(network.batch(8)[0]))
    torch.onnx.export(module.eval(), example, file, input_names=["input"], dynamo=False)
    return file.getvalue()


def quantized(network):
    from onnxruntime import quantization

    feeds = ({"input": example[None]} for example in network.batch(8)[0])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "net.onnx")).write_bytes(exported(network))
        quantization.quantize_static(
            path, path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
        return path.read_bytes()
