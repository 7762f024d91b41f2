"""A PyTorch module from the layers and weights of a .tflite CNN, for those who have no source."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema
from torch import Tensor, nn

from benchmarks.peers.for_torch import Function

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_ACTIVATIONS = {
    schema.ActivationFunctionType.NONE: nn.Identity,
    schema.ActivationFunctionType.RELU: nn.ReLU,
}


class ChannelPadding(nn.Conv2d):
    """Appends channels of zeros. As a fixed convolution, it can be cut on either side."""

    def __init__(self, n_inputs: int, width: int) -> None:
        super().__init__(n_inputs, width, 1, bias=False)
        self.weight.data = torch.eye(width, n_inputs)[..., None, None]

    def forward(self, x: Tensor) -> Tensor:
        # A gradient of zero keeps the weight still, where none at all would upset Torch-Pruning.
        return nn.functional.conv2d(x, self.weight.detach() + 0 * self.weight)


def _weighted(layer: nn.Module, *weights: Tensor) -> nn.Module:
    for parameter, weight in zip(layer.parameters(), weights, strict=True):
        parameter.data.copy_(weight)
    return layer


def _convolution(options, before, after, weight: Tensor, bias: Tensor, groups: int) -> nn.Module:
    size, strides = weight.shape[2:], (options.strideH, options.strideW)
    high, wide = (
        max((after[axis + 1] - 1) * strides[axis] + size[axis] - before[axis + 1], 0)
        for axis in range(2)
    )
    is_even = high % 2 == wide % 2 == 0
    padding = (high // 2, wide // 2) if is_even else 0
    conv = nn.Conv2d(before[-1], after[-1], size, strides, padding, groups=groups)
    edges = [] if is_even else [nn.ZeroPad2d((wide // 2, -(-wide // 2), high // 2, -(-high // 2)))]
    return nn.Sequential(*edges, _weighted(conv, weight, bias))


def _layer(kind: str, options, before: list[int], after: list[int], weights: list) -> nn.Module:
    """Return one operator's module, given the shapes of its first input and of its output."""
    convolution = partial(_convolution, options, before, after)
    match kind:
        case "CONV_2D":
            return convolution(weights[0].permute(0, 3, 1, 2), weights[1], 1)
        case "DEPTHWISE_CONV_2D":
            return convolution(weights[0].permute(3, 0, 1, 2), weights[1], before[-1])
        case "FULLY_CONNECTED":
            return _weighted(nn.Linear(before[-1], after[-1]), *weights)
        case "PRELU":
            return _weighted(nn.PReLU(before[-1]), weights[0].flatten())
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D":
            pool = nn.MaxPool2d if kind == "MAX_POOL_2D" else nn.AvgPool2d
            size = options.filterHeight, options.filterWidth
            return pool(size, (options.strideH, options.strideW))
        case "PAD" if before[:-1] == after[:-1]:
            return ChannelPadding(before[-1], after[-1])
        case "RESHAPE" if after == [1, before[-1]]:
            return nn.Flatten()
        case "ADD":
            return Function(torch.add)
        case "SOFTMAX":
            return nn.Identity()
    raise ValueError(f"there is no PyTorch module for {kind} from {before} to {after}")


class TfliteModule(nn.Module):
    """Takes channels-last images, and gives one of the file's outputs, without its softmax."""

    def __init__(self, path: Path, output: str | None = None) -> None:
        super().__init__()
        model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
        graph = model.subgraphs[0]
        tensors = graph.tensors
        self.input, self.unit = graph.inputs[0], 1.0
        self.output = next(i for i in graph.outputs if output in (None, tensors[i].name.decode()))
        self.layers, self.activations, self.wires = nn.ModuleList(), nn.ModuleList(), []

        computed = {self.input, *(operator.outputs[0] for operator in graph.operators)}
        needed, operators = {self.output}, []
        for operator in reversed(graph.operators):
            if operator.outputs[0] in needed:
                needed.update(operator.inputs)
                operators.insert(0, operator)
        for operator in operators:
            code, options = model.operatorCodes[operator.opcodeIndex], operator.builtinOptions
            kind = _OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]
            sources, target = [i for i in operator.inputs if i in computed], operator.outputs[0]
            constants = [tensors[i] for i in operator.inputs if i not in computed]
            weights = [
                torch.tensor(model.buffers[t.buffer].data.view(np.float32).reshape(t.shape))
                for t in constants
                if t.type == schema.TensorType.FLOAT32
            ]
            before, after = (tensors[i].shape.tolist() for i in (sources[0], target))
            self.layers.append(_layer(kind, options, before, after, weights))
            self.activations.append(_ACTIVATIONS[getattr(options, "fusedActivationFunction", 0)]())
            self.wires.append((sources, target))

    def rescale_input(self, unit: float) -> None:
        """Divide the input by a unit and multiply the first filter by it, to the same effect."""
        self.unit *= unit
        next(self.parameters()).data *= unit

    def forward(self, x: Tensor) -> Tensor:
        values = {self.input: x.permute(0, 3, 1, 2) / self.unit}
        steps = zip(self.layers, self.activations, self.wires, strict=True)
        for layer, activation, (sources, target) in steps:
            values[target] = activation(layer(*(values[source] for source in sources)))
        return values[self.output]
