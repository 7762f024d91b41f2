"""PyTorch networks with several ends or open sizes.

Each has `inputs(n, size)`, which draws n examples, and `axes`, which names the open axes by end.
"""

import math

import torch
from torch import nn
from torch.nn import functional

IMAGE = {0: "batch", 2: "height", 3: "width"}
SEQUENCE = {0: "batch", 1: "length"}


def block(n_inputs, width, stride=1):
    return nn.Sequential(nn.Conv2d(n_inputs, width, 3, stride, 1), nn.BatchNorm2d(width), nn.ReLU())


class OnImages(nn.Module):
    def inputs(self, n, size):
        return {"image": torch.randn(n, 3, size + 8, 2 * size + 5)}


class Detector(OnImages):
    """A feature pyramid with shared heads."""

    axes = {
        "image": IMAGE,
        "boxes": {0: "batch", 1: "anchors"},
        "scores": {0: "batch", 1: "anchors"},
    }

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(block(3, 8), nn.MaxPool2d(3, 2, 1, ceil_mode=True))
        self.deep, self.lateral = block(8, 8, 2), nn.Conv2d(8, 8, 1)
        self.boxes, self.scores = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 6, 1)

    def forward(self, image):
        fine = self.stem(image)
        coarse = self.deep(fine)
        levels = self.lateral(fine) + functional.interpolate(coarse, fine.shape[2:]), coarse
        boxes, scores = (
            torch.cat([head(x).permute(0, 2, 3, 1).reshape(x.shape[0], -1, n) for x in levels], 1)
            for head, n in ((self.boxes, 4), (self.scores, 3))
        )
        return boxes, scores.sigmoid()


class UNet(OnImages):
    """It pads what it has enlarged to the size of the skip, and also classifies."""

    axes = {"image": IMAGE, "mask": IMAGE, "kind": {0: "batch"}}

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = block(3, 6), block(6, 8), block(12, 6)
        self.up, self.mask, self.kind = (
            nn.ConvTranspose2d(8, 6, 2, 2),
            nn.Conv2d(6, 2, 1),
            nn.Linear(8, 3),
        )

    def forward(self, image):
        skip = self.first(functional.pad(image, (1, 1, 2, 0), "reflect"))
        low = self.second(functional.avg_pool2d(skip, 2))
        up = self.up(low)
        rows, columns = skip.size(2) - up.size(2), skip.size(3) - up.size(3)
        up = functional.pad(up, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
        mask = self.mask(self.third(torch.cat([skip, up], 1)))
        mask = functional.interpolate(mask, image.shape[2:], mode="bilinear")
        return mask, self.kind(low.flatten(2).mean(2))


class Enlarger(OnImages):
    axes = {"image": IMAGE, "large": {0: "batch", 2: "rows", 3: "columns"}}

    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = block(3, 6), nn.Conv2d(6, 16, 3), nn.Conv2d(4, 3, 1)
        self.norm = nn.GroupNorm(2, 4)

    def forward(self, image):
        x = functional.avg_pool2d(self.first(image), 3, 2, 1, count_include_pad=False)
        x = self.norm(functional.pixel_shuffle(self.second(x), 2))
        return functional.interpolate(self.last(x)[..., 1:-1, ::2], scale_factor=2.0)


class Streaming(nn.Module):
    """A state with its layers first, a scalar, and a flag for each example."""

    state = {1: "batch"}
    axes = {"chunk": SEQUENCE, "h": state, "c": state, "gain": {}, "is_new": {0: "batch"}}
    axes |= {"speech": SEQUENCE, "next_h": state, "next_c": state}

    def __init__(self):
        super().__init__()
        self.first, self.lstm, self.last = (
            nn.Conv1d(2, 8, 3, padding=1),
            nn.LSTM(8, 5, 2),
            nn.Linear(5, 1),
        )

    def inputs(self, n, size):
        state = {name: torch.randn(2, n, 5) for name in "hc"}
        settings = {"gain": torch.rand(()), "is_new": torch.arange(n) % 2 == 1}
        return {"chunk": torch.randn(n, size, 2)} | state | settings

    def forward(self, chunk, h, c, gain, is_new):
        x = self.first(chunk.transpose(1, 2) * (1 + gain)).relu().permute(2, 0, 1)
        y, state = self.lstm(x, (h, torch.where(is_new[None, :, None], 0.0, c)))
        return self.last(y)[..., 0].T.sigmoid(), *state


class TimeFirst(nn.Module):
    axes = {"series": {0: "steps", 1: "n"}, "each": {0: "steps", 1: "n"}, "last": {0: "n"}}

    def __init__(self):
        super().__init__()
        self.first, self.gru, self.last = nn.Linear(3, 8), nn.GRU(8, 6), nn.Linear(6, 2)

    def inputs(self, n, size):
        return {"series": torch.randn(size, n, 3)}

    def forward(self, series):
        y = self.last(self.gru(self.first(series).relu())[0])
        return y, y[-1]


class Text(nn.Module):
    """Tokens, a padding mask, learned positions, a causal mask, and rows for a loss."""

    axes = {"ids": SEQUENCE, "mask": SEQUENCE, "logits": {0: "tokens"}, "best": SEQUENCE}
    axes |= {"pooled": {0: "batch"}}

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Parameter(torch.randn(1, 40, 8))
        self.heads, self.hidden, self.last = nn.Linear(8, 24), nn.Linear(8, 12), nn.Linear(12, 20)

    def inputs(self, n, size):
        mask = torch.arange(size) <= torch.randint(size, (n, 1))
        return {"ids": torch.randint(20, (n, size)), "mask": mask.int()}

    def forward(self, ids, mask):
        n, length = ids.shape
        x = self.words(ids) + self.places[:, :length]
        q, k, v = self.heads(x).view(n, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        places = torch.arange(length)
        sees = (places[:, None] >= places) & (
            mask[:, None, None, :].expand(n, 1, length, length) > 0
        )
        weights = (q @ k.transpose(2, 3) / math.sqrt(4)).masked_fill(~sees, -1e4).softmax(-1)
        x = functional.layer_norm(x + (weights @ v).transpose(1, 2).reshape(n, length, -1), (8,))
        hidden = self.hidden(x).relu()
        logits = self.last(hidden)
        return logits.view(-1, 20), logits.argmax(-1), logits.sum(1) / length


class BestBoxes(OnImages):
    """For one image: it picks by its own scores, and hands out its anchors."""

    axes = {"image": {}, "boxes": {}, "indices": {}, "anchors": {}}

    def __init__(self):
        super().__init__()
        self.first, self.head = block(3, 8, 2), nn.Conv2d(8, 5, 1)
        self.register_buffer("anchors", torch.rand(7, 4))

    def forward(self, image):
        rows = self.head(self.first(image)).flatten(2).transpose(1, 2)
        indices = rows[..., 4].topk(3).indices[0]
        return rows[:, indices, :4], indices, self.anchors * 2


NETWORKS = [Detector, UNet, Enlarger, Streaming, TimeFirst, Text, BestBoxes]
