import pickle
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from slimnet._formats import model_file
from tests.model.networks import assert_same_weights, blobs, mlp, normed_mlp

VERSION_1 = Path(__file__).with_name("version_1.slimnet")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_loaded_model_goes_on_as_the_saved_one_would(tmp_path, dtype):
    x, y = blobs()
    model = sn.Model(normed_mlp, (4,), seed=0, dtype=dtype, standardize=True)
    model = model.shrink(x, y, sn.Budget(flops=0.7), epochs=1)
    model.save(tmp_path / "a [1]*.slimnet")
    for other in (sn.load(str(tmp_path / "a [1]*.slimnet")), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.predict(x), model.predict(x), strict=True)
        assert (other.report, other.summary()) == (model.report, model.summary())
    assert_same_weights(*(m.shrink(x, y, sn.Budget(flops=0.5), epochs=2) for m in (model, other)))


def test_a_file_of_version_1_still_loads():
    model = sn.load(VERSION_1)
    (x, y), test = sn.datasets.digits()
    assert model.widths == model.report.widths_after
    assert model.evaluate(*test) == pytest.approx(
        {"loss": model.report.loss_after, "accuracy": model.report.accuracy_after}, rel=1e-5
    )
    assert model.report.accuracy_after > 0.9
    assert model.shrink(x[:9], y[:9], sn.Budget(flops=0.8), epochs=1).cost < model.cost


def test_any_cut_or_altered_byte_is_refused_by_name(tmp_path):
    data, path = VERSION_1.read_bytes(), tmp_path / "bad.slimnet"
    for place in [*range(30), *range(30, len(data), 211), len(data) - 1]:
        altered = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        for bad in (data[:place], altered, data + b"\0"):
            path.write_bytes(bad)
            with pytest.raises(ValueError, match=r"cannot load .*bad\.slimnet"):
                sn.load(path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda header, arrays: header.pop("output"),
        lambda header, arrays: header.update(input="nothing:0"),
        lambda header, arrays: header.update(n_steps=float("inf")),
        lambda header, arrays: header.update(n_steps=-1),
        lambda header, arrays: header["report"].update(latency_before=[1]),
        lambda header, arrays: header["report"].update(widths_after={}),
        lambda header, arrays: arrays.pop("values/out/biases"),
        lambda header, arrays: arrays.update({"values/out/biases": np.zeros(3, np.float32)}),
        lambda header, arrays: arrays.update(graph=arrays["graph"][:-99]),
    ],
)
def test_a_malformed_file_with_a_good_checksum_is_refused(tmp_path, spoil):
    with open(VERSION_1, "rb") as file:
        header, arrays = model_file.read(file)
    spoil(header, arrays)
    with open(tmp_path / "bad.slimnet", "wb") as file:
        model_file.write(file, header, arrays)
    with pytest.raises(ValueError, match=r"cannot load .*bad\.slimnet"):
        sn.load(tmp_path / "bad.slimnet")


def save_with_other_ends(path, **ends):
    """Write the version 1 file with the default graph's ops added, and these as its ends."""
    with open(VERSION_1, "rb") as file:
        header, arrays = model_file.read(file)
    # Two serialized graphs, one after the other, are a graph with the nodes of both.
    more = sn.get_default_graph().as_graph_def().SerializeToString()
    arrays["graph"] = np.frombuffer(arrays["graph"].tobytes() + more, np.uint8)
    with open(path, "wb") as file:
        model_file.write(file, header | {end: x.name for end, x in ends.items()}, arrays)


@pytest.mark.parametrize("end", ["input", "output"])
def test_a_file_whose_input_or_output_is_text_is_refused(tmp_path, end):
    text = sn.placeholder(sn.string, [None, 3], "text")
    save_with_other_ends(tmp_path / "bad.slimnet", **{end: text})
    with pytest.raises(ValueError, match=r"bad\.slimnet: .* text:0 holds strings"):
        sn.load(tmp_path / "bad.slimnet")


@pytest.mark.parametrize(
    "make_input",
    [
        lambda: sn.placeholder(sn.float32),
        lambda: sn.placeholder(sn.float32, []),
        lambda: sn.placeholder(sn.float32, [None, None]),
        lambda: sn.placeholder(sn.float32, [None, 3]) + 1,
    ],
)
def test_a_file_whose_input_is_no_batch_of_known_examples_is_refused(tmp_path, make_input):
    with sn.name_scope("other"):
        x = make_input()
    save_with_other_ends(tmp_path / "bad.slimnet", input=x, output=x)
    with pytest.raises(ValueError, match=r"bad\.slimnet: its input must be fed a batch"):
        sn.load(tmp_path / "bad.slimnet")


def test_other_files_and_later_versions_are_told_apart(tmp_path):
    data, path = VERSION_1.read_bytes(), tmp_path / "m.slimnet"
    for bad, message in (
        (pickle.dumps({}), "not a .slimnet"),
        (data[:8] + b"\x63" + data[9:], "version 99"),
    ):
        path.write_bytes(bad)
        with pytest.raises(ValueError, match=message):
            sn.load(path)
    with pytest.raises(ValueError, match="misnamed"):
        sn.load(VERSION_1).save(tmp_path / "m.onnx")


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(file, *contents, version):
        file.write(b"part")
        raise OSError(28, "No space left on device")

    model, path = sn.Model(mlp(), (4,)), tmp_path / "m.slimnet"
    model.save(path)
    monkeypatch.setattr(model_file, "write", fail)
    with pytest.raises(OSError, match=r"m\.slimnet"):
        sn.Model(mlp(), (4,)).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same_weights(sn.load(path), model)
