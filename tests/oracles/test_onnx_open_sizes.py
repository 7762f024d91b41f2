"""Random reshapes and transposes with an open batch and length, beside ONNX Runtime."""

import math
from itertools import pairwise

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import slimnet as sn
from tests.oracles.runtimes import assert_runs_as_predict

OPEN = "batch", "length"


class Builder:
    """A shape is a list of axes, and an axis a list of factors, which are numbers or open sizes."""

    def __init__(self, rng):
        self.rng, self.nodes, self.constants = rng, [], []
        shape = self.op("Shape", "x")
        self.sizes = {x: self.op("Gather", shape, self.constant([i])) for i, x in enumerate(OPEN)}

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, kind, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def size(self, factors):
        size = self.constant([math.prod(x for x in factors if x not in OPEN)])
        for name in (x for x in factors if x in OPEN):
            size = self.op("Mul", size, self.sizes[name])
        return size

    def reshape(self, y, axes):
        free = self.rng.integers(-1, len(axes))
        sizes = [self.constant([-1]) if i == free else self.size(x) for i, x in enumerate(axes)]
        return self.op("Reshape", y, self.op("Concat", *sizes, axis=0))


def random_file(rng):
    build, y, factors = Builder(rng), "x", ["length", 2, 3, 2]
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.4:
            factors = [factors[i] for i in rng.permutation(4)]
        cuts = [0, *sorted(rng.choice([1, 2, 3, 4], rng.integers(1, 4), replace=False)), 5]
        axes = [["batch", *factors][start:end] for start, end in pairwise(cuts)]
        y = build.reshape(y, axes)
        order = [0, *(1 + rng.permutation(len(axes) - 1)).tolist()]
        y = build.op("Transpose", y, perm=order)
        factors = [x for axis in order for x in axes[axis]][1:]
        # A softmax shows which elements share an axis.
        y = build.op("Mul", y, build.constant(np.float32(5)))
        y = build.op("Softmax", y, axis=int(rng.integers(1, len(axes))))
    weights = build.constant(rng.standard_normal((12, 3), np.float32))
    y = build.op("MatMul", build.reshape(y, [["batch"], ["length"], [12]]), weights)
    ends = [[helper.make_tensor_value_info(x, 1, [*OPEN, n])] for x, n in (("x", 12), (y, 3))]
    graph = helper.make_graph(build.nodes, "random", *ends, build.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


@pytest.mark.parametrize("seed", range(40))
def test_any_regrouping_within_an_example_gives_the_runtimes_outputs(seed, tmp_path):
    rng, path = np.random.default_rng(seed), tmp_path / "in.onnx"
    onnx.save(random_file(rng), path)
    model, runtime = sn.load(path), onnxruntime.InferenceSession(path)
    for sizes in (1, 5), (2, 2), (3, 4):
        x = rng.standard_normal((*sizes, 12), np.float32)
        np.testing.assert_allclose(model.predict(x), runtime.run(None, {"x": x})[0], atol=1e-4)
    assert_runs_as_predict(model, x, tmp_path / "out.onnx")
