"""Small networks of the common kinds, in plain PyTorch. Each entry has the shape of one example."""

import itertools

import torch
from torch import nn
from torch.nn import functional as F


def conv(n_in, n_out, size=3, stride=1, groups=1, act=nn.ReLU):
    layer = nn.Conv2d(n_in, n_out, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(n_out), act())


def head(width):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 5))


class Joined(nn.Module):
    def __init__(self, join, *body):
        super().__init__()
        self.join, self.body = join, nn.Sequential(*body)

    def forward(self, x):
        return self.join(x, self.body(x))


def residual(*body):
    return Joined(torch.add, *body)


def dense(n_in):
    body = nn.BatchNorm2d(n_in), nn.ReLU(), nn.Conv2d(n_in, 4, 3, padding=1)
    return Joined(lambda x, y: torch.cat([x, y], 1), *body)


def inverted(act, gate=None):
    squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(12, 4, 1), nn.ReLU(), nn.Conv2d(4, 12, 1)
    excite = [Joined(torch.mul, *squeeze, gate())] if gate else []
    body = conv(6, 12, 1, act=act), conv(12, 12, 5, groups=12, act=act), *excite
    return nn.Sequential(
        conv(3, 6, stride=2, act=act), residual(*body, conv(12, 6, 1, act=nn.Identity)), head(6)
    )


class BasicBlock(nn.Module):
    def __init__(self, body, shortcut):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

    def forward(self, x):
        return F.relu(self.body(x) + self.shortcut(x))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down1, self.down2, self.middle = conv(3, 4), conv(4, 6), conv(6, 6)
        self.up, self.mix = nn.ConvTranspose2d(6, 5, 3, 2, 1, 1), conv(11, 4)
        self.out = nn.Conv2d(12, 3, 1)

    def forward(self, x):
        first = self.down1(F.pad(x, [1, 1, 1, 1], "reflect"))
        second = self.down2(F.max_pool2d(first, 2))
        y = self.mix(torch.cat([second, self.up(self.middle(F.max_pool2d(second, 2)))], 1))
        ups = [F.interpolate(y, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")]
        return self.out(torch.cat([first, *ups], 1))


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.rnn = kind(4, 6, batch_first=True, **options)
        self.fc = nn.Linear(12 if self.rnn.bidirectional else 6, 5)

    def forward(self, x):
        return self.fc(self.rnn(x)[0][:, -1])


IMAGE = (3, 12, 10)
NETWORKS = {
    "resnet": (IMAGE, lambda: nn.Sequential(
        conv(3, 8, 7, 2), nn.MaxPool2d(3, 2, 1), residual(conv(8, 6), conv(6, 8, act=nn.Identity)),
        nn.ReLU(), conv(8, 12, groups=2), head(12),
    )),
    "vgg": (IMAGE, lambda: nn.Sequential(
        nn.Conv2d(3, 6, 3), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(6, 7, 2, dilation=2), nn.ReLU(), nn.Flatten(),
        nn.Dropout(), nn.Linear(105, 8), nn.ReLU(), nn.Linear(8, 5),
    )),
    "densenet": (IMAGE, lambda: nn.Sequential(
        conv(3, 6), dense(6), dense(10), nn.AvgPool2d(3, 2, 1, ceil_mode=True), head(14),
    )),
    "mobilenet_v2": (IMAGE, lambda: inverted(nn.ReLU6)),
    "mobilenet_v3": (IMAGE, lambda: inverted(nn.Hardswish, nn.Hardsigmoid)),
    "efficientnet": (IMAGE, lambda: inverted(nn.SiLU, nn.Sigmoid)),
    "unet": ((3, 10, 6), UNet),
    "cnn_1d": ((3, 20), lambda: nn.Sequential(
        nn.Conv1d(3, 6, 5, padding=2), nn.BatchNorm1d(6), nn.LeakyReLU(), nn.MaxPool1d(2),
        nn.Conv1d(6, 4, 3, 2), nn.ELU(), nn.Flatten(), nn.Linear(16, 5),
    )),
    "mlp": ((4, 7), lambda: nn.Sequential(
        nn.Linear(7, 9), nn.GELU(), nn.Linear(9, 6), nn.LayerNorm(6), nn.GELU("tanh"),
        nn.Flatten(), nn.Linear(24, 5), nn.Softmax(1),
    )),
    "lstm": ((5, 4), lambda: Recurrent(nn.LSTM, num_layers=2)),
    "bidirectional_lstm": ((5, 4), lambda: Recurrent(nn.LSTM, bidirectional=True)),
    "gru": ((5, 4), lambda: Recurrent(nn.GRU, bidirectional=True)),
}  # fmt: skip


def build(name):
    """Return a network, whose batch norms are not the identity, and its input shape."""
    torch.manual_seed(0)
    shape, make = NETWORKS[name]
    network = make().eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            for vector in (module.weight, module.running_var):
                nn.init.uniform_(vector, 0.5, 2)
            for vector in (module.bias, module.running_mean):
                nn.init.normal_(vector, 0.1, 0.2)
    return network, shape


def build_with_distinct_weights(name):
    """Return a network whose parameters all differ, and reach the file as they are."""
    network, shape = build(name)
    for module in list(network.modules()):
        layers = list(module) if isinstance(module, nn.Sequential) else []
        for index, (first, second) in enumerate(itertools.pairwise(layers)):
            if isinstance(first, nn.Conv1d | nn.Conv2d) and hasattr(second, "running_mean"):
                module[index] = nn.utils.fuse_conv_bn_eval(first, second)
                module[index + 1] = nn.Identity()
    values = nn.utils.parameters_to_vector(network.parameters())
    distinct = torch.linspace(-0.3, 0.41, len(values))[torch.randperm(len(values))]
    nn.utils.vector_to_parameters(distinct, network.requires_grad_().parameters())
    for key, parameter in network.named_parameters():
        # A gate's two biases become one. Only the candidate of a GRU keeps both.
        if "bias_hh" in key:
            n_kept = len(parameter) // 3 if name == "gru" else 0
            parameter.data[: len(parameter) - n_kept] = 0
    return network, shape


def resnet18():
    def block(n_in, width):
        stride = width // n_in
        body = conv(n_in, width, 3, stride), conv(width, width, act=nn.Identity)
        return BasicBlock(body, conv(n_in, width, 1, 2, act=nn.Identity) if stride > 1 else None)

    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    blocks = itertools.starmap(block, itertools.pairwise(widths))
    ending = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1), *blocks, *ending).eval()
