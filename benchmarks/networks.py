"""The benchmark networks as plain data, which each library turns into layers of its own."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

N_CLASSES = 10
LEARNING_RATE, MOMENTUM, CLIP_NORM = 0.01, 0.9, 5.0


class Dense(NamedTuple):
    width: int
    relu: bool = True


class Conv(NamedTuple):
    """A convolution with SAME padding, then batch norm. With no width it is depthwise.

    It slides over images or over sequences, whichever it is given.
    """

    width: int | None
    taps: int = 3
    stride: int = 1
    relu: bool = True
    dilation: int = 1


class Residual(NamedTuple):
    """The sum of two chains of layers."""

    main: list[Layer]
    shortcut: list[Layer]
    relu: bool = True


class Gate(NamedTuple):
    """Scales each channel by the sigmoid of what some layers make of an image."""

    layers: list[Layer]


class Coarser(NamedTuple):
    """Applies layers at half the resolution, and joins their enlarged output to its input.

    It halves by the greatest of four pixels, and doubles by repeating each.
    """

    layers: list[Layer]


class Activation(NamedTuple):
    """``"swish"``, or the exact ``"gelu"``."""

    name: str


class LayerNorm(NamedTuple):
    """Normalizes each step of a sequence."""


class SelfAttention(NamedTuple):
    """Attention with its four projections, each as wide as the input."""

    heads: int


class MeanPool(NamedTuple):
    """The mean over all pixels or steps."""


class Lstm(NamedTuple):
    """An LSTM over a batch of sequences. If it `is_last`, it gives only its last output."""

    units: int
    peepholes: bool = False
    projection: int | None = None
    is_last: bool = False


class Gru(NamedTuple):
    """Likewise a GRU. Each library puts the reset gate where its own layer has it."""

    units: int
    is_last: bool = False


Layer = (
    Dense | Conv | Residual | Gate | Coarser | Activation | LayerNorm | SelfAttention | MeanPool
    | Lstm | Gru
)  # fmt: skip
LOGITS = Dense(N_CLASSES, relu=False)
SWISH, GELU = Activation("swish"), Activation("gelu")


class Network(NamedTuple):
    layers: list[Layer]
    example: tuple[int, ...]
    batch_size: int

    def batch(self, size: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return seeded inputs and labels."""
        rng, size = np.random.default_rng(1), size or self.batch_size
        return rng.random((size, *self.example), np.float32), rng.integers(N_CLASSES, size=size)

    def smallest(self) -> Network:
        """Return the same layers on two small examples, to try code and not to time it."""
        return Network(self.layers, tuple(min(size, 8) for size in self.example), 2)


def _resnet8(*widths: tuple[int, int], taps: int = 3) -> list[Layer]:
    """Return a stem and three blocks, given each block's inner and outer width."""
    layers: list[Layer] = [Conv(widths[0][1], taps)]
    for stride, (inner, outer) in zip((1, 2, 2), widths, strict=True):
        shortcut: list[Layer] = [Conv(outer, 1, stride, relu=False)] if stride > 1 else []
        main: list[Layer] = [Conv(inner, taps, stride), Conv(outer, taps, relu=False)]
        layers.append(Residual(main, shortcut))
    return [*layers, MeanPool(), LOGITS]


def _mobilenet(stem: int, *widths: int, taps: int = 3) -> list[Layer]:
    layers: list[Layer] = [Conv(stem)]
    for width, stride in zip(widths, (1, 2, 1, 2, 1), strict=True):
        layers += [Conv(None, taps, stride), Conv(width, taps=1)]
    return [*layers, MeanPool(), LOGITS]


def _added(*layers: Layer) -> Residual:
    return Residual(list(layers), [], relu=False)


def _encoder(width: int, heads: int, hidden: int, depth: int) -> list[Layer]:
    """Return a transformer that normalizes ahead of each branch."""
    block = [
        _added(LayerNorm(), SelfAttention(heads)),
        _added(LayerNorm(), Dense(hidden, relu=False), GELU, Dense(width, relu=False)),
    ]
    return [Dense(width, relu=False), *block * depth, LayerNorm(), MeanPool(), LOGITS]


