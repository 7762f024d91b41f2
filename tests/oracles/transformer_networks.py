"""Transformers and GRUs as PyTorch and Keras users write them. Each takes [batch, steps, 12]."""

import torch
from torch import nn
from torch.nn import functional

STEPS, WIDTH, HEADS, SIZE = 5, 12, 3, 4


class Encoder(nn.Module):
    """One matrix for the queries, the keys and the values, with time first."""

    def __init__(self, padded=False, causal=False, **options):
        super().__init__()
        self.padded, self.causal = padded, causal
        self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 16, batch_first=True, **options)

    def forward(self, x):
        steps = x.shape[1]
        padding = (x[..., 0] > 0.5) & (torch.arange(steps) > 0) if self.padded else None
        order = torch.full((steps, steps), -torch.inf).triu(1) if self.causal else None
        return self.layer(x, order, padding, self.causal)


class Across(nn.Module):
    """Asked for its weights, PyTorch's layer merges the heads with the examples."""

    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)

    def forward(self, x):
        memory = x[:, 1:].tanh()
        return self.attention(x[:, :2], memory, memory)[0]


class Packed(nn.Module):
    """One matrix, reshaped to [..., 3, heads, size]."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        qkv = self.qkv(self.norm(x)).reshape(*x.shape[:2], 3, HEADS, SIZE)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.out(y.transpose(1, 2).reshape(x.shape))


class Separate(nn.Module):
    """Three matrices, with an RMS norm, a filled mask and products by `einsum`."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(WIDTH))
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x):
        y = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.gain
        q, k, v = (f(y).view(*x.shape[:2], HEADS, SIZE) for f in (self.q, self.k, self.v))
        scores = torch.einsum("bthd,bshd->bhts", q, k) / SIZE**0.5
        weights = scores.masked_fill(x[:, None, None, :, 0] > 0, -1e9).softmax(-1)
        y = torch.einsum("bhts,bshd->bthd", weights, v).flatten(2)
        return functional.gelu(self.out(y), approximate="tanh")


class Rotary(nn.Module):
    """Positions that turn the queries and the keys, and fewer heads of keys than of queries."""

    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.q, self.out = nn.Linear(WIDTH, 4 * SIZE), nn.Linear(4 * SIZE, WIDTH)
        self.k, self.v = nn.Linear(WIDTH, 2 * SIZE), nn.Linear(WIDTH, 2 * SIZE)
        self.register_buffer("angles", torch.arange(20)[:, None] * torch.tensor([1, 0.1] * 2))

    def turned(self, x):
        angles = self.angles[: x.shape[2]]
        return x * angles.cos() + torch.cat([-x[..., 2:], x[..., :2]], -1) * angles.sin()

    def forward(self, x):
        y = self.norm(x)
        q, k, v = (f(y).unflatten(2, (-1, SIZE)).transpose(1, 2) for f in (self.q, self.k, self.v))
        y = functional.scaled_dot_product_attention(
            self.turned(q), self.turned(k), v, is_causal=True, enable_gqa=True
        )
        return self.out(y.transpose(1, 2).flatten(2))


TORCH = {
    "encoder": lambda: Encoder(activation="gelu"),
    "padded": lambda: Encoder(padded=True, norm_first=True),
    "causal": lambda: Encoder(causal=True),
    "across": Across,
    "packed": Packed,
    "separate": Separate,
    "rotary": Rotary,
}


def from_torch(name):
    """Return a network whose weights all differ, since an exporter merges equal ones."""
    torch.manual_seed(0)
    network = TORCH[name]().eval()
    for parameter in network.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape)
    return network


def attention(L, x):
    y = L.LayerNormalization()(x)
    return L.Dense(4, "gelu")(x + L.MultiHeadAttention(HEADS, SIZE)(y, y))


def causal_attention(L, x):
    y = L.MultiHeadAttention(HEADS, SIZE, 2)(x, x, use_causal_mask=True)
    return L.LayerNormalization(epsilon=1e-6)(x + y)


def gru(L, x):
    return L.Dense(3)(L.GRU(4)(L.GRU(6, return_sequences=True)(x)))


def unrolled_gru(L, x):
    first = L.GRU(6, return_sequences=True, unroll=True, go_backwards=True)
    return L.Dense(3)(L.GRU(4, reset_after=False, unroll=True)(first(x)))


KERAS = {f.__name__: f for f in (attention, causal_attention, gru, unrolled_gru)}
