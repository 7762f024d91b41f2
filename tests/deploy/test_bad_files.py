"""A damaged file gives a ValueError that names it, or a model that runs."""

import struct
import tracemalloc

import numpy as np
import pytest

import slimnet as sn
from slimnet._formats import tflite
from slimnet._formats.tflite import LiteOperator, LiteTensor, Quantization, Signature, Subgraph
from tests.deploy.networks import invoked, model_and_examples

N_MUTATIONS = 60
EXTREMES = [0, 1, 2, -1, -2, 255, 2**16, 2**20, 2**30, 2**31 - 1, -(2**31)]


def mutated(data, rng):
    changed = bytearray(data)
    for _ in range(rng.integers(1, 3)):
        at = rng.integers(len(data) - 4)
        if rng.random() < 0.5:
            changed[at] = rng.choice([changed[at] ^ 1 << rng.integers(8), rng.integers(256)])
        else:
            struct.pack_into("<i", changed, at - at % 4, rng.choice(EXTREMES))
    return bytes(changed)


def run_loaded(path):
    model = sn.load(path)
    model.predict(np.ones((1, *model._state.input.shape)))


def run_interpreter(path):
    interpreter = sn.lite.Interpreter(path)
    interpreter.allocate_tensors()
    interpreter.get_tensor_details()
    interpreter.invoke()


@pytest.mark.parametrize("ending", [".tflite", ".pb"])
@pytest.mark.parametrize("name", ["mobile", "unet", "lstm", "resize"])
@pytest.mark.slow
def test_a_mutated_file_runs_or_is_refused_by_name(name, ending, tmp_path):
    path, rng, n_refused = tmp_path / f"damaged{ending}", np.random.default_rng(0), 0
    model_and_examples(name)[0].export(path)
    data, runs = path.read_bytes(), [run_loaded, run_interpreter][: 1 + (ending == ".tflite")]
    for number in range(N_MUTATIONS):
        path.write_bytes(mutated(data, rng))
        try:
            runs[number % len(runs)](path)
        except ValueError as error:
            assert path.name in str(error)
            n_refused += 1
    assert n_refused > N_MUTATIONS / 10


@pytest.mark.parametrize("ending", [".tflite", ".pb"])
def test_a_file_cut_at_any_length_is_refused(ending, tmp_path):
    path = tmp_path / f"cut{ending}"
    sn.Model(lambda x: sn.slim.fully_connected(x, 2), (3,), seed=0).export(path)
    data = path.read_bytes()
    # A FlatBuffer may end in a few bytes of padding.
    for length in range(len(data) - 16 * (ending == ".tflite")):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=path.name):
            sn.load(path)


def one_operator(kind, tensors, **options):
    """Return a file whose first tensor is the input, and whose last is the output."""
    *inputs, last = range(len(tensors))
    subgraph = Subgraph(tensors, [LiteOperator(kind, inputs, [last], options)], [0], [last])
    return tflite.encode(subgraph, Signature({}, {}))


def floats(*shape):
    return LiteTensor("", "float32", shape)


def constant(value, **fields):
    return LiteTensor("", value.dtype.name, value.shape, value, **fields)


POOL = {"stride_h": 1, "stride_w": 1, "filter_h": 2**30, "filter_w": 2**30}
SHORTS = LiteTensor("q", "int16", (1, 2), quantization=Quantization([0.5], [0], 0))
REFUSED = {
    "only 8-bit layers": one_operator("RELU", [SHORTS, SHORTS]),
    "UNIQUE": one_operator("UNIQUE", [floats(1, 2), floats(1, 2)]),
    "at most": one_operator("RELU", [floats(1, 2**30), floats(1, 2**30)]),
    "may ask for": one_operator("TILE", [floats(1, 2), constant(np.int32([1, 2**29])), floats()]),
    "absurd": one_operator("MAX_POOL_2D", [floats(1, 2, 2, 1), floats(1, 2, 2, 1)], **POOL),
    "gives the shape": one_operator("RELU", [floats(1, 2), floats(1, 3)]),
    "inner sizes|reshape": one_operator(
        "FULLY_CONNECTED", [floats(1, 4), constant(np.ones((2, 3), np.float32)), floats(1, 2)]
    ),
}


@pytest.mark.parametrize("run", [run_loaded, run_interpreter])
@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause_and_takes_little_memory(cause, run, tmp_path):
    (tmp_path / "bad.tflite").write_bytes(REFUSED[cause])
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"(?s)bad\.tflite.*({cause})"):
            run(tmp_path / "bad.tflite")
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_a_small_graph_def_cannot_ask_for_a_huge_constant(tmp_path):
    y = sn.placeholder(sn.float32, [None, 1]) + sn.constant([1.0], name="huge")
    graph_def = y.graph.as_graph_def()
    tensor = graph_def.node[1].attr["value"].tensor
    tensor.ClearField("tensor_content")
    tensor.float_val[:], tensor.tensor_shape.dim[0].size = [1, 2], 2**28
    (tmp_path / "bomb.pb").write_bytes(graph_def.SerializeToString())
    with pytest.raises(ValueError, match=r"bomb\.pb.*'huge'"):
        sn.load(tmp_path / "bomb.pb")


def test_a_graph_that_is_not_frozen_says_so(tmp_path):
    y = sn.multiply(sn.placeholder(sn.float32, [None, 1]), sn.Variable(2.0), name="y")
    (tmp_path / "live.pb").write_bytes(y.graph.as_graph_def().SerializeToString())
    with pytest.raises(ValueError, match="not frozen"):
        sn.load(tmp_path / "live.pb", outputs="y")


def test_int8_weights_have_a_scale_for_each_output():
    stored = constant(np.int8([[1, 2], [3, -4]]), quantization=Quantization([0.5, 2], [0, 0], 0))
    content = one_operator("FULLY_CONNECTED", [floats(1, 2), stored, floats(1, 2)])
    y = invoked(sn.lite.Interpreter(model_content=content), np.float32([[10, 1]]))
    assert y.tolist() == [[6, 52]]
