"""Whether a narrower layer is ever slower: ``python -m benchmarks.widths``."""

import numpy as np

from benchmarks.kernels import convolution, dense, seconds

WIDTHS = range(1, 129)
FIXED = 32
PARTS = ("forward", "input gradient", "filter gradient")


def _trained(channels, width, **options):
    return [convolution(part, channels, width, **options)[0] for part in PARTS]


LAYERS = {
    "3x3, both sides": lambda n: _trained(n, n),
    "3x3, outputs": lambda n: _trained(FIXED, n),
    "3x3, inputs": lambda n: _trained(n, FIXED),
    "3x3 stride 2, outputs": lambda n: _trained(FIXED, n, stride=2),
    "1x1, outputs": lambda n: _trained(FIXED, n, taps=1),
    "depthwise": lambda n: _trained(n, n, depthwise=True),
    "dense, outputs": lambda n: [
        dense(*sizes)[0] for sizes in [(64, 256, n), (64, n, 256), (256, 64, n)]
    ],
}


def times(layer, n_passes=4):
    """Return a layer's time, forward and backward, at each width.

    Each pass goes through all the widths, so that a slow spell spoils none of them for good.
    """
    passes = [[seconds(LAYERS[layer](n), repeat=4) for n in WIDTHS] for _ in range(n_passes)]
    return np.min(passes, axis=0)


def main():
    print("| layer | worst ratio to a wider layer | at width | against width |\n|---|---|---|---|")
    for layer in LAYERS:
        measured = times(layer)
        rivals = [n + 1 + np.argmin(measured[n + 1 :]) for n in range(len(measured) - 1)]
        ratios = measured[:-1] / measured[rivals]
        worst = np.argmax(ratios)
        print(f"| {layer} | {ratios[worst]:.2f} | {WIDTHS[worst]} | {WIDTHS[rivals[worst]]} |")


if __name__ == "__main__":
    main()
