"""Random chains of ONNX nodes with random attributes. Many of them mix the examples."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Chain:
    """A graph that grows by one node at a time. Each step's method names the node's type."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.batch, self.opset = self.one_of(1, 1, 2, 3), self.one_of(13, 17, 19)
        self.example = tuple(self.integers(1, 7, self.one_of(2, 3, 3)))
        self.nodes, self.weights = [], []
        self.tensors = [("x", (self.batch, *self.example))]
        steps = [name for name in vars(Chain) if name[0].isupper()]
        for kind in ["Conv", *self.rng.choice(steps, self.rng.integers(1, 6))]:
            self.extend(kind, *getattr(self, kind)())
        self.extend("Reshape", [[-1, max(math.prod(self.shape) // self.batch, 1)]], {})

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def integers(self, low, high, count):
        return self.rng.integers(low, high, count).tolist()

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    @property
    def shape(self):
        return self.tensors[-1][1]

    def axis(self):
        rank = len(self.shape)
        return int(self.rng.integers(min(1, rank - 1), rank)) - self.one_of(0, rank)

    def axes(self):
        rank = len(self.shape)
        return sorted({self.axis() % rank, int(self.rng.integers(rank))})

    def model(self, batch=None):
        x = helper.make_tensor_value_info("x", 1, [batch or self.batch, *self.example])
        y = helper.make_tensor_value_info(self.nodes[-1].output[0], 1, None)
        graph = helper.make_graph(self.nodes, "chain", [x], [y], self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def extend(self, kind, operands, attrs):
        """Add a node, unless it does not fit its input or leaves too little or too much."""
        names = [self.tensors[-1][0]]
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"w{len(self.weights)}")
            if not isinstance(operand, str):
                self.weights.append(numpy_helper.from_array(np.asarray(operand), names[-1]))
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attrs))
        try:
            inferred = onnx.shape_inference.infer_shapes(self.model(), strict_mode=True)
            dims = inferred.graph.output[0].type.tensor_type.shape.dim
        except onnx.shape_inference.InferenceError:
            dims = []
        shape = tuple(dim.dim_value for dim in dims)
        if 1 < len(shape) < 6 and min(shape) > 0 and math.prod(shape) < 5000:
            self.tensors.append((self.nodes[-1].output[0], shape))
        else:
            self.nodes.pop()

    def window(self):
        n_axes = max(len(self.shape) - 2, 1)
        taps = self.integers(1, 4, n_axes)
        attrs = {"kernel_shape": taps, "strides": self.integers(1, 4, n_axes)}
        if mode := self.one_of("", "", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
            return attrs | {"auto_pad": mode}
        return attrs | {"pads": self.integers(0, taps * 2, 2 * n_axes)}

    def convolution(self):
        attrs = self.window()
        if "pads" in attrs:
            attrs["dilations"] = self.integers(1, 3, len(attrs["strides"]))
        return attrs

    def Conv(self):
        attrs, depth = self.convolution(), self.shape[1]
        group = self.one_of(1, 1, depth, math.gcd(depth, 2))
        width = group * self.one_of(1, 2, 3)
        filters = self.normal(width, depth // group, *attrs["kernel_shape"])
        return [filters, self.normal(width)], attrs | {"group": group}

    def ConvTranspose(self):
        attrs = self.convolution()
        if "pads" in attrs:
            attrs["output_padding"] = self.integers(0, attrs["strides"], len(attrs["strides"]))
        return [self.normal(self.shape[1], 2, *attrs["kernel_shape"]), self.normal(2)], attrs

    def MaxPool(self):
        attrs = self.window()
        return [], attrs | {"ceil_mode": self.one_of(0, 1) * ("pads" in attrs)}

    def AveragePool(self):
        return [], self.MaxPool()[1] | {"count_include_pad": self.one_of(0, 1)}

    def GlobalAveragePool(self):
        return [], {}

    def Resize(self):
        rules = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
        attrs = {
            "mode": self.one_of("nearest", "linear", "cubic"),
            "coordinate_transformation_mode": self.one_of(*rules),
            "nearest_mode": self.one_of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        }
        if self.one_of(0, 1):
            return ["", "", [*self.shape[:2], *self.integers(1, 9, len(self.shape) - 2)]], attrs
        scales = [1, 1, *(self.one_of(0.5, 1, 1.5, 2, 3) for _ in self.shape[2:])]
        return ["", np.float32(scales)], attrs

    def Transpose(self):
        return [], {"perm": self.rng.permutation(len(self.shape)).tolist()}

    def Reshape(self):
        sizes = list(self.shape)
        at, factor = self.rng.integers(len(sizes) - 1), math.gcd(sizes[-1], 6)
        return [
            self.one_of(
                [*sizes[:at], -1, *sizes[at + 2 :]],
                [*[0] * (len(sizes) - 1), factor, -1],
                [-1, *self.rng.permutation(sizes[1:])],
                self.rng.permutation(sizes),
            )
        ], {}

    def Flatten(self):
        return [], {"axis": self.axis()}

    def Squeeze(self):
        return [[self.one_of(0, *(at for at, size in enumerate(self.shape) if size == 1))]], {}

    def Unsqueeze(self):
        return [[self.one_of(0, self.axis(), self.axis())]], {}

    def Slice(self):
        start, stop = self.integers(-7, 8, 2)
        return [[start], [stop], [self.axis()], [self.one_of(1, 2, -1, -2)]], {}

    def Gather(self):
        size = self.shape[axis := self.one_of(0, self.axis(), self.axis())]
        indices = self.integers(-size, size, 3)
        return [self.one_of(indices, indices[0])], {"axis": axis}

    def Pad(self):
        pads = np.zeros((2, len(self.shape)), np.int64)
        pads[:, self.axis()] = self.integers(-1, 3, 2)
        return [pads.ravel(), self.normal()], {"mode": self.one_of("constant", "reflect", "edge")}

    def Concat(self):
        return [self.earlier()], {"axis": self.one_of(0, self.axis(), self.axis())}

    def Tile(self):
        return [[1, *self.integers(1, 3, len(self.shape) - 1)]], {}

    def earlier(self):
        return self.one_of(*self.tensors[-3:])[0]

    def Add(self):
        return [self.earlier()], {}

    def Mul(self):
        return [self.normal(*(self.one_of(1, size) for size in self.shape[self.axis() :]))], {}

    def MatMul(self):
        return [self.normal(self.shape[-1], self.one_of(1, 3))], {}

    def BatchNormalization(self):
        return [abs(self.normal(self.shape[1])) + 0.1 for _ in range(4)], {"epsilon": 0.01}

    def ReduceSum(self):
        return [self.axes()], {"keepdims": self.one_of(0, 1)}

    def Softmax(self):
        return [], {"axis": self.one_of(0, self.axis(), self.axis())}

    def CumSum(self):
        return [self.axis()], {"exclusive": self.one_of(0, 1), "reverse": self.one_of(0, 1)}
