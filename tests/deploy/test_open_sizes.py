"""Open sizes through files. What the real runtimes make of the same networks is an oracle."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._formats.onnx_file import read_onnx_file
from tests.deploy.layouts import by_name
from tests.deploy.test_onnx_files import normal, write


def unet(x):
    skip = slim.conv2d(x, 4, 3, normalizer_fn=slim.batch_norm)
    x = slim.separable_conv2d(slim.max_pool2d(skip, 3, 2, "SAME"), 4, 3, rate=2)
    x = slim.conv2d_transpose(slim.conv2d(x, 6, 3, stride=2), 4, 3, stride=2)
    x = sn.nn.resize(x, sn.shape(skip)[1:3], half_pixel_centers=True)
    x = sn.concat([x, skip], 3)
    return {"mask": slim.conv2d(x, 2, 1, activation_fn=None), "mean": sn.reduce_mean(x, [1, 2])}


def windows(x):
    small = slim.avg_pool2d(slim.conv2d(x, 3, 2, stride=2), 3, 2, "SAME")
    sizes = sn.shape(x)
    taps = sn.constant(np.arange(54.0).reshape(3, 3, 2, 3) / 50, sn.float32)
    half = slim.conv2d(x, 3, 3, stride=2)
    return {
        "back": sn.nn.conv2d_transpose(half, taps, [sizes[0], sizes[1], sizes[2], 2], 2),
        "valid": slim.conv2d_transpose(small, 2, [2, 5], stride=3, padding="VALID"),
        "twice": sn.nn.resize(small, sn.shape(small)[1:3] * 2, "nearest"),
        "nearest": sn.nn.resize(small, sizes[1:3], "nearest", half_pixel_centers=True),
        "corners": sn.nn.resize(x, [5, 4], "nearest", align_corners=True),
        "dilated": sn.nn.conv2d(x, sn.transpose(taps, [0, 1, 2, 3]), 2, "SAME", dilations=2),
    }


def moves(x):
    rows, columns = sn.shape(x)[1], sn.shape(x)[2]
    y = slim.conv2d(x, 3, 1)
    return {
        "cropped": y[..., : columns // 2, :][:, rows - 2],
        "sliced": sn.slice(y, [0, 1, 0, 0], [-1, rows - 2, -1, -1]),
        "padded": sn.pad(y, [[0, 0], [0, rows % 4], [1, 0], [0, 0]]),
        "mirrored": sn.pad(y, [[0, 0], [2, 1], [0, 0], [0, 0]], "REFLECT"),
        "flat": sn.reshape(y, [-1, rows * columns, 3])[:, ::-1],
    }


def text(ids, mask):
    places = slim.embedding(sn.range(sn.shape(ids)[1]), 32, 8, scope="places")
    x = slim.embedding(ids, 2, 8, scope="words") + places
    x = slim.layer_norm(x + slim.multi_head_attention(x, 2, causal=True), begin_norm_axis=-1)
    x = slim.conv1d(slim.fully_connected(x, 6), 5, 3, normalizer_fn=slim.batch_norm)
    return sn.reduce_sum(x * sn.cast(mask, x.dtype)[..., None], 1)


def stream(x, h, c):
    state = sn.nn.rnn_cell.LSTMStateTuple(c, h)
    y, state = sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(4), x, initial_state=state)
    return {"y": slim.fully_connected(y, 2, None), "h": state.h, "c": state.c}


def both_ways(x):
    cells = [sn.nn.rnn_cell.LSTMCell(3, use_peepholes=True) for _ in range(2)]
    return sn.concat(sn.nn.bidirectional_dynamic_rnn(*cells, x, dtype=x.dtype)[0], 2)


def gru(x):
    return sn.nn.dynamic_rnn(sn.nn.rnn_cell.GRUCell(4), x, dtype=x.dtype)[0][:, -1]


def with_lengths(x):
    lengths = 2 + sn.argmax(x[:, 0], 1, output_type=sn.int32)
    cells = sn.nn.rnn_cell.GRUCell(3), sn.nn.rnn_cell.LSTMCell(4, num_proj=3)
    return sn.concat(sn.nn.bidirectional_dynamic_rnn(*cells, x, lengths, dtype=x.dtype)[0], 2)


NETWORKS = {
    "unet": (unet, (None, None, 2)),
    "windows": (windows, (None, None, 2)),
    "moves": (moves, (None, None, 2)),
    "text": (text, {"ids": sn.Input((None,), "int64"), "mask": sn.Input((None,), "bool")}),
    "stream": (stream, {"x": (None, 3), "h": (4,), "c": (4,)}),
    "both ways": (both_ways, (None, 3)),
    "gru": (gru, (None, 3)),
    "lengths": (with_lengths, (None, 3)),
}
# ONNX has no node for a projection.
FILES = [(x, end) for x in NETWORKS for end in (".onnx", ".pb") if (x, end) != ("lengths", ".onnx")]


def examples_of(model, size):
    rng, examples = np.random.default_rng(size), {}
    for name, end in model.inputs.items():
        numbers = rng.normal(size=[3, *(n or size + 3 * axis for axis, n in enumerate(end.shape))])
        examples[name] = (numbers if end.dtype.kind == "f" else numbers > 0).astype(end.dtype)
    return examples


def assert_alike(loaded, model, x):
    pairs = zip(*(by_name(each, each.predict(x)).values() for each in (loaded, model)), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize(("name", "ending"), FILES)
@pytest.mark.slow
def test_open_sizes_come_back_from_a_file(name, ending, tmp_path):
    model = sn.Model(*NETWORKS[name], loss="mse", seed=0)
    model.export(tmp_path / f"net{ending}")
    loaded = sn.load(tmp_path / f"net{ending}")
    assert loaded.inputs == model.inputs
    for size in (8, 13):
        assert_alike(loaded, model, examples_of(model, size))


@pytest.mark.parametrize(
    ("network", "shape", "ending"),
    [
        (*NETWORKS["unet"], ".tflite"),
        (*NETWORKS["text"], ".tflite"),
        (*NETWORKS["lengths"], ".onnx"),
    ],
)
def test_a_format_that_needs_fixed_sizes_gets_those_last_fitted(network, shape, ending, tmp_path):
    model, path = sn.Model(network, shape, loss="mse", seed=0), tmp_path / f"net{ending}"
    with pytest.raises(ValueError, match=r"fit the model first.*fixed sizes"):
        model.export(path)
    x = examples_of(model, 9)
    model.fit(x, by_name(model, model.predict(x)), epochs=1)
    model.export(path)
    loaded = sn.load(path)
    assert [end.shape for end in loaded.inputs.values()] == [a.shape[1:] for a in x.values()]
    assert_alike(loaded, model, x)


def test_costs_are_counted_at_the_input_shape_and_then_at_the_data(tmp_path):
    path = write(tmp_path / "net.onnx", (1, 2, None), ("Conv", "x f", "y"), f=normal(3, 2, 1))
    with pytest.raises(ValueError, match="cost is unknown"):
        _ = sn.load(path).cost
    model = sn.load(path, input_shape=(2, 10), loss="mse")
    assert (model.inputs["x"].shape, model.cost.flops) == ((2, None), 2 * 6 * 10)
    model.fit(normal(4, 2, 7), normal(4, 3, 7), epochs=1)
    assert model.cost.flops == 2 * 6 * 7


def test_a_file_that_is_open_in_name_only_asks_for_its_shape_and_is_then_fixed(tmp_path):
    nodes = ("Conv", "x f", "c"), ("Flatten", "c", "r"), ("MatMul", "r w", "y")
    path = write(tmp_path / "net.onnx", (None, 2, None), *nodes, f=normal(3, 2, 1), w=normal(12, 1))
    with pytest.raises(ValueError, match=r"MatMul node.*open number of features.*`input_shape`"):
        sn.load(path)
    model = sn.load(path, input_shape=(2, 4))
    assert model.inputs["x"].shape == (2, 4)
    assert model.prune({"conv": [0]}).cost.params == 4 + 8


def test_an_input_shape_that_the_network_cannot_take_is_refused(tmp_path):
    path = write(tmp_path / "net.onnx", (1, 2, None), ("Conv", "x f", "y"), f=normal(3, 2, 5))
    with pytest.raises(ValueError, match=r"net\.onnx.*does not fit in 4"):
        sn.load(path, input_shape=(2, 4))


def test_an_open_size_may_be_a_number_but_the_batch_size_may_not_hide_in_it(tmp_path):
    nodes = ("Shape", "x", "s"), ("Slice", "s from to", "part"), ("ReduceProd", "part", "n")
    nodes += ("Cast", "n", "f", {"to": 1}), ("Div", "x f", "y")
    path = tmp_path / "net.onnx"
    model = sn.load(write(path, (None, None, 2), *nodes, to=[3], **{"from": [1]}))
    assert model.predict(np.full((1, 3, 2), 12)).max() == 2
    with pytest.raises(ValueError, match="batch size as a number"):
        sn.load(write(path, (None, None, 2), *nodes, to=[3], **{"from": [0]}))


def test_an_onnx_file_reads_the_same_open_sizes_once_for_all_its_layers(tmp_path):
    def n_shapes(depth):
        def network(x):
            for _ in range(depth):
                x += slim.multi_head_attention(x, 2)
            return x

        sn.Model(network, (None, 4), seed=0).export(tmp_path / "net.onnx")
        nodes = read_onnx_file(tmp_path / "net.onnx").nodes
        return sum(node.type in ("Shape", "Concat", "Cast") for node in nodes)

    assert 0 < n_shapes(1) == n_shapes(3)
