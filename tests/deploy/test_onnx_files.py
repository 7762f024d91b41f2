"""Reading and writing ONNX, bad files included. The comparisons with its runtime are oracles."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._formats.onnx_file import Declared, Node, OnnxFile, serialized
from slimnet._formats.onnx_messages import messages

RNG = np.random.default_rng(0)
FLOAT = np.dtype("float32")


def normal(*shape):
    return RNG.normal(size=shape).astype(FLOAT)


def write(path, sizes, *nodes, opset=17, **weights):
    """Write nodes that lead from x to y. Each is (type, inputs, output) and perhaps attributes."""
    made = [Node(kind, x.split(), [y], dict(*attrs)) for kind, x, y, *attrs in nodes]
    arrays = {name: np.asarray(value) for name, value in weights.items()}
    ends = {"x": Declared(FLOAT, sizes)}, {"y": Declared(FLOAT, None)}
    path.write_bytes(serialized(OnnxFile(opset, made, arrays, *ends)))
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


@pytest.fixture(scope="module")
def model():
    def network(x):
        x = slim.conv2d(x, 3, 3, stride=2, normalizer_fn=slim.batch_norm, scope="block/conv")
        x = sn.nn.resize(slim.max_pool2d(x, 2, 2, "SAME"), [3, 3])
        x = slim.conv2d_transpose(x[:, 1:], 2, 2, stride=2, scope="up")
        return slim.fully_connected(slim.flatten(x), 2, activation_fn=None, scope="logits")

    return sn.Model(network, (6, 6, 1), seed=0)


def test_an_exported_model_loads_with_its_layers_and_its_answers(model, path):
    model.export(path)
    loaded, x = sn.load(path), normal(3, 6, 6, 1)
    assert loaded.widths == model.widths
    np.testing.assert_allclose(loaded.predict(x), model.predict(x), atol=1e-5)


@pytest.mark.parametrize("batch", [1, 2, None])
def test_the_batch_size_is_freed_and_a_flatten_takes_no_transpose(path, batch):
    filters, weights, x = normal(4, 2, 1, 1), normal(24, 3), normal(5, 2, 3, 2)
    nodes = ("Conv", "x f", "c"), ("Reshape", "c s", "r"), ("MatMul", "r w", "y")
    loaded = sn.load(
        write(path, (batch, 2, 3, 2), *nodes, f=filters, w=weights, s=[batch or 0, -1])
    )
    expected = np.einsum("nchw,oc->nohw", x, filters[..., 0, 0]).reshape(5, -1) @ weights
    np.testing.assert_allclose(loaded.predict(x), expected, atol=1e-5)
    assert [op.type for op in loaded._state.network.operations].count("Transpose") == 1


@pytest.mark.parametrize("batch", [1, 3, None])
@pytest.mark.parametrize(
    "node",
    [
        ("Softmax", "x", "y", {"axis": 0}),
        ("ReduceMax", "x", "y", {"keepdims": 0}),
        ("Concat", "x x", "y", {"axis": 0}),
    ],
)
def test_an_op_that_mixes_examples_is_refused(path, batch, node):
    with pytest.raises(ValueError, match=f"{node[0]} node.*examples"):
        sn.load(write(path, (batch, 3), node))


def test_a_reduction_over_a_batch_of_one_is_done_for_each_example(path):
    nodes, x = [("ReduceMax", "x", "most"), ("Div", "x most", "y")], [[1, 2], [4, 1]]
    assert sn.load(write(path, (1, 2), *nodes)).predict(x).tolist() == [[0.5, 1], [1, 0.25]]
    with pytest.raises(ValueError, match="examples"):
        sn.load(write(path, (2, 2), *nodes))


@pytest.mark.parametrize(
    "nodes",
    [
        [("Slice", "x zero n one", "y")],
        [("Concat", "one n", "times", {"axis": 0}), ("Tile", "x times", "y")],
        [("Concat", "zero zero zero n", "pads", {"axis": 0}), ("Pad", "x pads", "y")],
    ],
)
def test_an_open_batch_size_cannot_decide_another_size(path, nodes):
    write(path, (None, 4), ("Shape", "x", "n", {"end": 1}), *nodes, zero=[0], one=[1])
    with pytest.raises(ValueError, match="batch size as a number"):
        sn.load(path)


@pytest.mark.parametrize("back", [[1, 2, 3], [1, 6]])
def test_a_reshape_may_move_the_axis_of_a_lone_example(path, back):
    nodes = ("Reshape", "x there", "t"), ("Softmax", "t", "s", {"axis": 0})
    write(path, (1, 2, 3), *nodes, ("Reshape", "s back", "y"), there=[2, 1, 3], back=back)
    x = normal(4, 2, 3)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(sn.load(path).predict(x), expected.reshape(4, *back[1:]), atol=1e-6)


def test_a_crop_is_refused_even_if_it_keeps_the_sizes(path):
    node = "Resize", "x roi scales", "y", {"coordinate_transformation_mode": "tf_crop_and_resize"}
    write(path, (1, 4), node, roi=np.float32([0, 0, 1, 0.5]), scales=np.float32([1, 1]))
    with pytest.raises(ValueError, match="tf_crop_and_resize"):
        sn.load(path)


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_a_pool_that_same_would_pad_by_less_than_nothing_is_refused(path, kind):
    attrs = {"auto_pad": "SAME_UPPER", "kernel_shape": [1], "strides": [3]}
    with pytest.raises(ValueError, match="runtimes disagree"):
        sn.load(write(path, (1, 1, 3), (kind, "x", "y", attrs)))
    assert sn.load(write(path, (1, 1, 2), (kind, "x", "y", attrs))).predict([[[5, 7]]]) == 5


def test_a_mask_of_infinities_is_a_constant(path):
    nodes = ("MatMul", "x w", "m"), ("Add", "m mask", "a"), ("Softmax", "a", "y")
    write(path, (1, 2), *nodes, w=normal(2, 2), mask=np.float32([0, -np.inf]))
    assert sn.load(path).predict([[1, 2]]).tolist() == [[1, 0]]


def test_an_open_batch_size_cannot_be_used_as_a_number_but_other_sizes_can(path):
    nodes = ("Shape", "x", "s"), ("Gather", "s i", "n"), ("Cast", "n", "f", {"to": 1})
    nodes += (("Div", "x f", "y"),)
    assert sn.load(write(path, (None, 2), *nodes, i=1)).predict([[2, 4]]).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="batch size as a number"):
        sn.load(write(path, (None, 2), *nodes, i=0))


def test_one_error_lists_every_unsupported_op(path):
    with pytest.raises(ValueError, match=r"net\.onnx.*Det \(1\), Hardmax \(1\)"):
        sn.load(write(path, (1, 3), ("Hardmax", "x", "h"), ("Det", "h", "y")))


def test_an_unknown_attribute_or_opset_is_refused(path):
    with pytest.raises(ValueError, match=r"Relu node.*'slope'"):
        sn.load(write(path, (1, 3), ("Relu", "x", "y", {"slope": 2})))
    with pytest.raises(ValueError, match="opset 6"):
        sn.load(write(path, (1, 3), ("Relu", "x", "y"), opset=6))


def test_the_ends_and_open_sizes_can_be_chosen(path):
    write(path, (1, None), ("Neg", "x", "a"), ("Relu", "a", "b"), ("Det", "b", "y"))
    assert sn.load(path, outputs="b").inputs["x"].shape == (None,)
    for first, expected in (("x", [[0, 2]]), ("a", [[1, 0]])):
        part = sn.load(path, inputs=first, outputs="b", input_shape=[2])
        assert part.predict([[1, -2]]).tolist() == expected


def test_labels_for_each_pixel_follow_the_files_channels_first_layout(path):
    loaded = sn.load(write(path, (1, 2, 3, 3), ("Conv", "x f", "y"), f=normal(3, 2, 1, 1)))
    x = normal(8, 2, 3, 3)
    scores = np.exp(loaded.predict(x))
    scores /= scores.sum(1, keepdims=True)
    loaded.save(path.with_suffix(".slimnet"))
    result = sn.load(path.with_suffix(".slimnet")).evaluate(x, scores.argmax(1))
    assert result == pytest.approx({"accuracy": 1, "loss": -np.log(scores.max(1)).mean()}, 1e-4)
    np.testing.assert_allclose(loaded.predict_proba(x), scores, atol=1e-6)


def test_a_small_file_cannot_ask_for_much_memory(path):
    nodes = ("ConstantOfShape", "s", "c"), ("Add", "x c", "y")
    with pytest.raises(ValueError, match="justifies"):
        sn.load(write(path, (1, 1), *nodes, s=[1, 2**40]))
    with pytest.raises(ValueError, match="limits"):
        sn.load(write(path, (1, 1), ("Pad", "x p", "y"), p=[0, 0, 0, 2**40]))


def test_weights_are_read_from_the_models_folder_and_from_nowhere_else(tmp_path):
    path, weights = tmp_path / "model" / "net.onnx", normal(2, 2)
    path.parent.mkdir()
    for folder in (tmp_path, path.parent):
        (folder / "w.data").write_bytes(weights.tobytes())
    (path.parent / "link.data").symlink_to(tmp_path / "w.data")
    (path.parent / "short.data").write_bytes(b"1234")

    def load(location):
        write(path, (1, 2), ("MatMul", "x w", "y"), w=weights)
        message = messages().Model.FromString(path.read_bytes())
        tensor = message.graph.initializer[0]
        tensor.raw_data, tensor.data_location = b"", 1
        tensor.external_data.add(key="location", value=location)
        path.write_bytes(message.SerializeToString())
        return sn.load(path)

    np.testing.assert_allclose(load("w.data").predict(np.eye(2)), weights)
    for location in ("../w.data", str(tmp_path / "w.data"), "link.data"):
        with pytest.raises(ValueError, match="outside its folder"):
            load(location)
    for location in ("absent.data", "short.data"):
        with pytest.raises(ValueError, match=location):
            load(location)


def test_a_file_that_is_cut_anywhere_is_refused_by_name(model, path):
    model.export(path)
    data = path.read_bytes()
    for length in [*range(0, len(data), 13), *range(len(data) - 8, len(data))]:
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=r"net\.onnx"):
            sn.load(path)


@pytest.mark.slow
def test_a_mutated_file_runs_or_is_refused_by_name(model, path):
    model.export(path)
    data, rng, n_refused = path.read_bytes(), np.random.default_rng(0), 0
    small = np.flatnonzero(np.frombuffer(data, np.uint8) < 8)
    for _ in range(400):
        mutated = bytearray(data)
        mutated[rng.choice(small)] = rng.choice([0, 1, 2, 3, 7, 127, 255])
        path.write_bytes(mutated)
        try:
            loaded = sn.load(path)
        except ValueError as error:
            assert "net.onnx" in str(error)
            n_refused += 1
        else:
            assert len(loaded.predict(np.ones((2, *loaded._state.input.shape)))) == 2
    assert 0 < n_refused < 400


def test_an_op_that_cannot_be_written_is_named_and_no_file_is_left(path):
    with pytest.raises(ValueError, match="SoftmaxCrossEntropyWithLogits"):
        loss = sn.nn.softmax_cross_entropy_with_logits
        sn.Model(lambda x: loss(labels=x, logits=x), (3,), loss="mse").export(path)
    assert not path.exists()


def test_channels_can_be_cut_through_pytorchs_change_of_strides(path):
    nodes = [("Conv", "x f", "c"), ("Reshape", "c all", "a"), ("Gather", "a i", "g")]
    nodes += [("Flatten", "g", "r"), ("MatMul", "r w", "y")]
    filters, weights, x = normal(4, 2, 1, 1), normal(4, 3), normal(5, 2, 1, 1)
    given = {"f": filters, "w": weights, "all": [-1], "i": np.arange(4).reshape(1, 4, 1, 1)}
    small = sn.load(write(path, (1, 2, 1, 1), *nodes, **given)).prune({"conv": [0]})
    expected = x[..., 0, 0] @ filters[1:, :, 0, 0].T @ weights[1:]
    np.testing.assert_allclose(small.predict(x), expected, atol=1e-5)
