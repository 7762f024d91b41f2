"""Several inputs and outputs through files, and the interface that a loaded model keeps."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._formats import tflite
from slimnet._formats.onnx_file import Declared, Node, OnnxFile, read_onnx_file, serialized
from tests.deploy.layouts import predict_as_file
from tests.deploy.test_onnx_files import FLOAT, normal

ENDINGS = [".tflite", ".onnx", ".pb"]
INPUTS = {"image": (4, 4, 1), "tokens": sn.Input((3,), "int32"), "flag": sn.Input((), "bool")}
INPUTS |= {"state": (2,), "unread": (1,)}


def network(image, tokens, flag, state, unread):
    seen = slim.flatten(slim.conv2d(image, 3, 3, scope="conv"))
    words = slim.flatten(slim.embedding(tokens, 5, 2, scope="words"))
    x = slim.fully_connected(sn.concat([seen, words], 1), 6, scope="hidden")
    logits = slim.fully_connected(x, 3, None, scope="logits")
    return {
        "logits": logits,
        "state": sn.where(flag, state, state + slim.fully_connected(x, 2, scope="update")),
        "best": sn.argmax(logits, 1),
        "picked": sn.gather(logits, tokens % 3, batch_dims=1)[:, 0] > 0,
        "seen": seen,
    }


@pytest.fixture(scope="module")
def model():
    return sn.Model(lambda **x: {k: y for k, y in network(**x).items() if k != "picked"}, INPUTS)


def examples():
    x = {"image": normal(5, 4, 4, 1), "tokens": np.arange(15).reshape(5, 3) % 5}
    return x | {"flag": np.arange(5) % 2 == 0, "state": normal(5, 2), "unread": normal(5, 1)}


@pytest.mark.parametrize("ending", ENDINGS)
def test_all_ends_come_back_in_their_order_with_their_names_and_types(model, ending, tmp_path):
    model.export(tmp_path / f"net{ending}")
    loaded, x = sn.load(tmp_path / f"net{ending}"), examples()
    assert list(loaded.inputs.items()) == list(model.inputs.items())
    assert list(loaded.outputs) == ["logits", "state_", "best", "seen"]
    assert loaded.cost == model.cost
    for found, expected in zip(loaded.predict(x).values(), model.predict(x).values(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("ending", ENDINGS)
def test_chosen_outputs_take_only_the_inputs_that_they_need(model, ending, tmp_path):
    model.export(path := tmp_path / f"net{ending}")
    expected = model.predict(x := examples())
    np.testing.assert_allclose(
        sn.load(path, outputs="seen").predict(x["image"]), expected["seen"], atol=1e-5
    )
    part = sn.load(path, inputs=["tokens", "image"], outputs=["seen", "logits"])
    assert (list(part.inputs), list(part.outputs)) == (["tokens", "image"], ["seen", "logits"])
    with pytest.raises(ValueError, match=r"net\..*tokens"):
        sn.load(path, inputs="image", outputs="logits")
    with pytest.raises(ValueError, match="`input_shape` names 'img'"):
        sn.load(path, input_shape={"img": (4, 4, 1)})


@pytest.mark.parametrize("names", [[], ["a", "a"], [1], 3])
def test_a_choice_of_ends_is_checked(names):
    with pytest.raises(ValueError, match="`outputs` is a name or a list"):
        sn.load("absent.onnx", outputs=names)


def test_a_lite_file_picks_by_each_examples_own_indices(tmp_path):
    model, x = sn.Model(network, INPUTS, seed=0), examples()
    model.export(path := tmp_path / "net.tflite")
    assert sn.load(path).predict(x)["picked"].tolist() == model.predict(x)["picked"].tolist()


def write(path, inputs, outputs, *nodes, **weights):
    """Write nodes as `test_onnx_files.write` does. A size that is a text is open."""
    made = [Node(kind, x.split(), y.split(), dict(*attrs)) for kind, x, y, *attrs in nodes]
    declared = {
        name: Declared(
            FLOAT,
            tuple(None if isinstance(n, str) else n for n in sizes),
            tuple(n if isinstance(n, str) else "" for n in sizes),
        )
        for name, sizes in inputs.items()
    }
    ends = dict.fromkeys(outputs.split(), Declared(FLOAT, None))
    arrays = {name: np.asarray(value) for name, value in weights.items()}
    notes = {"rate": "16000"}, {"doc_string": "A cell."}
    path.write_bytes(serialized(OnnxFile(17, made, arrays, declared, ends, {}, *notes)))
    return path


W = normal(3, 4)


def cell(path, batch):
    """The state has its layers first, the gain is one for all, and the anchors are constant."""
    inputs = {"state": (2, batch, 4), "x": (batch, 3), "gain": ()}
    nodes = ("MatMul", "x w", "m"), ("Mul", "m gain", "g"), ("Add", "state g", "next")
    nodes += ("Reshape", "g pairs", "rows"), ("Identity", "table", "anchors")
    return write(path, inputs, "next rows anchors", *nodes, w=W, pairs=[-1, 2], table=W[:, :2])


def assert_is_cell(model):
    feeds = {"state": normal(2, 5, 4), "x": normal(5, 3), "gain": np.float32(3)}
    step = feeds["x"] @ W * 3
    expected = feeds["state"] + step, step.reshape(10, 2), W[:, :2]
    for found, wanted in zip(predict_as_file(model, feeds), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize("batch", ["n", 1])
def test_a_model_has_the_examples_first_wherever_its_file_has_them(batch, tmp_path):
    model = sn.load(cell(tmp_path / "net.onnx", batch))
    assert [end.shape for end in model.inputs.values()] == [(2, 4), (3,), ()]
    assert [end.shape for end in model.outputs.values()] == [(2, 4), (2, 2), (3, 2)]
    x = {"state": np.zeros((2, 2, 4)), "x": np.ones((2, 3)), "gain": [1, 2]}
    np.testing.assert_allclose(model.predict(x)["next"][:, 1], [W.sum(0), 2 * W.sum(0)], atol=1e-5)
    assert_is_cell(model)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_files_layout_outlives_saving_and_any_export(ending, tmp_path):
    sn.load(cell(tmp_path / "net.onnx", "n")).save(tmp_path / "net.slimnet")
    sn.load(tmp_path / "net.slimnet").export(path := tmp_path / f"again{ending}")
    assert_is_cell(sn.load(path))
    if ending == ".tflite":
        (main,) = tflite.read(path).subgraphs
        assert [main.tensors[at].signature for at in main.inputs] == [(2, -1, 4), (-1, 3), ()]
    elif ending == ".onnx":
        file = read_onnx_file(path)
        assert [end.labels for end in file.inputs.values()] == [("", "n", ""), ("n", ""), ()]
        assert (file.metadata, file.descriptions["doc_string"]) == ({"rate": "16000"}, "A cell.")


def test_a_value_for_all_examples_is_refused_where_it_is_no_elementwise_operand(tmp_path):
    nodes = [("MatMul", "x matrix", "y")]
    with pytest.raises(ValueError, match="only be used element by element"):
        sn.load(write(tmp_path / "net.onnx", {"x": ("n", 2, 3), "matrix": (3, 3)}, "y", *nodes))


def test_the_only_input_that_is_read_is_a_plain_models_input(tmp_path):
    path = write(tmp_path / "net.onnx", {"x": ("n", 2), "mean": (1, 2)}, "y", ("Neg", "x", "y"))
    assert sn.load(path).predict([[1, 2]]).tolist() == [[-1, -2]]
