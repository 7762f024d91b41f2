"""The panel's PyTorch modules. Each takes examples as its file does, and ends before a softmax."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class ChannelsFirst(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(-1, 1)


class Affine(nn.Module):
    """A change of units, which is not trained."""

    def __init__(self, scale: Tensor, offset: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale)
        self.register_buffer("offset", offset)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.offset


def _normed(n_inputs: int, width: int, size: int, stride: int = 1, groups: int = 1) -> list:
    conv = nn.Conv2d(n_inputs, width, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(width)]


def _plain(*widths: int) -> list[nn.Module]:
    return [m for a, b in pairwise(widths) for m in (nn.Conv2d(a, b, 3, padding=1), nn.ReLU())]


def _dense(*widths: int, activation: type[nn.Module] = nn.ReLU) -> list[nn.Module]:
    return [m for a, b in pairwise(widths) for m in (nn.Linear(a, b), activation())][:-1]


def _pooled_head(n_inputs: int, n_classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(n_inputs, n_classes)]


def mobilenet() -> nn.Module:
    layers = [*_normed(1, 16, 3, 2), nn.ReLU6()]
    for before, after in pairwise([16, 24, 24, 40, 40, 64, 64]):
        wide, stride = 4 * before, 2 if 24 <= before < after else 1
        block = [*_normed(before, wide, 1), nn.ReLU6(), *_normed(wide, wide, 3, stride, wide)]
        block += [nn.ReLU6(), *_normed(wide, after, 1)]
        layers.append((Residual if before == after else nn.Sequential)(*block))
    return nn.Sequential(*layers, *_normed(64, 192, 1), nn.ReLU6(), *_pooled_head(192, 10))


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lower = nn.LSTM(13, 128, batch_first=True)
        self.upper = nn.LSTM(128, 128, batch_first=True)
        self.head = nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.upper(self.lower(x)[0])[0][:, -1])


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down1 = nn.Sequential(*_plain(3, 16, 16))
        self.down2 = nn.Sequential(nn.MaxPool2d(2), *_plain(16, 32))
        self.bottom = nn.Sequential(
            nn.MaxPool2d(2), *_plain(32, 48, 48), nn.ConvTranspose2d(48, 32, 2, 2)
        )
        self.up2 = nn.Sequential(*_plain(64, 32), nn.ConvTranspose2d(32, 16, 2, 2))
        self.up1 = nn.Sequential(*_plain(32, 16), nn.Conv2d(16, 3, 1))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.down1(x)
        coarse = self.down2(fine)
        coarse = self.up2(torch.cat([coarse, self.bottom(coarse)], 1))
        return self.up1(torch.cat([fine, coarse], 1))


def vgg() -> nn.Module:
    layers = []
    for before, after in pairwise([3, 16, 32, 64]):
        layers += [*_plain(before, after, after), nn.MaxPool2d(2)]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.3), *_dense(1024, 128, 64, 10))
    for weight in module.parameters():
        if weight.ndim > 1:
            nn.init.kaiming_normal_(weight)
    return module


def letters() -> nn.Module:
    return nn.Sequential(*_dense(16, 256, 256, 256, 26, activation=nn.GELU))


def diamonds() -> nn.Module:
    layers = []
    for before, after in pairwise([26, 256, 128, 64]):
        layers += [nn.Linear(before, after), nn.BatchNorm1d(after), nn.SiLU()]
    dollars = Affine(torch.tensor(4000.0), torch.tensor(4000.0))
    return nn.Sequential(*layers, nn.Linear(64, 1), dollars)


class _Block(nn.Module):
    def __init__(self, n_inputs: int, width: int) -> None:
        super().__init__()
        stride = width // n_inputs
        self.conv1, self.bn1 = _normed(n_inputs, width, 3, stride)
        self.conv2, self.bn2 = _normed(width, width, 3)
        self.downsample = nn.Sequential(*_normed(n_inputs, width, 1, 2) if stride > 1 else [])

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> nn.Module:
    """Return He et al.'s network, with the names that timm's weights have."""
    module = nn.Sequential()
    module.conv1, module.bn1 = _normed(3, 64, 7, 2)
    module.act1, module.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for index, (before, after) in enumerate(pairwise([64, 64, 128, 256, 512]), 1):
        blocks = nn.Sequential(_Block(before, after), _Block(after, after))
        module.add_module(f"layer{index}", blocks)
    module.pool, module.flatten, module.fc = _pooled_head(512, 1000)
    return module


class Encoder(nn.Module):
    """PyTorch's own encoder, which reads the rows of a digit as its tokens."""

    def __init__(self, norm_first: bool) -> None:
        super().__init__()
        self.embedding, self.head = nn.Linear(8, 64), nn.Linear(64, 10)
        self.positions = nn.Parameter(0.1 * torch.randn(1, 8, 64))
        layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True, norm_first=norm_first)
        norm = nn.LayerNorm(64) if norm_first else None
        self.encoder = nn.TransformerEncoder(layer, 3, norm, enable_nested_tensor=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(self.embedding(x) + self.positions).mean(1))


class Attention(nn.Module):
    """Self-attention as timm writes it, with sizes that follow from the weights."""

    def __init__(self, width: int, num_heads: int) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.num_heads = num_heads

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(x).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        y = nn.functional.scaled_dot_product_attention(*parts)
        return self.out(y.transpose(1, 2).flatten(2))


class Vit(nn.Module):
    """A vision transformer (Dosovitskiy et al., 2021) on 16 patches and a class token."""

    def __init__(self, width: int = 64, hidden: int = 128) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, width, 7, 7)
        self.token = nn.Parameter(0.1 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.1 * torch.randn(1, 17, width))
        self.blocks = nn.Sequential()
        for _ in range(4):
            self.blocks.append(Residual(nn.LayerNorm(width), Attention(width, 4)))
            mlp = _dense(width, hidden, width, activation=nn.GELU)
            self.blocks.append(Residual(nn.LayerNorm(width), *mlp))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.norm(self.blocks(x))[:, 0])


# The rest take the weights of the networks of the same names in `keras_networks`.


def watch() -> nn.Module:
    layers = [ChannelsFirst()]
    for before, after in pairwise([6, 32, 64, 96, 96]):
        layers += [nn.Conv1d(before, after, 5, padding=2), nn.BatchNorm1d(after, 1e-3)]
        layers += [nn.ReLU(), nn.MaxPool1d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), *_dense(96, 64, 7))


def borehole() -> nn.Module:
    """Return the network with its units apart from its weights, as it was trained."""
    before, after = (Affine(torch.ones(size), torch.zeros(size)) for size in (8, 4))
    return nn.Sequential(before, *_dense(8, 128, 128, 128, 4), after)


def normed() -> nn.Module:
    layers = [ChannelsFirst()]
    for before, after in pairwise([1, 24, 48, 64]):
        layers += [*_plain(before, after), nn.BatchNorm2d(after, 1e-3), nn.MaxPool2d(2)]
    layers += [*_plain(64, 96), nn.BatchNorm2d(96, 1e-3)]
    return nn.Sequential(*layers, *_pooled_head(96, 10))