def _mbconv(channels: int, *blocks: tuple[int, int, int, int]) -> list[Layer]:
    """Return EfficientNet's blocks, given each one's inner and outer width, taps and stride."""
    layers: list[Layer] = [Conv(channels, stride=2, relu=False), SWISH]
    for inner, outer, taps, stride in blocks:
        squeeze = [MeanPool(), Dense(channels // 4, relu=False), SWISH, Dense(inner, relu=False)]
        block = [Conv(inner, 1, relu=False), SWISH, Conv(None, taps, stride, relu=False), SWISH]
        block += [Gate(squeeze), Conv(outer, 1, relu=False)]
        layers += [_added(*block)] if (stride, outer) == (1, channels) else block
        channels = outer
    return [*layers, MeanPool(), LOGITS]


def _unet(width: int, *deeper: int) -> list[Layer]:
    pair = [Conv(width), Conv(width)]
    return [*pair, Coarser(_unet(*deeper)), *pair] if deeper else [Conv(width)]


def _tcn(width: int, taps: int, *dilations: int) -> list[Layer]:
    blocks = [_added(Conv(width, taps, dilation=dilation)) for dilation in dilations]
    return [Conv(width, taps), *blocks, MeanPool(), LOGITS]


def resnet50() -> Network:
    """Return a network with ResNet-50's blocks, for timing how long planning takes."""
    layers: list[Layer] = [Conv(64, 7, 4)]
    for stage, n_blocks in enumerate((3, 4, 6, 3)):
        for block in range(n_blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            main = [Conv(width, 1), Conv(width, 3, stride), Conv(4 * width, 1, relu=False)]
            layers.append(Residual(main, [] if block else [Conv(4 * width, 1, stride, False)]))
    return Network([*layers, MeanPool(), LOGITS], (224, 224, 3), 8)


NETWORKS = {
    "tiny": Network([LOGITS], (4,), 16),
    "mlp": Network([Dense(256), Dense(128), LOGITS], (784,), 128),
    "resnet8": Network(_resnet8((16, 16), (32, 32), (64, 64)), (28, 28, 1), 64),
    "pruned": Network(_resnet8((5, 7), (13, 19), (27, 37)), (28, 28, 1), 64),
    "mobile": Network(_mobilenet(16, 32, 64, 64, 128, 128), (28, 28, 1), 64),
    "wide": Network(_resnet8((64, 64), (128, 128), (256, 256)), (32, 32, 3), 16),
    "lstm": Network(
        [Lstm(64, True), Lstm(64, False, 64), Lstm(32, True, 64), Lstm(64, is_last=True), LOGITS],
        (28, 28),
        16,
    ),
    "encoder": Network(_encoder(width=96, heads=4, hidden=192, depth=3), (49, 16), 32),
    "mbconv": Network(
        _mbconv(16, (64, 24, 3, 2), (96, 24, 3, 1), (96, 40, 5, 2), (160, 40, 5, 1)),
        (64, 64, 3),
        32,
    ),
    "unet": Network([*_unet(8, 16, 32, 64), MeanPool(), LOGITS], (128, 128, 1), 4),
    "tcn": Network(_tcn(32, 5, 2, 4, 8, 16), (256, 6), 32),
    "gru": Network([Gru(64), Gru(64, is_last=True), LOGITS], (50, 12), 32),
}

# The same kinds of network at other widths, filters, images and batches.
VARIATIONS = {
    "mlp-b": Network([Dense(300), Dense(100), Dense(50), LOGITS], (200,), 32),
    "resnet8-b": Network(_resnet8((24, 24), (48, 48), (96, 96)), (40, 40, 3), 20),
    "resnet8-5x5": Network(_resnet8((16, 16), (32, 32), (64, 64), taps=5), (28, 28, 1), 32),
    "pruned-b": Network(_resnet8((9, 11), (6, 23), (43, 30)), (32, 32, 3), 100),
    "mobile-5x5": Network(_mobilenet(24, 40, 72, 72, 100, 100, taps=5), (48, 48, 3), 25),
}
