"""Small networks of the common kinds, for the layers of Keras 2 or Keras 3."""

from functools import reduce

import numpy as np


def through(x, *steps):
    return reduce(lambda y, step: step(y), steps, x)


def mlp(L, x):
    return through(
        x, L.Dense(9, "gelu", name="first"), L.BatchNormalization(), L.Dense(8),
        L.LayerNormalization(), L.Dense(8, "selu"), L.PReLU(), L.Dense(3, "softmax"),
    )  # fmt: skip


def cnn(L, x):
    return through(
        x, L.Conv2D(6, 3, 2, "same"), L.BatchNormalization(), L.ReLU(),
        L.AveragePooling2D(3, 1, "same"), L.Conv2D(8, 3, padding="same"), L.LayerNormalization(),
        L.MaxPool2D(), L.Conv2D(4, 1, name="first"), L.LeakyReLU(), L.Flatten(), L.Dense(5),
    )  # fmt: skip


def efficientnet(L, x):
    x = through(
        x, L.Rescaling(0.5, -1), L.Normalization(mean=[0.1, 0.2, 0.3], variance=[1, 2, 3]),
        L.ZeroPadding2D(((0, 1), (0, 1))), L.Conv2D(6, 3, 2, use_bias=False),
        L.BatchNormalization(), L.ReLU(6.0),
    )  # fmt: skip
    wide = through(
        x, L.Conv2D(12, 1, name="first"), L.BatchNormalization(), L.Activation("swish"),
        L.DepthwiseConv2D(3, padding="same"), L.BatchNormalization(), L.Activation("swish"),
    )  # fmt: skip
    gate = through(
        wide, L.GlobalAveragePooling2D(), L.Reshape((1, 1, 12)), L.Conv2D(4, 1, activation="relu"),
        L.Conv2D(12, 1, activation="hard_sigmoid"),
    )  # fmt: skip
    x += through([wide, gate], L.Multiply(), L.Conv2D(6, 1), L.Dropout(0.2))
    return through(x, L.SeparableConv2D(7, 3, 2, "same"), L.GlobalAveragePooling2D(), L.Dense(5))


def unet(L, x):
    skip = L.Conv2D(4, 3, padding="same", activation="relu", name="first")(x)
    low = L.Conv2D(6, 3, padding="same", activation="relu", dilation_rate=2)(L.MaxPool2D()(skip))
    ups = [L.Conv2DTranspose(5, 3, 2, "same"), L.Conv2DTranspose(5, 2, 2), L.UpSampling2D()]
    ups.append(L.UpSampling2D(interpolation="bilinear"))
    return L.Conv2D(3, 1, activation="softmax")(L.Concatenate()([skip, *(up(low) for up in ups)]))


def cnn_1d(L, x):
    return through(
        x, L.Conv1D(6, 3, activation="relu", name="first"),
        L.Conv1D(6, 3, padding="causal", dilation_rate=2), L.BatchNormalization(), L.MaxPool1D(),
        L.SeparableConv1D(5, 2), L.Dense(7), L.LayerNormalization(), L.GlobalAveragePooling1D(),
        L.Dense(3),
    )  # fmt: skip


def lstm(L, x):
    first = L.LSTM(6, return_sequences=True, name="first")
    return through(x, first, L.Bidirectional(L.LSTM(4)), L.Dense(3))


def gru(L, x):
    first = L.GRU(6, return_sequences=True, name="first")
    return through(x, first, L.GRU(4, reset_after=False, go_backwards=True), L.Dense(3))


IMAGE, SEQUENCE = (12, 10, 3), (8, 3)
NETWORKS = {
    mlp: (7,), cnn: IMAGE, efficientnet: IMAGE, unet: IMAGE, cnn_1d: SEQUENCE, lstm: SEQUENCE,
    gru: SEQUENCE,
}  # fmt: skip


def build(keras, network):
    """Return a model whose every weight matters, with a layer named "first" that can be cut."""
    keras.utils.set_random_seed(0)
    model = keras.Model(x := keras.Input(NETWORKS[network]), network(keras.layers, x), name="net")
    rng = np.random.default_rng(0)
    model.set_weights([w + rng.uniform(0, 0.1, w.shape) for w in model.get_weights()])
    return model
